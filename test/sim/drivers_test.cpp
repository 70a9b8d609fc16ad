// Where real drivers are less obliging than the default adapter.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <thread>

#include "sim/scenario.h"

namespace verbs_test {
namespace {

using Clock = std::chrono::steady_clock;

Handle<ibv_qp> another_qp(const Node& node) {
  ibv_qp_init_attr request = node.qp_request();
  return Handle<ibv_qp>(ibv_create_qp(node.pd.get(), &request));
}

int move_to(const Node& node, ibv_qp_state state) {
  auto [attr, mask] = node.step(state);
  return ibv_modify_qp(node.qp.get(), &attr, mask);
}

std::string first_line(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

std::string port_file(const Node& node, const std::string& name) {
  return std::string(node.context->device->ibdev_path) + "/ports/1/" + name;
}

TEST(Driver, BroadcomRefusesInlineDataWithoutSettingErrno) {
  if (rerun_under("--preset broadcom")) return;
  Node node(0, {.max_inline = 96});
  node.shape.max_inline = 97;
  errno = EDOM;
  EXPECT_EQ(another_qp(node), nullptr);
  EXPECT_EQ(errno, EDOM);
}

TEST(Driver, MayLackDatagramsOrSrqsOrBuilders) {
  if (rerun_under("--preset mixed-vendors")) return;
  Node qedr(0, {.srq_depth = 4});
  qedr.shape.type = IBV_QPT_UD;
  EXPECT_EQ(another_qp(qedr), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);
  EXPECT_THROW((void)qedr.handle_for(qedr.address()), std::runtime_error);

  const Node irdma(0, {.type = IBV_QPT_UD, .hca = 1});
  EXPECT_EQ(irdma.limits().max_srq, 0);
  ibv_srq_init_attr request{.attr = {4, 1, 0}};
  EXPECT_EQ(ibv_create_srq(irdma.pd.get(), &request), nullptr);
  EXPECT_EQ(errno, EOPNOTSUPP);

  EXPECT_THROW(Node(0, {.hca = 1, .send_ops = IBV_QP_EX_WITH_SEND}), std::runtime_error);
  EXPECT_NO_THROW(Node(0, {.hca = 2, .send_ops = IBV_QP_EX_WITH_SEND}));
}

TEST(Driver, AMoveToResetMayEndInError) {
  if (rerun_under("--set qp_reset=0")) return;
  const Node node(0);
  EXPECT_EQ(move_to(node, IBV_QPS_RESET), 0);
  ASSERT_EQ(move_to(node, IBV_QPS_INIT), 0);
  node.receive(8);
  EXPECT_EQ(move_to(node, IBV_QPS_RESET), 0);
  EXPECT_EQ(node.wait().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(node.state(), IBV_QPS_ERR);
  EXPECT_EQ(move_to(node, IBV_QPS_INIT), EINVAL);
}

// Only a lower bound on the time is checked, which no load on the machine can break.
TEST(Driver, CommandsOfAllProcessesQueueOnTheirAdapter) {
  if (rerun_under("--set command_time=10ms")) return;
  const auto start = Clock::now();
  const pid_t child = fork();
  // Each makes and destroys a CQ and a queue pair, and modifies that once.
  move_to(Node(0), IBV_QPS_INIT);
  if (child == 0) _exit(0);
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  EXPECT_GE(Clock::now() - start, 2 * 5 * 10ms);
}

TEST(Driver, AHostsProcessesShareItsQueuePairs) {
  if (rerun_under("--set max_qp=2", {{"refused_pairs", 1}, {"peak_pairs", 2}})) return;
  const Node parent(0);
  const pid_t child = fork();
  if (child == 0) _exit(another_qp(Node(0)) == nullptr && errno == ENOMEM ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Driver, QueuePairsAreNumberedAnewAfterAReset) {
  if (rerun_under("--set first_qpn=500 --set renumber_qps=1 "
                  "--fault hca-fatal:host=0,after=0,for=1ms")) {
    return;
  }
  const auto [old, peer] = Pair({}, kImpatient);
  EXPECT_EQ(old.qp->qp_num, 500);
  EXPECT_EQ(peer.qp->qp_num, 500);
  EXPECT_NE(exchange(old, peer), IBV_WC_SUCCESS);
  const auto deadline = Clock::now() + kPatience;
  while (open_device(0) == nullptr && Clock::now() < deadline) usleep(1000);
  const auto [a, b] = Pair();
  EXPECT_GT(a.qp->qp_num, 500 + a.limits().max_qp);
  EXPECT_EQ(exchange(b, a), IBV_WC_SUCCESS);
}

// 128 entries of 192 + 132 bytes, which round up to 384.
TEST(QueueMemory, ASendQueueHasRoomForEveryOperation) {
  if (rerun_under("", {{"largest_send_queue_bytes", 64 << 10}})) return;
  const Node node(0, {.depth = 128, .max_inline = 128});
}

// 128 entries of 32 + 132 bytes, which round up to 192.
TEST(QueueMemory, NamingTheOperationsHalvesASendQueue) {
  if (rerun_under("", {{"largest_send_queue_bytes", 32 << 10}})) return;
  const Node node(0, {.depth = 128,
                      .max_inline = 128,
                      .send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ});
}

TEST(QueueMemory, CountsAgainstTheLockedMemoryLimit) {
  if (rerun_under("--set pin_queues=1 --set memlock=4M")) return;
  // Each queue pair takes 1 MiB for sends and 128 KiB for receives.
  const Node node(0, {.depth = 2048});
  Handle<ibv_qp> second = another_qp(node);
  const Handle<ibv_qp> third = another_qp(node);
  ASSERT_TRUE(second && third);
  EXPECT_EQ(another_qp(node), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_EQ(ibv_create_cq(node.context.get(), 10000, nullptr, nullptr, 0), nullptr);
  EXPECT_EQ(ibv_resize_cq(node.cq.get(), 10000), ENOMEM);
  ibv_srq_init_attr request{.attr = {10000, 1, 0}};
  EXPECT_EQ(ibv_create_srq(node.pd.get(), &request), nullptr);
  std::vector<char> buffer(1 << 20);
  EXPECT_EQ(ibv_reg_mr(node.pd.get(), buffer.data(), buffer.size(), 0), nullptr);
  second.reset();
  EXPECT_EQ(ibv_resize_cq(node.cq.get(), 10000), 0);
}

TEST(Builders, AnOperationThatWasNotNamedIsRefused) {
  if (rerun_under("")) return;
  const auto [a, b] = Pair({.send_ops = IBV_QP_EX_WITH_SEND});
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp.get());
  ibv_wr_start(qp);
  ibv_wr_rdma_write(qp, b.mr->rkey, b.sge(0, 0).addr);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
}

// Soft-RoCE's provider sends no bytes here before rdma-core 64, so it cannot be the judge.
TEST(Builders, InlineDataMayComeInPieces) {
  if (rerun_under("")) return;
  auto [a, b] = Pair({.send_ops = IBV_QP_EX_WITH_SEND});
  b.receive(64);
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(a.qp.get());
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  const std::array<ibv_data_buf, 2> pieces{{{a.memory.data(), 10}, {a.memory.data() + 10, 40}}};
  ibv_wr_set_inline_data_list(qp, pieces.size(), pieces.data());
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  EXPECT_EQ(b.wait().byte_len, 50);
  EXPECT_TRUE(b.holds(1, 50));
}

void post_from_two_threads() {
  const Pair pair({.send_ops = IBV_QP_EX_WITH_SEND});
  ibv_wr_start(ibv_qp_to_qp_ex(pair.a.qp.get()));
  std::thread([&] { pair.a.post(pair.a.send(0)); }).join();
}

TEST(Driver, SingleThreadedMlx5AbortsWhenThreadsMeet) {
  if (rerun_under("--preset connectx")) return;
  setenv("MLX5_SINGLE_THREADED", "1", 1);
  EXPECT_DEATH(post_from_two_threads(), "Unset MLX5_SINGLE_THREADED");
  const auto [a, b] = Pair();
  EXPECT_EQ(exchange(a, b), IBV_WC_SUCCESS);
}

constexpr const char* kRemoval = "--fault hca-remove:host=0,after=0";

TEST(Removal, LeavesObjectsThatCannotBeDestroyed) {
  if (rerun_under(kRemoval, {{"hca-remove", 1}})) return;
  auto [a, b] = Pair({.srq_depth = 4}, kImpatient);
  EXPECT_NE(exchange(a, b), IBV_WC_SUCCESS);
  EXPECT_TRUE(a.event(IBV_EVENT_DEVICE_FATAL));
  ibv_async_event event{};
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(readable(a.context->async_fd, 0ms));
    EXPECT_EQ(ibv_get_async_event(a.context.get(), &event), -1);
    EXPECT_EQ(errno, EIO);
  }
  EXPECT_EQ(open_device(0), nullptr);
  EXPECT_EQ(errno, ENODEV);
  EXPECT_EQ(ibv_destroy_qp(a.qp.get()), EIO);
  EXPECT_EQ(ibv_destroy_srq(a.srq.get()), EIO);
  EXPECT_EQ(ibv_destroy_cq(a.cq.get()), EIO);
  EXPECT_EQ(ibv_dereg_mr(a.mr.get()), EIO);
  EXPECT_EQ(ibv_dealloc_pd(a.pd.get()), EIO);
}

TEST(Removal, DestroysSucceedIfTheEnvironmentAllows) {
  if (rerun_under(kRemoval, {{"hca-remove", 1}})) return;
  setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 1);
  auto [a, b] = Pair({}, kImpatient);
  EXPECT_NE(exchange(a, b), IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_destroy_qp(a.qp.release()), 0);
  EXPECT_EQ(ibv_destroy_cq(a.cq.release()), 0);
  EXPECT_EQ(ibv_dereg_mr(a.mr.release()), 0);
  EXPECT_EQ(ibv_dealloc_pd(a.pd.release()), 0);
}

TEST(Speed, XdrShowsOnlyInTheExtendedFieldAndInSysfs) {
  if (rerun_under("--preset xdr --set 1:active_speed=sdr --set 1:active_width=1x")) return;
  const Node ndr(0);
  const Node xdr(0, {.hca = 1});
  EXPECT_EQ(xdr.port_attr().active_speed, ndr.port_attr().active_speed);
  EXPECT_EQ(first_line(port_file(ndr, "rate")), "400 Gb/sec (4X NDR)");
  EXPECT_EQ(first_line(port_file(xdr, "rate")), "800 Gb/sec (4X XDR)");
  // The structure as rdma-core 49 has it, whose last word is `active_speed_ex`.
  std::array<std::uint32_t, 14> newer{};
  verbs_get_ctx(xdr.context.get())
      ->query_port(xdr.context.get(), 1, reinterpret_cast<ibv_port_attr*>(&newer), sizeof newer);
  EXPECT_EQ(newer.back(), 256);

  const int fd = open(port_file(Node(1), "rate").c_str(), O_RDONLY);
  std::array<char, 64> text{};
  EXPECT_GT(read(fd, text.data(), text.size() - 1), 0);
  close(fd);
  EXPECT_STREQ(text.data(), "2.5 Gb/sec (1X SDR)\n");
}

TEST(Speed, ABondShowsInSysfs) {
  if (rerun_under("--preset bond --set 1:bond=1 --set 1:gids=v2-ipv4@7")) return;
  const std::string bond = first_line(port_file(Node(0), "gid_attrs/ndevs/3"));
  EXPECT_EQ(first_line("/sys/class/net/" + bond + "/bonding/ad_num_ports"), "2");
  EXPECT_EQ(first_line("/sys/class/net/" + bond + "/bonding/slaves"), "simeth0p1 simeth0p2");
  const Node plain(1);
  EXPECT_EQ(first_line(port_file(plain, "gid_attrs/ndevs/0")), "simeth0.7");
  EXPECT_FALSE(std::ifstream(port_file(plain, "gid_attrs/ndevs/1")));
  EXPECT_FALSE(std::ifstream("/sys/class/net/" + bond + "/bonding/slaves"));
}

// presets.sh runs this too, and reads the report's lists.
TEST(Report, CountsWhatAProgramAsksFor) {
  if (rerun_under("--preset bond", {{"opens", 1},
                                    {"address_handles", 1},
                                    {"rc_pairs", 2},
                                    {"ud_pairs", 0},
                                    {"sending_pairs", 2},
                                    {"regions", 2},
                                    {"relaxed_regions", 1},
                                    {"receives_posted", 3},
                                    {"largest_srq", 5},
                                    {"gbps", 100}})) {
    return;
  }
  Node a(0, {.srq_depth = 5});
  Node b(1);
  for (int i = 0; i < 3; ++i) a.receive(8);
  const Handle<ibv_mr> relaxed(ibv_reg_mr(a.pd.get(), &a, 8, IBV_ACCESS_RELAXED_ORDERING));
  const Handle<ibv_cq> cq(ibv_create_cq(a.context.get(), 1, nullptr, nullptr, 62));
  ibv_ah_attr path = a.path_to(b.address());
  path.grh.traffic_class = 106;
  const Handle<ibv_ah> ah(ibv_create_ah(a.pd.get(), &path));
  for (const std::uint32_t bytes : {100, 2000}) {
    if (a.state() != IBV_QPS_RESET) {
      a.renew_qp();
      b.renew_qp();
    }
    a.connect(b.address(), {.timeout = 20});
    b.connect(a.address());
    EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_WRITE, bytes, b)), IBV_WC_SUCCESS);
  }
}

}  // namespace
}  // namespace verbs_test
