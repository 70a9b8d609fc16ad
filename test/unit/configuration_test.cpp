// Settings, the choice of ports, the memory plan and the log.
#include "support/configuration.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <set>

#include "hca/memory_plan.h"
#include "support/aliases.h"
#include "support/log.h"
#include "support/text.h"
#include "verbs/selection.h"

namespace ibnem {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

Configuration from(const std::vector<Assignment>& environment) {
  return Configuration(environment);
}

// An environment of our own settings, named without their prefix.
Configuration own(std::vector<Assignment> variables) {
  for (Assignment& variable : variables) variable.name = concat(kSettingPrefix, variable.name);
  return Configuration(variables);
}

Configuration with_file(std::string text, const std::vector<Assignment>& environment = {}) {
  return Configuration(environment, parse_site_file("site", std::move(text)));
}

// All that is said, with "error: " before what stops a job.
std::string remarks(const Configuration& configuration) {
  std::vector<std::string> lines = configuration.warnings();
  for (const std::string& error : configuration.errors()) lines.push_back("error: " + error);
  return join(lines, "\n");
}

// "NAME=VALUE" for each setting that is not at its default.
std::string changes(const Configuration& configuration) {
  std::vector<std::string> changed;
  const Settings defaults = default_settings();
  for (const Setting& setting : setting_table()) {
    const std::string value = setting.text_of(configuration.settings());
    if (value != setting.text_of(defaults)) changed.push_back(concat(setting.name, "=", value));
  }
  return join(changed, " ");
}

template <typename T>
bool fails_with(const Result<T>& result, const char* words) {
  return !result && result.error().message.find(words) != std::string::npos;
}

TEST(Settings, EveryDefaultIsValidAndReadsBack) {
  for (const Setting& setting : setting_table()) {
    Settings first{};
    Settings second{};
    ASSERT_TRUE(setting.assign(first, setting.default_text)) << setting.name;
    ASSERT_TRUE(setting.assign(second, setting.text_of(first))) << setting.name;
    EXPECT_EQ(setting.text_of(first), setting.text_of(second));
  }
}

TEST(Settings, TakeTheUsualSpellings) {
  for (const char* text : {"65536", "64K", "64k", "64 KiB", " 64KB\r", "0x10000"}) {
    EXPECT_EQ(own({{"VBUF_SIZE", text}}).settings().vbuf_size, 65536U) << text;
  }
  for (const char* text : {"on", "YES", "True", "1"}) {
    EXPECT_EQ(changes(own({{"VERBOSE", text}})), "VERBOSE=on") << text;
  }
  EXPECT_EQ(changes(own({{"APM", "Off"}, {"PKEY", "0x8001"}, {"CREDITS", ""}})),
            "PKEY=0x8001 APM=off");
  EXPECT_EQ(own({{"MTU", "2048"}}).settings().mtu, IBV_MTU_2048);
}

TEST(Settings, ABadValueNamesItsVariableAndTheValidForms) {
  for (const char* text :
       {"0", "-1", "4097", "2K", "1.5", "many", "auto", "99999999999999999999"}) {
    EXPECT_EQ(remarks(own({{"CREDITS", text}})),
              concat("error: cannot use MPIR_CVAR_NEMESIS_IB_CREDITS=", text,
                     ": it must be a whole number from 1 to 4096."));
  }
  EXPECT_THAT(remarks(own({{"PINNED_MAX", "17179869185G"}})), HasSubstr("a size from 16 KiB"));
  EXPECT_THAT(remarks(own({{"APM", "maybe"}})), HasSubstr("on or off"));
  EXPECT_THAT(remarks(own({{"ACK_TIMEOUT", "180"}})), HasSubstr("from 1 to 31"));
  EXPECT_THAT(remarks(own({{"MTU", "1500"}})), HasSubstr("auto, 256, 512, 1024, 2048 or 4096"));
}

TEST(Settings, AMisspeltNameIsIgnoredAndTheNearestGiven) {
  for (const auto& [name, nearest] : std::vector<std::pair<const char*, const char*>>{
           {"MPIR_CVAR_NEMESIS_IB_CREDIT", "CREDITS"},
           {"MPIR_CVAR_NEMESIS_IB_SQR_SIZE", "SRQ_SIZE"},
           {"MPIR_CVAR_NEMESIS_IB_EAGER", "EAGER_THRESHOLD"},
           {"MPIR_CVAR_NEMESIS_IB_credits", "CREDITS"},
           {"MPIR_CVAR_NEMISIS_IB_CREDITS", "CREDITS"},
           {"MPICH_IB_DEVICES", "DEVICES"}}) {
    const Configuration configuration = from({{name, "8"}});
    EXPECT_EQ(remarks(configuration),
              concat("ignores ", name, "=8: ibnem has no such setting. The nearest is ",
                     kSettingPrefix, nearest, "."));
    EXPECT_EQ(changes(configuration), "");
  }
  EXPECT_EQ(remarks(from({{"CREDITS", "x"}, {"NCCL_IB_HCA", "x"}})), "");
}

TEST(Settings, TheSrqLimitFollowsItsSizeUnlessGiven) {
  EXPECT_EQ(own({{"SRQ_SIZE", "16"}}).settings().srq_limit, 4U);
  EXPECT_EQ(own({{"SRQ_MAX_SIZE", "8"}}).settings().srq_size, 8U);
  EXPECT_THAT(own({{"SRQ_SIZE", "16"}, {"SRQ_LIMIT", "16"}}).errors(),
              ElementsAre(HasSubstr("below SRQ_SIZE")));
}

TEST(SiteFile, ReadsTheSameHoweverItWasSaved) {
  for (const char* text : {
           "CREDITS=8\nDEVICES=a,b",
           "\ufeffCREDITS=8\r\nDEVICES=a,b\r\n",
           "CREDITS=8\rDEVICES=a,b\r",
           "# site\n\n; more\n  CREDITS = 8 # few\n\tDEVICES\t=\ta,b\t; two\n",
           "export MPIR_CVAR_NEMESIS_IB_CREDITS=\"8\"\nexport\tdevices='a,b' # two\n",
           "CREDITS\u00a0=\u00a0\u201c8\u201d\nMV2_IBA_HCA=a:b\n",
           "CREDITS=9\nDEVICES=a,b\nCREDITS=8\n",
       }) {
    EXPECT_EQ(changes(with_file(text)), "DEVICES=a,b CREDITS=8") << text;
    EXPECT_EQ(remarks(with_file(text)), "") << text;
  }
  std::string utf16 = "\xff\xfe";
  for (const char letter : std::string_view("CREDITS=8\r\n")) utf16 += {letter, '\0'};
  EXPECT_EQ(changes(with_file(utf16)), "CREDITS=8");
  EXPECT_EQ(changes(with_file("STATS_DIR='/a #1/$b'")), "STATS_DIR=/a #1/$b");
  EXPECT_EQ(changes(with_file("STATS_DIR=/a#1\nDEVICES= # none")), "STATS_DIR=/a#1");
}

TEST(SiteFile, ALineThatCannotBeReadIsNamed) {
  for (const char* line : {"CREDITS 8", "[ib]", "=8", "CREDITS=\"8", "CREDITS=\"8\" 9",
                           "STATS_DIR=$HOME", "CREDIT=8", "SITE_FILE=other"}) {
    const Configuration configuration = with_file(concat("APM=off\r\n", line));
    EXPECT_THAT(configuration.warnings(), ElementsAre(HasSubstr("site:2"))) << line;
    EXPECT_EQ(changes(configuration), "APM=off") << line;
  }
  EXPECT_THAT(with_file("\nCREDITS=lots").errors(), ElementsAre(HasSubstr("=lots (site:2)")));
  EXPECT_TRUE(fails_with(read_site_file("/"), "Is a directory"));
  EXPECT_TRUE(fails_with(read_site_file("/dev/zero"), "longer than 1 MiB"));
}

TEST(SiteFile, TheEnvironmentOverridesItAndOurNamesOverrideAliases) {
  const Assignment ours{"MPIR_CVAR_NEMESIS_IB_SERVICE_LEVEL", "4"};
  const Assignment theirs{"MV2_DEFAULT_SERVICE_LEVEL", "3"};
  const char* file = "SERVICE_LEVEL=2\nMV2_DEFAULT_SERVICE_LEVEL=1";
  EXPECT_EQ(changes(with_file(file, {theirs, ours})), "SERVICE_LEVEL=4");
  EXPECT_EQ(changes(with_file(file, {theirs})), "SERVICE_LEVEL=3");
  EXPECT_EQ(changes(with_file(file)), "SERVICE_LEVEL=2");
  EXPECT_EQ(changes(with_file(file, {{ours.name, ""}})), "");
  const Configuration rescued = with_file("SERVICE_LEVEL=high", {ours});
  EXPECT_THAT(rescued.errors(), IsEmpty());
  EXPECT_THAT(rescued.warnings(), ElementsAre(HasSubstr("site:1")));
}

TEST(Aliases, EachReachesItsSetting) {
  const std::vector<std::array<const char*, 3>> cases{
      {"MV2_IBA_HCA", "mlx5_0:mlx5_1", "DEVICES=mlx5_0,mlx5_1"},
      {"MV2_NUM_HCAS", "2", "MAX_ADAPTERS=2"},
      {"MV2_NUM_PORTS", "1", "MAX_PORTS=1"},
      {"MV2_NUM_QP_PER_PORT", "2", "QPS_PER_PORT=2"},
      {"MV2_DEFAULT_PORT", "2", "PORT=2"},
      {"MV2_DEFAULT_GID_INDEX", "3", "GID_INDEX=3"},
      {"MV2_DEFAULT_PKEY", "0x8002", "PKEY=0x8002"},
      {"MV2_DEFAULT_MTU", "IBV_MTU_2048", "MTU=2048"},
      {"MV2_DEFAULT_SERVICE_LEVEL", "5", "SERVICE_LEVEL=5"},
      {"MV2_DEFAULT_TIME_OUT", "20", "ACK_TIMEOUT=20"},
      {"MV2_DEFAULT_RETRY_COUNT", "7", "RETRY_COUNT=7"},
      {"MV2_SRQ_SIZE", "256", "SRQ_SIZE=256 SRQ_LIMIT=64"},
      {"MV2_SRQ_LIMIT", "30", "SRQ_LIMIT=30"},
      {"MV2_SRQ_MAX_SIZE", "32767", "SRQ_MAX_SIZE=32767"},
      {"MV2_VBUF_TOTAL_SIZE", "12K", "VBUF_SIZE=12 KiB"},
      {"MV2_IBA_EAGER_THRESHOLD", "131072", "EAGER_THRESHOLD=128 KiB"},
      {"MV2_USE_APM", "0", "APM=off"},
      {"MV2_USE_BLOCKING", "0", "IDLE_SLEEP=off"},
      {"MV2_SHOW_ENV_INFO", "2", "VERBOSE=on"},
      {"MPIR_CVAR_DEBUG_SUMMARY", "1", "VERBOSE=on"},
  };
  ASSERT_EQ(cases.size(), alias_table().size());
  for (const auto& [name, value, effect] : cases) {
    EXPECT_EQ(changes(from({{name, value}})), effect);
    if (std::string_view(name) == "MV2_IBA_HCA") continue;  // any text may name an adapter
    const Configuration illegal = from({{name, "-7x"}});
    EXPECT_THAT(remarks(illegal), testing::StartsWith(concat("ignores ", name, "=-7x: it must")));
    EXPECT_EQ(changes(illegal), "");
  }
}

TEST(Aliases, OneThatContradictsAnotherSettingGivesWay) {
  const Configuration high_limit = from({{"MV2_SRQ_SIZE", "16"}, {"MV2_SRQ_LIMIT", "30"}});
  EXPECT_EQ(changes(high_limit), "SRQ_SIZE=16 SRQ_LIMIT=4");
  EXPECT_THAT(remarks(high_limit), testing::StartsWith("ignores MV2_SRQ_LIMIT=30"));
  const Configuration small =
      from({{"MV2_SRQ_MAX_SIZE", "16"}, {"MPIR_CVAR_NEMESIS_IB_SRQ_LIMIT", "30"}});
  EXPECT_EQ(changes(small), "SRQ_LIMIT=30");
  EXPECT_THAT(small.errors(), IsEmpty());
  EXPECT_THAT(from({{"MV2_ENABLE_AFFINITY", "0"}}).unused(), ElementsAre("MV2_ENABLE_AFFINITY"));
}

TEST(DeviceFilter, MatchesWholeNames) {
  EXPECT_TRUE(verbs::DeviceFilter("mlx5_1").admits("mlx5_1:2"));
  EXPECT_FALSE(verbs::DeviceFilter("mlx5_1").admits("mlx5_10:1"));
  EXPECT_FALSE(verbs::DeviceFilter("mlx5_0, mlx5_1:1").admits("mlx5_1:2"));
  EXPECT_FALSE(verbs::DeviceFilter("^mlx5_0,mlx5_1").admits("mlx5_1:1"));
  EXPECT_TRUE(verbs::DeviceFilter("^mlx5_0").admits("mlx5_1:1"));
  const Status status = verbs::DeviceFilter("mlx5_2").check_against({"mlx5_0:1", "mlx5_1:1"});
  ASSERT_FALSE(status);
  EXPECT_NE(status.error().message.find("mlx5_0:1, mlx5_1:1"), std::string::npos);
}

TEST(Port, PrefersRoutedRoceV2) {
  const auto rank = [](std::uint32_t type, ibv_gid gid) {
    return verbs::gid_rank({.gid = gid, .gid_type = type});
  };
  const ibv_gid ipv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, 1}};
  const ibv_gid routed{{0x20, 0x01, 0x0d, 0xb8}};
  const ibv_gid link_local{{0xfe, 0x80}};
  EXPECT_LT(rank(IBV_GID_TYPE_ROCE_V2, ipv4), rank(IBV_GID_TYPE_ROCE_V2, routed));
  EXPECT_LT(rank(IBV_GID_TYPE_ROCE_V2, routed), rank(IBV_GID_TYPE_ROCE_V2, link_local));
  EXPECT_LT(rank(IBV_GID_TYPE_ROCE_V2, link_local), rank(IBV_GID_TYPE_ROCE_V1, ipv4));
}

