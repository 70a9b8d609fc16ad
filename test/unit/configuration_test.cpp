// Settings, the choice of ports, the memory plan and the log.
#include <gtest/gtest.h>

#include <map>

#include "support/log.h"
#include "support/settings.h"
#include "transport/adapter.h"
#include "verbs/selection.h"

namespace ibnem {
namespace {

Result<Settings> read(const std::map<std::string, const char*>& values) {
  return read_settings([&](const char* variable) {
    const auto found = values.find(variable + kSettingPrefix.size());
    return found == values.end() ? nullptr : found->second;
  });
}

template <typename T>
bool fails_with(const Result<T>& result, const char* words) {
  return !result && result.error().message.find(words) != std::string::npos;
}

TEST(Settings, TakeTheUsualSpellings) {
  for (const char* text : {"65536", "64K", "64k", "64 KiB", " 64KB\r", "0x10000"}) {
    EXPECT_EQ(read({{"VBUF_SIZE", text}})->vbuf_size, 65536U) << text;
  }
  for (const char* text : {"on", "YES", "True", "1"})
    EXPECT_TRUE(read({{"VERBOSE", text}})->verbose);
  EXPECT_FALSE(read({{"APM", "Off"}})->apm);
  EXPECT_EQ(read({{"CREDITS", ""}})->credits, read({})->credits);
}

TEST(Settings, ABadValueNamesItsVariableAndTheValidForms) {
  for (const char* text :
       {"0", "-1", "4097", "2K", "1.5", "many", "auto", "99999999999999999999"}) {
    EXPECT_TRUE(fails_with(read({{"CREDITS", text}}), "MPIR_CVAR_NEMESIS_IB_CREDITS=")) << text;
  }
  EXPECT_TRUE(fails_with(read({{"PINNED_MAX", "17179869185G"}}), "a size from 16 KiB"));
  EXPECT_TRUE(fails_with(read({{"APM", "maybe"}}), "on or off"));
}

TEST(Settings, TheSrqLimitFollowsItsSizeUnlessGiven) {
  EXPECT_EQ(read({{"SRQ_SIZE", "16"}})->srq_limit, 4U);
  EXPECT_EQ(read({{"SRQ_MAX_SIZE", "8"}})->srq_size, 8U);
  EXPECT_TRUE(fails_with(read({{"SRQ_SIZE", "16"}, {"SRQ_LIMIT", "16"}}), "below SRQ_SIZE"));
}

TEST(DeviceFilter, MatchesWholeNames) {
  EXPECT_TRUE(verbs::DeviceFilter("mlx5_1").admits("mlx5_1:2"));
  EXPECT_FALSE(verbs::DeviceFilter("mlx5_1").admits("mlx5_10:1"));
  EXPECT_FALSE(verbs::DeviceFilter("mlx5_0, mlx5_1:1").admits("mlx5_1:2"));
  EXPECT_FALSE(verbs::DeviceFilter("^mlx5_0,mlx5_1").admits("mlx5_1:1"));
  EXPECT_TRUE(verbs::DeviceFilter("^mlx5_0").admits("mlx5_1:1"));
  const Failure failure = verbs::DeviceFilter("mlx5_2").check_against({"mlx5_0:1", "mlx5_1:1"});
  EXPECT_NE(failure.value_or(Error{}).message.find("mlx5_0:1, mlx5_1:1"), std::string::npos);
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

TEST(MemoryPlan, StaysUnderItsCapOrSaysWhatItNeeds) {
  using transport::MemoryPlan;
  for (const std::uint64_t limit : {std::uint64_t{2} << 20, std::uint64_t{8} << 20, UINT64_MAX}) {
    auto plan = MemoryPlan::make(*read({}), limit, 2, 80 << 10);
    ASSERT_TRUE(plan);
    EXPECT_LE(plan->contact_bytes + plan->send.max_regions * plan->send.region_bytes() +
                  2 * plan->receive.max_regions * plan->receive.region_bytes(),
              std::min<std::uint64_t>(limit, 16 << 20));
  }
  EXPECT_TRUE(fails_with(MemoryPlan::make(*read({}), 64 << 10, 1, 80 << 10), "ulimit -l"));
  EXPECT_TRUE(fails_with(MemoryPlan::make(*read({{"PINNED_MAX", "64K"}}), UINT64_MAX, 1, 80 << 10),
                         "PINNED_MAX to 128 KiB"));
}

TEST(Log, WithholdsLinesPastABurstAndCountsThem) {
  Log log(3, "node17");
  const TimePoint start = TimePoint() + 1h;
  testing::internal::CaptureStderr();
  for (unsigned line = 0; line < Log::kBurst + 5; ++line) log.say_limited("lost a path", start);
  log.say_limited("restored it", start + Log::kPeriod);
  const std::string text = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::count(text.begin(), text.end(), '\n'), Log::kBurst + 1);
  EXPECT_TRUE(text.ends_with("ibnem: rank 3 on node17 restored it (5 such lines withheld)\n"));
}

}  // namespace
}  // namespace ibnem
