// What a correct program sees of reliable connections and datagrams.
#include <gtest/gtest.h>

#include <cstring>

#include "verbs/node.h"

namespace verbs_test {
namespace {

constexpr std::uint32_t kSizes[] = {0, 1, 80, 81, 1024, 1025, 8448, 8449, 60000};
constexpr Shape kDatagrams{.type = IBV_QPT_UD};

std::uint64_t first_word(const Node& node) {
  std::uint64_t word = 0;
  std::memcpy(&word, node.memory.data(), sizeof word);
  return word;
}

TEST(Send, DeliversEverySizeAndNoMore) {
  const auto [a, b] = Pair();
  for (const std::uint32_t size : kSizes) {
    b.receive(b.memory.size(), size);
    ASSERT_EQ(a.run(a.send(size)), IBV_WC_SUCCESS);
    const ibv_wc wc = b.wait();
    ASSERT_EQ(wc.status, IBV_WC_SUCCESS);
    EXPECT_EQ(wc.opcode, IBV_WC_RECV);
    EXPECT_EQ(wc.wr_id, size);
    EXPECT_EQ(wc.byte_len, size);
    EXPECT_EQ(wc.qp_num, b.qp->qp_num);
    EXPECT_TRUE(b.holds(1, size));
    EXPECT_EQ(b.memory[size], 0);
  }
}

TEST(Send, GathersAndScatters) {
  const auto [a, b] = Pair();
  std::array from{a.sge(0, 10), a.sge(10, 2000), a.sge(2010, 90)};
  std::array to{b.sge(5000, 100), b.sge(5100, 1), b.sge(5101, 4000)};
  ibv_recv_wr receive{0, nullptr, to.data(), to.size()};
  ibv_recv_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_recv(b.qp.get(), &receive, &bad), 0);
  Request request = a.send(1);
  request.wr.sg_list = from.data();
  request.wr.num_sge = from.size();
  ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().byte_len, 2100U);
  EXPECT_TRUE(b.holds(1, 2100, 5000));
}

TEST(Send, InlineDataIsTakenAtOnceAndNeedsNoKey) {
  auto [a, b] = Pair();
  Request request = a.send(64);
  request.sge.lkey = 0;
  request.wr.send_flags |= IBV_SEND_INLINE;
  a.post(request);
  a.fill(2);
  b.receive(64);
  EXPECT_EQ(b.wait().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b.holds(1, 64));
}

TEST(Send, WaitsForAReceiveAndKeepsItsOrder) {
  const auto [a, b] = Pair();
  for (std::uint32_t size = 1; size <= 8; ++size) a.post(a.send(size, size));
  EXPECT_TRUE(a.quiet());
  for (std::uint32_t size = 1; size <= 8; ++size) {
    b.receive(8);
    EXPECT_EQ(b.wait().byte_len, size);
    EXPECT_EQ(a.wait().wr_id, size);
  }
}

TEST(Send, CompletesOnlyWhenSignaled) {
  const auto [a, b] = Pair();
  b.receive(8);
  b.receive(8);
  Request silent = a.send(8, 1);
  silent.wr.send_flags = 0;
  a.post(silent);
  a.post(a.send(8, 2));
  const ibv_wc wc = a.wait();
  EXPECT_EQ(wc.wr_id, 2U);
  EXPECT_EQ(wc.opcode, IBV_WC_SEND);
  EXPECT_TRUE(a.quiet());
}

TEST(Send, DataThatArrivedOutlivesItsRegistration) {
  auto [a, b] = Pair();
  b.receive(1000);
  ASSERT_EQ(a.run(a.send(1000)), IBV_WC_SUCCESS);
  b.mr.reset();
  EXPECT_TRUE(b.holds(1, 1000));
  b.fill(2);
  EXPECT_EQ(b.wait().status, IBV_WC_SUCCESS);
  EXPECT_TRUE(b.holds(2, 1000));
}

