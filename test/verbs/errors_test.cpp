// A wrong program is caught, and a broken connection ends as the verbs say.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include "verbs/node.h"

namespace verbs_test {
namespace {

Request unsignaled(Request request) {
  request.wr.send_flags = 0;
  return request;
}

Handle<ibv_mr> register_again(Node& node, ibv_pd* pd, int access) {
  return Handle<ibv_mr>(ibv_reg_mr(pd, node.memory.data(), node.memory.size(), access));
}

void expect_access_error(const Pair& pair, const Request& request) {
  EXPECT_EQ(pair.a.run(request), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(pair.a.state(), IBV_QPS_ERR);
  EXPECT_EQ(pair.b.memory.front(), 0);
  EXPECT_EQ(pair.b.memory.back(), 0);
}

TEST(LocalKey, MustBeCurrent) {
  auto [a, b] = Pair();
  b.receive(8);
  Request request = a.send(8);
  request.sge.lkey = register_again(a, a.pd.get(), 0)->lkey;
  EXPECT_TRUE(a.is_error(a.run(request), IBV_WC_LOC_PROT_ERR));
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
  EXPECT_TRUE(b.quiet());
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST(LocalKey, MustCoverTheBuffer) {
  const auto [a, b] = Pair();
  b.receive(8);
  Request request = a.send(8);
  request.sge = a.sge(a.memory.size() - 7, 8);
  EXPECT_TRUE(a.is_error(a.run(request), IBV_WC_LOC_PROT_ERR));
}

TEST(LocalKey, MustAllowWritingForARead) {
  auto [a, b] = Pair();
  const Handle<ibv_mr> read_only = register_again(a, a.pd.get(), 0);
  Request request = a.rdma(IBV_WR_RDMA_READ, 8, b);
  request.sge.lkey = read_only->lkey;
  EXPECT_EQ(a.run(request), IBV_WC_LOC_PROT_ERR);
  EXPECT_TRUE(a.holds(1, 8));
}

TEST(LocalKey, MustAllowWritingForAReceive) {
  auto [a, b] = Pair();
  const Handle<ibv_mr> read_only = register_again(b, b.pd.get(), 0);
  ASSERT_EQ(b.try_receive({b.sge(0, 8).addr, 8, read_only->lkey}), 0);
  EXPECT_EQ(a.run(a.send(8)), IBV_WC_REM_OP_ERR);
  EXPECT_TRUE(b.is_error(b.wait().status, IBV_WC_LOC_PROT_ERR));
  EXPECT_EQ(b.memory[0], 0);
}

TEST(RemoteKey, MustBeCurrent) {
  Pair pair;
  Request request = pair.a.rdma(IBV_WR_RDMA_WRITE, 8, pair.b);
  pair.b.mr.reset();
  pair.b.mr = register_again(pair.b, pair.b.pd.get(), kAllAccess);
  expect_access_error(pair, request);
  EXPECT_EQ(pair.b.event(IBV_EVENT_QP_ACCESS_ERR, kQuiet).has_value(), !pair.b.on_soft_roce());
  EXPECT_EQ(pair.b.state(), IBV_QPS_ERR);
}

TEST(RemoteKey, MustCoverTheBuffer) {
  for (const bool before : {true, false}) {
    const Pair pair;
    Request request = pair.a.rdma(IBV_WR_RDMA_WRITE, 8, pair.b);
    request.wr.wr.rdma.remote_addr += before ? -1 : pair.b.memory.size() - 7;
    expect_access_error(pair, request);
  }
}

TEST(RemoteKey, MustGiveTheRight) {
  for (const auto& [opcode, right] : {std::pair{IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
                                      {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
                                      {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC}}) {
    Pair pair;
    pair.b.mr = register_again(pair.b, pair.b.pd.get(), kAllAccess & ~right);
    expect_access_error(pair, pair.a.rdma(opcode, 8, pair.b));
  }
}

TEST(RemoteKey, MustBelongToThePairsDomain) {
  Pair pair;
  const Handle<ibv_pd> other(ibv_alloc_pd(pair.b.context.get()));
  const Handle<ibv_mr> foreign = register_again(pair.b, other.get(), kAllAccess);
  Request request = pair.a.rdma(IBV_WR_RDMA_WRITE, 8, pair.b);
  request.wr.wr.rdma.rkey = foreign->rkey;
  expect_access_error(pair, request);
}

TEST(RemoteKey, IsNotTheLocalKey) {
  const auto [a, b] = Pair();
  Request request = a.rdma(IBV_WR_RDMA_WRITE, 8, b);
  request.wr.wr.rdma.rkey = b.mr->lkey;
  EXPECT_EQ(a.run(request), a.on_soft_roce() ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR);
}

TEST(Responder, MustHaveEnabledTheOperation) {
  const auto [a, b] = Pair({}, {.access = IBV_ACCESS_REMOTE_READ});
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_WRITE, 8, b)), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(b.memory[0], 0);
}

TEST(Responder, MustHaveRoomForReads) {
  const Node a(0);
  const Node b(1);
  a.connect(b.address());
  b.connect(a.address(), {.reads = 0});
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_READ, 8, b)), IBV_WC_REM_INV_REQ_ERR);
}

TEST(Responder, RefusesAMisalignedAtomic) {
  const auto [a, b] = Pair();
  Request request = a.rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, b);
  request.wr.wr.atomic.remote_addr += 4;
  if (a.on_soft_roce()) {
    EXPECT_EQ(a.try_post(request), EINVAL);
  } else {
    EXPECT_EQ(a.run(request), IBV_WC_REM_INV_REQ_ERR);
  }
}

