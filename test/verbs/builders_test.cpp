// ibv_create_qp_ex and the ibv_wr_* calls.
#include <endian.h>
#include <gtest/gtest.h>

#include <array>

#include "verbs/node.h"

namespace verbs_test {
namespace {

constexpr std::uint64_t kSends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
constexpr std::uint64_t kRdma =
    IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
constexpr Shape kExtended{.send_ops = kSends | kRdma};

// Starts a batch whose requests are signaled and have this id.
ibv_qp_ex* start(const Node& node, std::uint64_t id = 0) {
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(node.qp.get());
  ibv_wr_start(qp);
  qp->wr_id = id;
  qp->wr_flags = IBV_SEND_SIGNALED;
  return qp;
}

void set_data(ibv_qp_ex* qp, const ibv_sge& sge) {
  ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
}

ibv_wc succeeded(const Node& node, ibv_wc_opcode opcode) {
  const ibv_wc wc = node.wait();
  EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
  EXPECT_EQ(wc.opcode, opcode);
  return wc;
}

TEST(Builders, ComeOnlyWithAPairThatNamesItsOperations) {
  EXPECT_EQ(ibv_qp_to_qp_ex(Node(0).qp.get()), nullptr);
  const Node node(0, kExtended);
  EXPECT_EQ(&ibv_qp_to_qp_ex(node.qp.get())->qp_base, node.qp.get());
  EXPECT_THROW(Node(0, {.send_ops = kSends | IBV_QP_EX_WITH_TSO}), std::runtime_error);
  EXPECT_THROW(Node(0, {.type = IBV_QPT_UD, .send_ops = kSends | kRdma}), std::runtime_error);
}

TEST(Builders, ABatchRunsInOrderAndOnlyOnceItIsComplete) {
  const auto [a, b] = Pair(kExtended);
  b.receive(3000, 1);
  b.receive(100, 2, 4000);
  ibv_qp_ex* qp = start(a, 7);
  qp->wr_flags = 0;
  ibv_wr_send(qp);
  const std::uint32_t cut = a.on_soft_roce() ? 1500 : 1000;
  const std::array halves{a.sge(0, cut), a.sge(cut, 3000 - cut)};
  ibv_wr_set_sge_list(qp, halves.size(), halves.data());
  qp->wr_id = 8;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_send_imm(qp, htobe32(0xfeed));
  set_data(qp, a.sge(0, 100));
  EXPECT_TRUE(b.quiet());
  ASSERT_EQ(ibv_wr_complete(qp), 0);

  EXPECT_EQ(succeeded(a, IBV_WC_SEND).wr_id, 8);
  const ibv_wc plain = succeeded(b, IBV_WC_RECV);
  EXPECT_EQ(plain.byte_len, 3000);
  EXPECT_EQ(plain.wc_flags & IBV_WC_WITH_IMM, 0);
  const ibv_wc marked = succeeded(b, IBV_WC_RECV);
  EXPECT_NE(marked.wc_flags & IBV_WC_WITH_IMM, 0);
  EXPECT_EQ(be32toh(marked.imm_data), 0xfeed);
  EXPECT_TRUE(b.holds(1, 3000) && b.holds(1, 100, 4000));
}

TEST(Builders, InlineDataIsCopiedByItsSetter) {
  const auto [a, b] = Pair(kExtended);
  std::vector<std::uint8_t> unregistered(a.memory.begin(), a.memory.begin() + 64);
  b.receive(64);
  ibv_qp_ex* qp = start(a);
  if (a.on_soft_roce()) qp->wr_flags |= IBV_SEND_INLINE;
  ibv_wr_send(qp);
  ibv_wr_set_inline_data(qp, unregistered.data(), unregistered.size());
  unregistered.assign(64, 0);
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  EXPECT_EQ(succeeded(b, IBV_WC_RECV).byte_len, 64);
  EXPECT_TRUE(b.holds(1, 64));
}

TEST(Builders, WriteAndRead) {
  const auto [a, b] = Pair(kExtended);
  b.receive(0);
  ibv_qp_ex* qp = start(a);
  ibv_wr_rdma_write(qp, b.mr->rkey, b.sge(0, 0).addr);
  set_data(qp, a.sge(0, 5000));
  ibv_wr_rdma_write_imm(qp, b.mr->rkey, b.sge(8000, 0).addr, htobe32(5));
  set_data(qp, a.sge(0, 20));
  ibv_wr_rdma_read(qp, b.mr->rkey, b.sge(0, 0).addr);
  set_data(qp, a.sge(20001, 5000));
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  for (const auto opcode : {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ}) {
    succeeded(a, opcode);
  }
  EXPECT_EQ(be32toh(succeeded(b, IBV_WC_RECV_RDMA_WITH_IMM).imm_data), 5);
  EXPECT_TRUE(b.holds(1, 5000) && b.holds(1, 20, 8000) && a.holds(1, 5000, 20001));
}

TEST(Builders, Atomics) {
  const auto [a, b] =
      Pair({.send_ops = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP});
  ibv_qp_ex* qp = start(a);
  ibv_wr_atomic_fetch_add(qp, b.mr->rkey, b.sge(0, 0).addr, 40);
  set_data(qp, a.sge(0, 8));
  ibv_wr_atomic_cmp_swp(qp, b.mr->rkey, b.sge(0, 0).addr, 40, 99);
  set_data(qp, a.sge(0, 8));
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  succeeded(a, IBV_WC_FETCH_ADD);
  succeeded(a, IBV_WC_COMP_SWAP);
  EXPECT_EQ(a.memory[0], 40);
  EXPECT_EQ(b.memory[0], 99);
}

TEST(Builders, Datagrams) {
  const auto [a, b] = Pair({.type = IBV_QPT_UD, .send_ops = kSends});
  const Handle<ibv_ah> ah = a.handle_for(b.address());
  b.receive(kGrhBytes + 200);
  ibv_qp_ex* qp = start(a);
  ibv_wr_send_imm(qp, htobe32(3));
  ibv_wr_set_ud_addr(qp, ah.get(), b.qp->qp_num, kQkey);
  set_data(qp, a.sge(0, 200));
  ASSERT_EQ(ibv_wr_complete(qp), 0);
  succeeded(a, IBV_WC_SEND);
  const ibv_wc wc = succeeded(b, IBV_WC_RECV);
  EXPECT_EQ(wc.src_qp, a.qp->qp_num);
  EXPECT_EQ(be32toh(wc.imm_data), 3);
  EXPECT_TRUE(b.holds(1, 200, kGrhBytes));
}

TEST(Builders, AnAbortedOrFaultyBatchPostsNothingAndPostSendStillWorks) {
  auto [a, b] = Pair(kExtended);
  b.receive(100);
  ibv_qp_ex* qp = start(a);
  ibv_wr_send(qp);
  set_data(qp, a.sge(0, 1));
  ibv_wr_abort(qp);

  start(a);
  ibv_wr_send(qp);
  set_data(qp, a.sge(0, 2));
  ibv_wr_send(qp);
  ibv_wr_set_inline_data(qp, a.memory.data(), 4000);
  EXPECT_NE(ibv_wr_complete(qp), 0);

  EXPECT_EQ(a.run(a.send(3)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().byte_len, 3);
  EXPECT_TRUE(a.quiet());
}

TEST(Builders, ABatchBeyondTheQueuesDepthIsRefused) {
  const auto [a, b] = Pair(kExtended);
  ibv_qp_ex* qp = start(a);
  // A provider may round the depth up to a power of two.
  for (std::uint32_t i = 0; i < 4 * a.shape.depth; ++i) {
    ibv_wr_rdma_write(qp, b.mr->rkey, b.sge(0, 0).addr);
    set_data(qp, a.sge(0, 8));
  }
  EXPECT_NE(ibv_wr_complete(qp), 0);
  EXPECT_TRUE(a.quiet());
  EXPECT_EQ(b.memory[0], 0);
}

TEST(RelaxedOrdering, IsAcceptedAndTheRegionWorks) {
  auto [a, b] = Pair();
  b.mr.reset(ibv_reg_mr_iova2(b.pd.get(), b.memory.data(), b.memory.size(), b.sge(0, 0).addr,
                              kAllAccess | IBV_ACCESS_RELAXED_ORDERING));
  ASSERT_NE(b.mr, nullptr);
  EXPECT_EQ(a.run(a.rdma(IBV_WR_RDMA_WRITE, 9000, b)), IBV_WC_SUCCESS);
  EXPECT_TRUE(b.holds(1, 9000));
}

}  // namespace
}  // namespace verbs_test