TEST(Send, SequenceNumbersWrap) {
  const auto [a, b] = Pair({}, {.psn = 0xfffffe});
  for (int i = 0; i < 2; ++i) {
    b.receive(3000);
    EXPECT_EQ(a.run(a.send(3000)), IBV_WC_SUCCESS);
  }
  EXPECT_EQ(a.query(IBV_QP_SQ_PSN).sq_psn, 4U);
}

TEST(Send, ManyUnpolledMessagesStayIntact) {
  constexpr std::uint32_t kCount = 100;
  constexpr std::uint32_t kSize = 8000;
  const auto [a, b] = Pair({.depth = kCount, .cq_depth = kCount, .bytes = kCount * kSize});
  for (std::uint32_t i = 0; i < kCount; ++i) {
    b.receive(kSize, i, i * kSize);
    ASSERT_EQ(a.run(a.send(kSize)), IBV_WC_SUCCESS);
  }
  ASSERT_EQ(ibv_resize_cq(b.cq.get(), 4 * kCount), 0);
  for (std::uint32_t i = 0; i < kCount; ++i) {
    ASSERT_EQ(b.wait().wr_id, i);
    ASSERT_TRUE(b.holds(1, kSize, i * kSize));
  }
}

TEST(Rdma, WritesAndReadsEverySize) {
  for (const std::uint32_t size : kSizes) {
    auto [a, b] = Pair();
    ASSERT_EQ(a.run(a.rdma(IBV_WR_RDMA_WRITE, size, b)), IBV_WC_SUCCESS);
    EXPECT_TRUE(b.holds(1, size));
    EXPECT_EQ(b.memory[size], 0);
    b.fill(2);
    a.post(a.rdma(IBV_WR_RDMA_READ, size, b));
    EXPECT_EQ(a.wait().opcode, IBV_WC_RDMA_READ);
    EXPECT_TRUE(a.holds(2, size));
    EXPECT_FALSE(a.holds(2, size + 1));
    EXPECT_FALSE(b.poll(0ms));
  }
}

TEST(Rdma, EmptyReadNeedsNoKey) {
  const auto [a, b] = Pair();
  Request request = a.rdma(IBV_WR_RDMA_READ, 0, b);
  request.wr.wr.rdma = {};
  EXPECT_EQ(a.run(request), IBV_WC_SUCCESS);
}

TEST(Rdma, ImmediateDataTakesAReceive) {
  const auto [a, b] = Pair();
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_SEND_WITH_IMM}) {
    b.receive(3000);
    Request request = a.rdma(opcode, 3000, b);
    request.wr.imm_data = 0x01020304;
    ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
    const ibv_wc wc = b.wait();
    EXPECT_EQ(wc.opcode, opcode == IBV_WR_SEND_WITH_IMM ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    EXPECT_NE(wc.wc_flags & IBV_WC_WITH_IMM, 0U);
    EXPECT_EQ(wc.imm_data, 0x01020304U);
    EXPECT_EQ(wc.byte_len, 3000U);
    EXPECT_TRUE(b.holds(1, 3000));
  }
}

TEST(Rdma, AtomicsReturnTheOldValue) {
  const auto [a, b] = Pair();
  Request add = a.rdma(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, b);
  add.wr.wr.atomic.compare_add = 5;
  ASSERT_EQ(a.run(add), IBV_WC_SUCCESS);
  EXPECT_EQ(first_word(a), 0U);
  Request swap = a.rdma(IBV_WR_ATOMIC_CMP_AND_SWP, 8, b);
  swap.wr.wr.atomic.swap = 9;
  for (const std::uint64_t guess : {4, 5}) {
    swap.wr.wr.atomic.compare_add = guess;
    ASSERT_EQ(a.run(swap), IBV_WC_SUCCESS);
    EXPECT_EQ(first_word(a), 5U);
    EXPECT_EQ(first_word(b), guess == 5 ? 9U : 5U);
  }
}