TEST(Responder, RefusesAMessageLongerThanItsReceive) {
  const auto [a, b] = Pair();
  b.receive(8);
  EXPECT_TRUE(a.is_error(a.run(a.send(9)), IBV_WC_REM_INV_REQ_ERR));
  EXPECT_TRUE(b.is_error(b.wait().status, IBV_WC_LOC_LEN_ERR));
  EXPECT_EQ(b.memory[8], 0);
}

TEST(Responder, RefusesPacketsOfAnotherMtu) {
  const Node a(0);
  const Node b(1);
  a.connect(b.address(), {.mtu = IBV_MTU_2048});
  b.connect(a.address(), {.mtu = IBV_MTU_1024});
  b.receive(5000);
  b.receive(5000);
  EXPECT_EQ(a.run(a.send(1024)), IBV_WC_SUCCESS);
  EXPECT_EQ(a.run(a.send(5000)), a.on_soft_roce_6_1() ? IBV_WC_SUCCESS : IBV_WC_REM_INV_REQ_ERR);
}

TEST(Depth, SendSlotsComeFreeOnlyWhenACompletionIsPolled) {
  const auto [a, b] = Pair({.depth = 7});
  const Request write = a.rdma(IBV_WR_RDMA_WRITE, 8, b);
  const std::uint32_t depth = a.query(IBV_QP_CAP).cap.max_send_wr;
  for (std::uint32_t i = 1; i < depth; ++i) a.post(unsignaled(write));
  ASSERT_EQ(ibv_req_notify_cq(a.cq.get(), 0), 0);
  a.post(write);
  ASSERT_TRUE(readable(a.channel->fd, kPatience));
  EXPECT_EQ(a.try_post(unsignaled(write)), a.on_soft_roce() ? 0 : ENOMEM);
  ASSERT_EQ(a.wait().status, IBV_WC_SUCCESS);
  for (std::uint32_t i = 1; i < depth; ++i) EXPECT_EQ(a.try_post(unsignaled(write)), 0);
}