TEST(Port, ChoosesThePartitionKeyByValue) {
  const std::array<std::uint16_t, 4> table{0x7fff, 0, 0x8002, 0x8001};
  EXPECT_EQ(verbs::choose_pkey_index(table, kAuto), 2);
  EXPECT_EQ(verbs::choose_pkey_index(table, 0x0001), 3);
  EXPECT_EQ(verbs::choose_pkey_index(table, 0xffff), 0);
  EXPECT_FALSE(verbs::choose_pkey_index(table, 0x8003));
}

TEST(Port, MarksItsTrafficAsAsked) {
  const verbs::Port port{
      .address = {.gids = {{}}, .needs_grh = true}, .service_level = 3, .traffic_class = 106};
  const ibv_ah_attr vector = verbs::address_vector(port, 0, port.address, 0);
  EXPECT_EQ(vector.sl, 3);
  EXPECT_EQ(vector.grh.traffic_class, 106);
}

TEST(Port, SendsAGrhToAnotherInfinibandSubnet) {
  const verbs::Port port{.address = {.gids = {{{0xfe, 0xc0, 0, 0, 0, 0, 0, 1, 7}}}}};
  const auto is_global = [&](wire::Gid gid) {
    return verbs::address_vector(port, 0, {.gids = {gid}}, 0).is_global;
  };
  EXPECT_EQ(is_global({{0xfe, 0xc0, 0, 0, 0, 0, 0, 1, 8}}), 0);
  EXPECT_EQ(is_global({{0xfe, 0xc0, 0, 0, 0, 0, 0, 2, 8}}), 1);
}

