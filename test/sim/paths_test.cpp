// Path migration, and the set-ups that --set describes.
#include <gtest/gtest.h>
#include <sys/resource.h>

#include "sim/scenario.h"

namespace verbs_test {
namespace {

void arm(const Pair& pair, int port, std::uint8_t path_bits = 0) {
  ASSERT_EQ(load_alternate(pair.a, pair.b, port, path_bits), 0);
  ASSERT_EQ(load_alternate(pair.b, pair.a, port, path_bits), 0);
  ASSERT_EQ(exchange(pair.a, pair.b), IBV_WC_SUCCESS);
  ASSERT_EQ(migration_state(pair.a), IBV_MIG_ARMED);
  ASSERT_EQ(migration_state(pair.b), IBV_MIG_ARMED);
}

void expect_migrated(const Pair& pair, int port, std::uint8_t path_bits = 0) {
  for (const Node* node : {&pair.a, &pair.b}) {
    const auto event = node->event(IBV_EVENT_PATH_MIG);
    EXPECT_TRUE(event && event->element.qp == node->qp.get());
    const ibv_qp_attr attr = node->query(IBV_QP_PATH_MIG_STATE | IBV_QP_PORT | IBV_QP_AV);
    EXPECT_EQ(attr.path_mig_state, IBV_MIG_MIGRATED);
    EXPECT_EQ(attr.port_num, port);
    EXPECT_EQ(attr.ah_attr.src_path_bits, path_bits);
  }
}

ibv_wc_status connect_and_exchange(const Node& a, const Node& b, const Tuning& tuning) {
  a.connect(b.address(), tuning);
  b.connect(a.address(), tuning);
  return exchange(a, b);
}

TEST(Migration, ArmsOnlyWhenBothEndsHaveAskedAndAPacketHasPassed) {
  if (rerun_under("", {{"path_migrations", 0}})) return;
  const auto [a, b] = Pair();
  EXPECT_EQ(migration_state(a), IBV_MIG_MIGRATED);
  EXPECT_EQ(set_migration_state(a, IBV_MIG_REARM), EINVAL);
  ASSERT_EQ(load_alternate(a, b, 2), 0);
  ASSERT_EQ(exchange(a, b), IBV_WC_SUCCESS);
  ASSERT_EQ(load_alternate(b, a, 2), 0);
  EXPECT_TRUE(a.quiet());
  EXPECT_EQ(migration_state(a), IBV_MIG_REARM);
  EXPECT_EQ(migration_state(b), IBV_MIG_REARM);
  EXPECT_EQ(set_migration_state(a, IBV_MIG_ARMED), EINVAL);
  EXPECT_EQ(set_migration_state(a, IBV_MIG_MIGRATED), EINVAL);
  ASSERT_EQ(exchange(b, a), IBV_WC_SUCCESS);
  EXPECT_EQ(migration_state(a), IBV_MIG_ARMED);
  EXPECT_EQ(migration_state(b), IBV_MIG_ARMED);
}

TEST(Migration, LeavesADeadPortAfterItsRetries) {
  if (rerun_under("--fault port-down:host=0,port=1,after=1",
                  {{"port-down", 1}, {"path_migrations", 2}, {"timeouts", 3}})) {
    return;
  }
  const Pair pair({}, kImpatient);
  arm(pair, 2);
  EXPECT_EQ(exchange(pair.a, pair.b), IBV_WC_SUCCESS);
  expect_migrated(pair, 2);
  EXPECT_EQ(exchange(pair.b, pair.a), IBV_WC_SUCCESS);
}

TEST(Migration, SavesBothEndsWhenBothAreTimingOut) {
  if (rerun_under("--fault path-down:after=1", {{"path_migrations", 2}})) return;
  const Pair pair({}, kImpatient);
  arm(pair, 2);
  pair.a.post(pair.a.rdma(IBV_WR_RDMA_WRITE, 8, pair.b));
  pair.b.post(pair.b.rdma(IBV_WR_RDMA_WRITE, 8, pair.a));
  EXPECT_EQ(pair.a.wait().status, IBV_WC_SUCCESS);
  EXPECT_EQ(pair.b.wait().status, IBV_WC_SUCCESS);
}

TEST(Migration, SurvivesPathAfterPathWhenReloaded) {
  if (rerun_under("--ports 1 --fault path-down:after=1,every=2ops", {{"path-down", 20}})) return;
  const Pair pair({}, kImpatient);
  for (int round = 1; round <= 20; ++round) {
    arm(pair, 1, round % 2);
    ASSERT_EQ(exchange(pair.b, pair.a), IBV_WC_SUCCESS);
    expect_migrated(pair, 1, round % 2);
  }
}

TEST(Migration, CanBeForcedWhicheverEndSendsNext) {
  if (rerun_under("", {{"path_migrations", 4}, {"timeouts", 0}})) return;
  const Pair pair;
  for (const int port : {2, 1}) {
    arm(pair, port);
    ASSERT_EQ(set_migration_state(port == 2 ? pair.a : pair.b, IBV_MIG_MIGRATED), 0);
    ASSERT_EQ(exchange(pair.a, pair.b), IBV_WC_SUCCESS);
    expect_migrated(pair, port);
  }
}

TEST(Migration, NeedsToBeArmed) {
  if (rerun_under("--fault path-down:after=0", {{"path-down", 1}, {"path_migrations", 0}})) return;
  const auto [a, b] = Pair({}, kImpatient);
  ASSERT_EQ(load_alternate(a, b, 2), 0);
  ASSERT_EQ(load_alternate(b, a, 2), 0);
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(a.port_attr().state, IBV_PORT_ACTIVE);
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST(Migration, NeedsAWorkingAlternate) {
  if (rerun_under("--set 1.0.2:state=down --fault path-down:after=1", {{"timeouts", 6}})) return;
  const Pair pair({}, kImpatient);
  arm(pair, 2);
  EXPECT_EQ(exchange(pair.a, pair.b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_FALSE(pair.a.event(IBV_EVENT_PATH_MIG, 0ms));
}

TEST(Migration, IsRefusedByAResponderThatLoadedAnotherPath) {
  if (rerun_under("--fault path-down:after=1", {{"path_migrations", 0}})) return;
  const auto [a, b] = Pair({}, kImpatient);
  ASSERT_EQ(load_alternate(a, b, 2, 0), 0);
  ASSERT_EQ(load_alternate(b, a, 2, 1), 0);
  ASSERT_EQ(exchange(a, b), IBV_WC_SUCCESS);
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(b.event(IBV_EVENT_PATH_MIG_ERR, 0ms));
  EXPECT_FALSE(a.event(IBV_EVENT_PATH_MIG_ERR, 0ms));
}

TEST(Migration, CarriesOnInTheMiddleOfATransfer) {
  if (rerun_under("--fault delay --fault path-down:after=5", {{"path_migrations", 2}})) return;
  Pair pair({}, kImpatient);
  arm(pair, 2);
  for (int i = 0; i < 8; ++i) {
    pair.b.receive(8000, i, i * 8000);
    pair.a.post(pair.a.send(8000));
    usleep(50);
  }
  for (std::uint64_t i = 0; i < 8; ++i) {
    EXPECT_EQ(pair.b.wait().wr_id, i);
    EXPECT_TRUE(pair.b.holds(1, 8000, i * 8000));
  }
  expect_migrated(pair, 2);
}

TEST(Setup, AttributesApplyWhereTheyAreScoped) {
  if (rerun_under("--hcas 2 --ports 3 --lmc 2 --set active_mtu=2048 --set 1:active_mtu=1024 "
                  "--set 1:hcas=1 --set *.1:name=mlx5_10 --set 0.0.3:link_layer=roce "
                  "--set 0.0.2:state=init --set 0.1:active_speed=hdr --set 1:auto_path_mig=0")) {
    return;
  }
  const Node first(0);
  const Node second(0, {.hca = 1});
  const Node other(1);
  EXPECT_STREQ(second.context->device->name, "mlx5_10");
  EXPECT_EQ(open_device(1, 1), nullptr);
  EXPECT_EQ(first.limits().phys_port_cnt, 3);
  EXPECT_EQ(first.port_attr().active_mtu, IBV_MTU_2048);
  EXPECT_EQ(other.port_attr().active_mtu, IBV_MTU_1024);
  EXPECT_EQ(first.port_attr().lmc, 2);
  EXPECT_EQ(first.port_attr(2).lid, first.port_attr(1).lid + 4);
  EXPECT_EQ(first.port_attr(2).state, IBV_PORT_INIT);
  EXPECT_EQ(first.port_attr(3).link_layer, IBV_LINK_LAYER_ETHERNET);
  EXPECT_EQ(first.port_attr(3).lid, 0);
  EXPECT_EQ(second.port_attr().active_speed, 64);
  EXPECT_EQ(connect_and_exchange(second, other, {}), IBV_WC_SUCCESS);
  EXPECT_EQ(load_alternate(other, second, 2), EINVAL);
}

TEST(Setup, ResourcesRunOutAndComeBack) {
  if (rerun_under("--set max_qp=2 --set max_mr=2 --set max_inline_data=64")) return;
  Node a(0);
  auto b = std::make_unique<Node>(0);
  ibv_qp_init_attr request = a.qp_request();
  EXPECT_EQ(ibv_create_qp(a.pd.get(), &request), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  EXPECT_EQ(ibv_reg_mr(a.pd.get(), a.memory.data(), 8, 0), nullptr);
  b.reset();
  EXPECT_NE(Handle<ibv_qp>(ibv_create_qp(a.pd.get(), &request)), nullptr);
  EXPECT_NE(Handle<ibv_mr>(ibv_reg_mr(a.pd.get(), a.memory.data(), 8, 0)), nullptr);
  ++request.cap.max_inline_data;
  EXPECT_EQ(ibv_create_qp(a.pd.get(), &request), nullptr);
}

TEST(Setup, MemlockLimitsWhatIsRegistered) {
  if (rerun_under("--set memlock=1M")) return;
  Node a(0, {.bytes = 600 << 10});
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  EXPECT_LE(limit.rlim_cur, 1U << 20);
  EXPECT_EQ(ibv_reg_mr(a.pd.get(), a.memory.data(), a.memory.size(), 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  a.mr.reset();
  EXPECT_NE(Handle<ibv_mr>(ibv_reg_mr(a.pd.get(), a.memory.data(), a.memory.size(), 0)), nullptr);
}

TEST(Setup, MemlockCanFollowTheKernelsLimit) {
  if (rerun_under("--set memlock=rlimit")) return;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  limit.rlim_cur = 32 << 10;
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  EXPECT_NO_THROW(Node(0, {.bytes = 4 << 10}));
  EXPECT_THROW(Node(0, {.bytes = 64 << 10}), std::runtime_error);
}

TEST(Setup, MessagesHaveALongestSize) {
  if (rerun_under("--set max_msg_sz=4K", {{"rdma_read", 2}, {"bytes_received", 4096}})) return;
  const auto [a, b] = Pair();
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_READ, 4096, b)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_READ, 4097, b)), IBV_WC_LOC_LEN_ERR);
}

TEST(Setup, PacketsAboveALinksMtuAreLost) {
  if (rerun_under("--set 1:active_mtu=1024")) return;
  const auto [a, b] = Pair({}, {.mtu = IBV_MTU_4096, .timeout = 10, .retries = 2});
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_WRITE, 1024, b)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_WRITE, 1025, b)), IBV_WC_RETRY_EXC_ERR);
}