TEST(Datagram, ArrivesBehindItsHeaderAndCanBeAnswered) {
  for (const bool global : {false, true}) {
    auto [a, b] = Pair(kDatagrams);
    ibv_ah_attr path = a.path_to(b.address());
    path.is_global |= static_cast<std::uint8_t>(global);
    const Handle<ibv_ah> there(ibv_create_ah(a.pd.get(), &path));
    b.receive(1000);
    ASSERT_EQ(a.run(a.datagram(100, there.get(), b)), IBV_WC_SUCCESS);
    ibv_wc wc = b.wait();
    EXPECT_EQ(wc.byte_len, kGrhBytes + 100);
    EXPECT_EQ(wc.src_qp, a.qp->qp_num);
    EXPECT_EQ((wc.wc_flags & IBV_WC_GRH) != 0, path.is_global != 0);
    EXPECT_TRUE(b.holds(1, 100, kGrhBytes));

    auto* header = reinterpret_cast<ibv_grh*>(b.memory.data());
    const Handle<ibv_ah> back(ibv_create_ah_from_wc(b.pd.get(), &wc, header, 1));
    ASSERT_NE(back, nullptr);
    a.receive(1000);
    ASSERT_EQ(b.run(b.datagram(7, back.get(), a)), IBV_WC_SUCCESS);
    EXPECT_EQ(a.wait().byte_len, kGrhBytes + 7);
  }
}

TEST(Datagram, IsLostWithoutAReceiveOrTheRightKey) {
  const auto [a, b] = Pair(kDatagrams);
  const Handle<ibv_ah> ah = a.handle_for(b.address());
  ASSERT_EQ(a.run(a.datagram(1, ah.get(), b)), IBV_WC_SUCCESS);
  EXPECT_TRUE(b.quiet());
  b.receive(1000);
  Request stranger = a.datagram(2, ah.get(), b);
  ++stranger.wr.wr.ud.remote_qkey;
  ASSERT_EQ(a.run(stranger), IBV_WC_SUCCESS);
  ASSERT_EQ(a.run(a.datagram(3, ah.get(), b)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().byte_len, kGrhBytes + 3);
}

TEST(Datagram, IsLostOnceItsReceiverHasAnotherKey) {
  const auto [a, b] = Pair(kDatagrams);
  const Handle<ibv_ah> ah = a.handle_for(b.address());
  b.receive(1000);
  b.receive(1000);
  Request request = a.datagram(1, ah.get(), b);
  ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().byte_len, kGrhBytes + 1);
  ibv_qp_attr attr{.qkey = request.wr.wr.ud.remote_qkey + 1};
  ASSERT_EQ(ibv_modify_qp(b.qp.get(), &attr, IBV_QP_QKEY), 0);
  ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
  EXPECT_TRUE(b.quiet());
  request.wr.wr.ud.remote_qkey = attr.qkey;
  ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().byte_len, kGrhBytes + 1);
}

TEST(Datagram, NeedsRoomForTheHeader) {
  const auto [a, b] = Pair(kDatagrams);
  const Handle<ibv_ah> ah = a.handle_for(b.address());
  b.receive(100);
  ASSERT_EQ(a.run(a.datagram(100, ah.get(), b)), IBV_WC_SUCCESS);
  if (b.on_soft_roce() && !b.on_soft_roce_6_1()) {
    EXPECT_TRUE(b.quiet());
  } else {
    EXPECT_TRUE(b.is_error(b.wait().status, IBV_WC_LOC_LEN_ERR));
  }
}

TEST(Datagram, MustFitTheMtu) {
  const auto [a, b] = Pair(kDatagrams);
  const Handle<ibv_ah> ah = a.handle_for(b.address());
  const std::uint32_t mtu = 128U << a.port_attr().active_mtu;
  b.receive(2 * mtu);
  b.receive(2 * mtu);
  ASSERT_EQ(a.run(a.datagram(mtu, ah.get(), b)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().byte_len, kGrhBytes + mtu);
  EXPECT_EQ(a.run(a.datagram(mtu + 1, ah.get(), b)),
            a.on_soft_roce() ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(a.state(), a.on_soft_roce() ? IBV_QPS_RTS : IBV_QPS_SQE);
  EXPECT_TRUE(b.quiet());
}

}  // namespace
}  // namespace verbs_test