TEST(Port, LabelsTellANodesPortsApart) {
  std::set<unsigned> labels;
  for (unsigned index = 0; index < wire::kMaxPorts; ++index) {
    labels.insert(
        verbs::label_of("mlx5_" + std::to_string(index / 2) + (index % 2 == 0 ? ":1" : ":2")));
  }
  EXPECT_EQ(labels.size(), wire::kMaxPorts);
}

TEST(Settings, TheAckTimeoutIsASecondUnlessThePeerWouldBeGivenUpFirst) {
  EXPECT_EQ(ack_timeout_of(default_settings()), 18);
  EXPECT_EQ(ack_timeout_of(own({{"RECOVERY_TIMEOUT", "10"}}).settings()), 16);
  EXPECT_EQ(ack_timeout_of(own({{"RECOVERY_TIMEOUT", "1"}}).settings()), 14);
  EXPECT_EQ(ack_timeout_of(own({{"RECOVERY_TIMEOUT", "1"}, {"ACK_TIMEOUT", "20"}}).settings()), 20);
}

TEST(Selection, OpensOnlyAdaptersThatDevicesMayAdmit) {
  EXPECT_TRUE(verbs::DeviceFilter("mlx5_1:2").admits_some_of("mlx5_1"));
  EXPECT_FALSE(verbs::DeviceFilter("mlx5_1:2,mlx5_1").admits_some_of("mlx5_10"));
  EXPECT_TRUE(verbs::DeviceFilter("^mlx5_1:2").admits_some_of("mlx5_1"));
  EXPECT_FALSE(verbs::DeviceFilter("^mlx5_1").admits_some_of("mlx5_1"));
}