TEST(Depth, AChainStopsAtTheFirstReceiveThatDoesNotFit) {
  for (const std::uint32_t srq_depth : {0, 7}) {
    const auto [a, b] = Pair({.depth = 7, .srq_depth = srq_depth});
    ibv_sge buffer = b.sge(0, 8);
    std::array<ibv_recv_wr, 9> chain{};
    for (std::size_t i = 0; i < chain.size(); ++i) {
      chain[i] = {i, i + 1 < chain.size() ? &chain[i + 1] : nullptr, &buffer, 1};
    }
    ibv_recv_wr* bad = nullptr;
    EXPECT_EQ(srq_depth != 0 ? ibv_post_srq_recv(b.srq.get(), chain.data(), &bad)
                             : ibv_post_recv(b.qp.get(), chain.data(), &bad),
              ENOMEM);
    EXPECT_EQ(bad, &chain[7]);
    EXPECT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  }
}

TEST(Depth, InlineDataAndScatterListsHaveLimits) {
  const auto [a, b] = Pair();
  const ibv_qp_cap cap = a.query(IBV_QP_CAP).cap;
  Request request = a.send(cap.max_inline_data + 1);
  request.wr.send_flags |= IBV_SEND_INLINE;
  EXPECT_NE(a.try_post(request), 0);
  std::vector<ibv_sge> list(cap.max_send_sge + 1, a.sge(0, 1));
  request = a.send(1);
  request.wr.sg_list = list.data();
  request.wr.num_sge = static_cast<int>(list.size());
  EXPECT_NE(a.try_post(request), 0);
}

TEST(Depth, OverrunRuinsTheCq) {
  const auto [a, b] = Pair({.cq_depth = 3});
  for (int i = 0; i < a.cq->cqe; ++i) a.post(a.rdma(IBV_WR_RDMA_WRITE, 8, b));
  EXPECT_FALSE(a.event(IBV_EVENT_CQ_ERR, kQuiet));
  a.post(a.rdma(IBV_WR_RDMA_WRITE, 8, b));
  const auto event = a.event(IBV_EVENT_CQ_ERR);
  EXPECT_TRUE(event && event->element.cq == a.cq.get());
  EXPECT_EQ(a.event(IBV_EVENT_QP_FATAL, kQuiet).has_value(), !a.on_soft_roce());
}