TEST(Setup, TwoLimitedMembersOfAPartitionCannotTalk) {
  if (rerun_under("--set pkeys=0x7fff,0x8001")) return;
  Tuning tuning = kImpatient;
  EXPECT_EQ(connect_and_exchange(Node(0), Node(1), tuning), IBV_WC_RETRY_EXC_ERR);
  tuning.pkey_index = 1;
  EXPECT_EQ(connect_and_exchange(Node(0), Node(1), tuning), IBV_WC_SUCCESS);
}

TEST(Setup, OnlyRoutedRoceV2CrossesSubnets) {
  if (rerun_under("--link roce --set 1:subnet=1 --set 2:subnet=none "
                  "--set 1:gids=v1-link,empty,v2-link,v1-ipv4,empty,v2-ipv4")) {
    return;
  }
  const Node a(0);
  const Node b(1);
  EXPECT_EQ(a.gid_index(), 3);
  EXPECT_EQ(b.gid_index(), 5);
  EXPECT_EQ(connect_and_exchange(a, b, {}), IBV_WC_SUCCESS);
  ibv_ah_attr over_v1 = a.path_to(b.address());
  over_v1.grh.sgid_index = 2;
  EXPECT_EQ(ibv_create_ah(a.pd.get(), &over_v1), nullptr);
  ibv_ah_attr to_nobody = a.path_to(Node(2).address());
  EXPECT_EQ(ibv_create_ah(a.pd.get(), &to_nobody), nullptr);
}

TEST(Setup, AStrangerWithTheRightPsnIsAcceptedButNotAnswered) {
  if (rerun_under("")) return;
  auto [a, b] = Pair({}, kImpatient);
  const Handle<ibv_qp> old = std::move(a.qp);
  a.renew_qp();
  a.connect(b.address(), kImpatient);
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(b.wait().status, IBV_WC_SUCCESS);
}

TEST(Setup, ADrainedQueueHoldsItsRequests) {
  if (rerun_under("")) return;
  const auto [a, b] = Pair();
  ibv_qp_attr attr{.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
  ASSERT_EQ(ibv_modify_qp(a.qp.get(), &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
  EXPECT_TRUE(a.event(IBV_EVENT_SQ_DRAINED));
  a.post(a.rdma(IBV_WR_RDMA_WRITE, 8, b));
  EXPECT_TRUE(a.quiet());
  attr.qp_state = IBV_QPS_RTS;
  ASSERT_EQ(ibv_modify_qp(a.qp.get(), &attr, IBV_QP_STATE), 0);
  EXPECT_EQ(a.wait().status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace verbs_test