TEST(Selection, PutsTheNearestFirstAndTakesTurnsAmongEquals) {
  EXPECT_THAT(verbs::order_by_distance({64, 16, 64, 16}, 0), ElementsAre(1, 3, 0, 2));
  EXPECT_THAT(verbs::order_by_distance({64, 16, 64, 16}, 1), ElementsAre(3, 1, 2, 0));
  EXPECT_THAT(verbs::order_by_distance({64, 32, 16}, 5), ElementsAre(2, 1, 0));
}

TEST(Selection, SpreadsTheRanksOfASocketHoweverTheLauncherDealsThem) {
  for (const unsigned adapters : {2, 4}) {
    for (const unsigned stride : {1, 2, 4}) {
      std::vector<unsigned> users(adapters);
      for (unsigned rank = 0; rank < 16 * stride; rank += stride) {
        ++users[verbs::order_by_distance(std::vector<unsigned>(adapters), rank).front()];
      }
      EXPECT_THAT(users, testing::Each(16 / adapters)) << "stride " << stride;
    }
  }
}

TEST(Device, EachCauseOfAnEmptyListHasItsOwnMessage) {
  std::string root = testing::TempDir() + "ibnem-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const auto cause = [&] { return verbs::explain_absence(root + "/sys", root + "/dev").message; };
  EXPECT_THAT(cause(), HasSubstr("the kernel knows no RDMA adapter"));
  std::filesystem::create_directories(root + "/sys/class/infiniband/mlx5_0");
  EXPECT_THAT(cause(), HasSubstr("/dev/infiniband is missing"));
  std::filesystem::create_directories(root + "/dev/infiniband/uverbs0");
  EXPECT_THAT(cause(), HasSubstr("install ibverbs-providers"));
  std::filesystem::remove_all(root);
}