TEST(Retry, RnrCountRunsOutAndThePeerLearnsNothing) {
  const auto [a, b] = Pair({}, {.rnr_retries = 3});
  EXPECT_EQ(a.run(a.send(8)), IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(a.state(), IBV_QPS_ERR);
  EXPECT_EQ(b.state(), IBV_QPS_RTS);
}

TEST(Retry, APeerThatIsGoneOrBrokenIsSilent) {
  for (const bool gone : {true, false}) {
    auto [a, b] = Pair({}, kImpatient);
    b.receive(8);
    gone ? b.qp.reset() : b.take_step(IBV_QPS_ERR);
    EXPECT_EQ(a.run(a.send(8)), IBV_WC_RETRY_EXC_ERR);
  }
}

TEST(Retry, ReachesAPeerThatGetsReadyLate) {
  const Node a(0);
  const Node b(1);
  a.connect(b.address(), {.timeout = 16});
  b.take_step(IBV_QPS_INIT);
  b.receive(8);
  a.post(a.send(8));
  EXPECT_TRUE(a.quiet());
  b.take_step(IBV_QPS_RTR, a.address());
  EXPECT_EQ(a.wait().status, IBV_WC_SUCCESS);
}

// A timeout of 0 is for ever, so only the responder's report of the gap can bring the first back.
TEST(Retry, ALaterRequestBringsBackALostOne) {
  const Node a(0);
  const Node b(1);
  a.connect(b.address(), {.timeout = 0});
  b.take_step(IBV_QPS_INIT);
  b.receive(8);
  b.receive(8);
  a.post(a.send(8, 1));
  EXPECT_TRUE(a.quiet());
  b.take_step(IBV_QPS_RTR, a.address());
  EXPECT_TRUE(a.quiet());
  a.post(a.send(8, 2));
  for (const std::uint64_t id : {1, 2}) {
    const ibv_wc completion = a.wait();
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
    EXPECT_EQ(completion.wr_id, id);
  }
}

TEST(Retry, ANewConnectionDoesNotAcceptAnOldOnesPacket) {
  const auto [a, b] = Pair({}, kImpatient);
  b.take_step(IBV_QPS_RESET);
  b.connect(a.address(), {.psn = 50});
  b.receive(8);
  EXPECT_EQ(a.run(a.send(8)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(b.quiet());
}

TEST(Teardown, SurvivesAnUnpolledReceiveIntoUnmappedPages) {
  auto [a, b] = Pair();
  void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Handle<ibv_mr> region(ibv_reg_mr(b.pd.get(), page, 4096, IBV_ACCESS_LOCAL_WRITE));
  ASSERT_NE(region, nullptr);
  ASSERT_EQ(b.try_receive({reinterpret_cast<std::uintptr_t>(page), 8, region->lkey}), 0);
  ASSERT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  ASSERT_EQ(munmap(page, 4096), 0);
  EXPECT_EQ(ibv_destroy_qp(b.qp.release()), 0);
}

TEST(Flush, CompletesEverythingInOrderEvenIfUnsignaled) {
  const auto [a, b] = Pair();
  for (std::uint64_t id = 1; id <= 3; ++id) {
    a.receive(8, 10 + id);
    a.post(unsignaled(a.send(8, id)));
  }
  a.take_step(IBV_QPS_ERR);
  std::vector<std::uint64_t> sends;
  std::vector<std::uint64_t> receives;
  for (int i = 0; i < 6; ++i) {
    const ibv_wc wc = a.wait();
    EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(wc.qp_num, a.qp->qp_num);
    (wc.wr_id < 10 ? sends : receives).push_back(wc.wr_id);
  }
  EXPECT_EQ(sends, (std::vector<std::uint64_t>{1, 2, 3}));
  EXPECT_EQ(receives, (std::vector<std::uint64_t>{11, 12, 13}));
}

TEST(Flush, TakesWhatIsPostedAfterTheError) {
  const auto [a, b] = Pair();
  // Soft-RoCE flushes in the background. That must be over before anything more is posted.
  a.receive(8);
  a.take_step(IBV_QPS_ERR);
  EXPECT_EQ(a.wait().status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(a.run(unsignaled(a.send(8))), IBV_WC_WR_FLUSH_ERR);
  EXPECT_TRUE(a.quiet());
  a.receive(8);
  if (a.on_soft_roce()) {
    EXPECT_TRUE(a.quiet());
  } else {
    EXPECT_EQ(a.wait().status, IBV_WC_WR_FLUSH_ERR);
  }
}

TEST(Flush, LeavesGarbageInTheUndefinedFields) {
  const auto [a, b] = Pair();
  a.receive(8);
  a.take_step(IBV_QPS_ERR);
  const ibv_wc wc = a.wait();
  EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_NE(wc.opcode, IBV_WC_RECV);
  EXPECT_EQ(wc.byte_len > 8, !a.on_soft_roce());
}

TEST(Flush, DestroyDiscardsOnlyThatPairsCompletions) {
  auto [a, b] = Pair();
  a.receive(8, 1);
  const Handle<ibv_qp> first = std::move(a.qp);
  a.renew_qp();
  a.take_step(IBV_QPS_INIT);
  a.receive(8, 2);
  ASSERT_EQ(b.run(b.send(8)), IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_req_notify_cq(a.cq.get(), 0), 0);
  a.take_step(IBV_QPS_ERR);
  ASSERT_TRUE(readable(a.channel->fd, kPatience));
  a.qp.reset();
  EXPECT_EQ(a.wait().wr_id, 1U);
  EXPECT_EQ(a.quiet(), !a.on_soft_roce());
}

}  // namespace
}  // namespace verbs_test
