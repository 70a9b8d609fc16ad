// Every kind of fault does what it says, when it says.
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "sim/scenario.h"

namespace verbs_test {
namespace {

// Sends datagrams of the lengths 1 to `count`, and returns the lengths as they arrive.
std::vector<std::uint32_t> send_datagrams(std::uint32_t count, std::size_t expected) {
  const auto [a, b] = Pair({.type = IBV_QPT_UD, .depth = 2 * count, .cq_depth = 1000});
  const Handle<ibv_ah> ah = a.handle_for(b.address());
  for (std::uint32_t i = 0; i < 2 * count; ++i) b.receive(1000);
  for (std::uint32_t length = 1; length <= count; ++length) a.post(a.datagram(length, ah.get(), b));
  for (std::uint32_t i = 0; i < count; ++i) EXPECT_EQ(a.wait().status, IBV_WC_SUCCESS);
  std::vector<std::uint32_t> lengths;
  while (const auto wc = b.poll(lengths.size() < expected ? kPatience : kQuiet)) {
    lengths.push_back(wc->byte_len - kGrhBytes);
  }
  return lengths;
}

// After a failure, connects the two nodes again with their present addresses.
ibv_wc_status reconnect(Node& a, Node& b, const Tuning& tuning = kImpatient) {
  a.renew_qp();
  b.renew_qp();
  a.connect(b.address(), tuning);
  b.connect(a.address(), tuning);
  return exchange(a, b);
}

TEST(Fault, PortDownIsAnnouncedAndAShortOneIsRiddenOut) {
  if (rerun_under("--fault port-down:host=0,port=1,after=0,for=100ms", {{"port-down", 1}})) return;
  const auto [a, b] = Pair({}, {.timeout = 17});
  EXPECT_EQ(exchange(a, b), IBV_WC_SUCCESS);
  const auto down = a.event(IBV_EVENT_PORT_ERR);
  EXPECT_TRUE(down && down->element.port_num == 1);
  EXPECT_TRUE(a.event(IBV_EVENT_PORT_ACTIVE));
  EXPECT_FALSE(b.event(IBV_EVENT_PORT_ERR, 0ms));
}

TEST(Fault, PortDownAtTheStartKeepsRoceFromConnecting) {
  if (rerun_under("--link roce --fault port-down:host=0,port=1", {{"port-down", 1}})) return;
  const Node a(0);
  EXPECT_EQ(a.port_attr(1).state, IBV_PORT_DOWN);
  EXPECT_EQ(a.port_attr(2).state, IBV_PORT_ACTIVE);
  a.take_step(IBV_QPS_INIT);
  auto [attr, mask] = a.step(IBV_QPS_RTR, Node(1).address());
  EXPECT_EQ(ibv_modify_qp(a.qp.get(), &attr, mask), ENETUNREACH);
}

TEST(Fault, RepeatsByTheClockWhileTheProgramIsOutsideVerbs) {
  if (rerun_under("--fault port-down:host=0,port=2,every=20ms,for=5ms")) return;
  const Node a(0);
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(a.event(IBV_EVENT_PORT_ERR));
    ASSERT_TRUE(a.event(IBV_EVENT_PORT_ACTIVE));
  }
}

TEST(Fault, PathDownSparesOtherPaths) {
  if (rerun_under("--fault path-down:after=1", {{"path-down", 1}})) return;
  auto [a, b] = Pair({}, kImpatient);
  ASSERT_EQ(exchange(a, b), IBV_WC_SUCCESS);
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(reconnect(a, b), IBV_WC_RETRY_EXC_ERR);
  a.shape.port = 2;
  EXPECT_EQ(reconnect(a, b), IBV_WC_SUCCESS);
}

TEST(Fault, QpErrorStrikesAtItsCountAndAtOneEnd) {
  if (rerun_under("--fault qp-error:host=0,after=3,every=5ops,times=2", {{"qp-error", 2}})) return;
  auto [a, b] = Pair();
  std::vector<int> failed;
  for (int operation = 0; operation < 20; ++operation) {
    if (exchange(a, b) == IBV_WC_SUCCESS) continue;
    failed.push_back(operation++);
    EXPECT_TRUE(a.event(IBV_EVENT_QP_FATAL, 0ms));
    EXPECT_EQ(b.state(), IBV_QPS_RTS);
    ASSERT_EQ(reconnect(a, b), IBV_WC_SUCCESS);
  }
  EXPECT_EQ(failed, (std::vector{3, 8}));
}

TEST(Fault, QpErrorByTheClockFlushesAWaitingSend) {
  if (rerun_under("--fault qp-error:host=0,at=300ms", {{"qp-error", 1}})) return;
  const auto [a, b] = Pair({}, {.timeout = 0});
  b.take_step(IBV_QPS_ERR);
  ASSERT_EQ(ibv_req_notify_cq(a.cq.get(), 0), 0);
  a.post(a.send(8));
  ASSERT_TRUE(readable(a.channel->fd, kPatience));
  EXPECT_EQ(a.wait().status, IBV_WC_WR_FLUSH_ERR);
}

TEST(Fault, AckLossDeliversOnceAndReportsFailure) {
  if (rerun_under("--fault ack-loss:after=1", {{"ack-loss", 1}})) return;
  const auto [a, b] = Pair({}, kImpatient);
  ASSERT_EQ(exchange(a, b), IBV_WC_SUCCESS);
  b.receive(100);
  b.receive(100);
  EXPECT_EQ(a.run(a.send(100)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(b.wait().byte_len, 100U);
  EXPECT_TRUE(b.holds(1, 100));
  EXPECT_TRUE(b.quiet());
}

TEST(Fault, ALateWriteLandsAfterItHasFailedUnlessItsResponderHas) {
  if (rerun_under("--fault late-write", {{"late-write", 2}})) return;
  for (const bool responder_lives : {true, false}) {
    auto [a, b] = Pair({}, kImpatient);
    a.post(a.rdma(IBV_WR_RDMA_WRITE, 100, b));
    EXPECT_EQ(a.wait().status, IBV_WC_RETRY_EXC_ERR);
    a.renew_qp();
    if (!responder_lives) b.renew_qp();
    const bool landed_before = b.holds(1, 100);
    for (auto waited = 0ms; !b.holds(1, 100) && waited < (responder_lives ? kPatience : 100ms);
         waited += 1ms) {
      std::this_thread::sleep_for(1ms);
    }
    EXPECT_EQ(b.holds(1, 100), responder_lives || landed_before);
  }
}

TEST(Fault, HcaFatalEndsItsContextsAndTheAdapterCanReturn) {
  if (rerun_under("--fault hca-fatal:host=0,after=0,for=200ms", {{"hca-fatal", 1}})) return;
  auto [a, b] = Pair({}, kImpatient);
  EXPECT_EQ(exchange(a, b), IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(a.event(IBV_EVENT_DEVICE_FATAL));
  EXPECT_EQ(exchange(b, a), IBV_WC_RETRY_EXC_ERR);
  for (auto waited = 0ms; open_device(0) == nullptr && waited < kPatience; waited += 10ms) {
    std::this_thread::sleep_for(10ms);
  }
  EXPECT_EQ(ibv_alloc_pd(a.context.get()), nullptr);
  EXPECT_EQ(errno, EIO);
  EXPECT_EQ(ibv_destroy_qp(a.qp.release()), 0);
  Node fresh(0);
  EXPECT_EQ(reconnect(fresh, b), IBV_WC_SUCCESS);
}

TEST(Fault, UdDropLosesOne) {
  if (rerun_under("--fault ud-drop:after=1", {{"ud-drop", 1}, {"ud_send", 3}})) return;
  EXPECT_EQ(send_datagrams(3, 2), (std::vector<std::uint32_t>{1, 3}));
}

TEST(Fault, UdDropLosesItsShare) {
  if (rerun_under("--fault ud-drop:rate=25%")) return;
  EXPECT_NEAR(send_datagrams(400, 1).size(), 300, 35);
}

TEST(Fault, UdDuplicateRepeatsOne) {
  if (rerun_under("--fault ud-duplicate:after=1", {{"ud-duplicate", 1}})) return;
  EXPECT_EQ(send_datagrams(3, 4), (std::vector<std::uint32_t>{1, 2, 2, 3}));
}

TEST(Fault, UdDelayReordersAndLosesNone) {
  if (rerun_under("--fault ud-delay", {{"ud-delay", 50}})) return;
  const std::vector<std::uint32_t> lengths = send_datagrams(50, 50);
  EXPECT_FALSE(std::is_sorted(lengths.begin(), lengths.end()));
  EXPECT_EQ(std::set(lengths.begin(), lengths.end()).size(), 50U);
}

TEST(Fault, RegFailRefusesOne) {
  if (rerun_under("--fault reg-fail:after=1", {{"reg-fail", 1}, {"reg_mr", 2}})) return;
  Node a(0);
  EXPECT_EQ(ibv_reg_mr(a.pd.get(), a.memory.data(), 8, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_NE(Handle<ibv_mr>(ibv_reg_mr(a.pd.get(), a.memory.data(), 8, 0)), nullptr);
}

TEST(Fault, GidMoveBreaksWhatUsedTheOldIndex) {
  if (rerun_under("--link roce --fault gid-move:host=0,after=0", {{"gid-move", 1}})) return;
  auto [a, b] = Pair({}, kImpatient);
  const int index = a.gid_index();
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(a.event(IBV_EVENT_GID_CHANGE));
  EXPECT_NE(a.gid_index(), index);
  EXPECT_EQ(reconnect(a, b), IBV_WC_SUCCESS);
}

TEST(Fault, LidChangeBreaksWhatUsedTheOldLid) {
  if (rerun_under("--fault lid-change:host=0,after=0", {{"lid-change", 1}})) return;
  auto [a, b] = Pair({}, kImpatient);
  const int lid = a.port_attr().lid;
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(a.event(IBV_EVENT_LID_CHANGE));
  EXPECT_NE(a.port_attr().lid, lid);
  EXPECT_EQ(reconnect(a, b), IBV_WC_SUCCESS);
}

TEST(Fault, PkeyChangeBreaksWhatUsedTheOldIndex) {
  if (rerun_under("--fault pkey-change:after=0", {{"pkey-change", 1}})) return;
  auto [a, b] = Pair({}, kImpatient);
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(a.event(IBV_EVENT_PKEY_CHANGE));
  Tuning moved = kImpatient;
  moved.pkey_index = ibv_get_pkey_index(a.context.get(), 1, 0xffff);
  EXPECT_NE(moved.pkey_index, 0);
  EXPECT_EQ(reconnect(a, b, moved), IBV_WC_SUCCESS);
}

TEST(Fault, CqErrorTakesItsPairsAlong) {
  if (rerun_under("--fault cq-error:after=0", {{"cq-error", 1}})) return;
  const auto [a, b] = Pair();
  a.post(a.send(8));
  EXPECT_TRUE(a.event(IBV_EVENT_CQ_ERR));
  EXPECT_TRUE(a.event(IBV_EVENT_QP_FATAL));
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
  EXPECT_TRUE(a.quiet());
}

TEST(Fault, SrqErrorTakesItsPairsAlong) {
  if (rerun_under("--fault srq-error:after=0", {{"srq-error", 1}})) return;
  const auto [a, b] = Pair({.srq_depth = 8});
  EXPECT_EQ(exchange(a, b), IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(a.event(IBV_EVENT_SRQ_ERR));
  EXPECT_TRUE(a.event(IBV_EVENT_QP_FATAL));
  ibv_qp_init_attr request = a.qp_request();
  EXPECT_EQ(ibv_create_qp(a.pd.get(), &request), nullptr);
}

// The timer thread can win any one race, so these two count over many.
TEST(Fault, DelayCatchesEarlyReuseOfABuffer) {
  if (rerun_under("--fault delay", {{"delay", 100}})) return;
  auto [a, b] = Pair();
  int caught = 0;
  for (int round = 0; round < 100; ++round) {
    b.receive(8);
    a.memory[0] = 1;
    a.post(a.send(8));
    a.memory[0] = 2;
    ASSERT_EQ(b.wait().status, IBV_WC_SUCCESS);
    ASSERT_EQ(a.wait().status, IBV_WC_SUCCESS);
    caught += b.memory[0] == 2 ? 1 : 0;
  }
  EXPECT_GT(caught, 50);
}

TEST(Fault, DelayLeavesAFlushedTransferHalfDone) {
  if (rerun_under("--fault delay")) return;
  int torn = 0;
  for (int round = 0; round < 2000 && torn == 0; ++round) {
    const auto [a, b] = Pair();
    a.post(a.rdma(IBV_WR_RDMA_WRITE, a.memory.size(), b));
    std::this_thread::sleep_for(std::chrono::microseconds(round % 100));
    a.take_step(IBV_QPS_ERR);
    if (b.memory.front() != 0 && b.memory.back() == 0) {
      EXPECT_EQ(a.wait().status, IBV_WC_WR_FLUSH_ERR);
      ++torn;
    }
  }
  EXPECT_GT(torn, 0);
}

TEST(Fault, ChaosDisturbsButNeverCorrupts) {
  if (rerun_under("--fault chaos:every=2ms,rate=0.1")) return;
  Node a(0);
  Node b(1);
  std::set<ibv_wc_status> outcomes;
  for (int round = 0; round < 5000 && outcomes.size() < 3; ++round) {
    a.renew_qp();
    b.renew_qp();
    a.connect(b.address(), kImpatient);
    b.connect(a.address(), kImpatient);
    for (ibv_wc_status status = IBV_WC_SUCCESS; status == IBV_WC_SUCCESS;) {
      a.fill(a.memory[0] + 1);
      status = a.run(a.rdma(IBV_WR_RDMA_WRITE, a.memory.size(), b));
      outcomes.insert(status);
      ASSERT_TRUE(status != IBV_WC_SUCCESS || a.memory == b.memory);
    }
  }
  EXPECT_EQ(outcomes, (std::set{IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR, IBV_WC_RETRY_EXC_ERR}));
}

}  // namespace
}  // namespace verbs_test