TEST(MemoryPlan, StaysUnderItsCapOrSaysWhatItNeeds) {
  using hca::MemoryPlan;
  const verbs::Port first{.address = {.active = true}};
  const verbs::Port second{.address = {.adapter = 1, .active = true}};
  const verbs::Selection one{verbs::Devices(1), {first, first}};
  const verbs::Selection two{verbs::Devices(2), {first, second}};
  for (const std::uint64_t limit : {std::uint64_t{2} << 20, std::uint64_t{8} << 20, UINT64_MAX}) {
    auto plan = MemoryPlan::make(default_settings(), limit, two);
    ASSERT_TRUE(plan);
    EXPECT_LE(plan->cm_bytes + plan->send.max_slabs * plan->send.slab_bytes() +
                  plan->receive.max_slabs * plan->receive.slab_bytes(),
              std::min<std::uint64_t>(limit, 16 << 20));
  }
  EXPECT_TRUE(fails_with(MemoryPlan::make(default_settings(), 64 << 10, one), "ulimit -l"));
  EXPECT_TRUE(fails_with(MemoryPlan::make(own({{"PINNED_MAX", "64K"}}).settings(), UINT64_MAX, one),
                         "PINNED_MAX to 128 KiB"));
}

TEST(Log, WithholdsLinesPastABurstAndCountsThem) {
  Log log({.rank = 3, .host = "node17", .job = "77"});
  const TimePoint start = TimePoint() + 1h;
  testing::internal::CaptureStderr();
  for (unsigned line = 0; line < Log::kBurst + 5; ++line) log.say_limited("lost a path", start);
  log.say_limited("restored it", start + Log::kPeriod);
  const std::string text = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::count(text.begin(), text.end(), '\n'), Log::kBurst + 1);
  EXPECT_THAT(text,
              testing::HasSubstr("ibnem: rank 3 on node17 restored it (5 such lines withheld) ["));
}

}  // namespace
}  // namespace ibnem
