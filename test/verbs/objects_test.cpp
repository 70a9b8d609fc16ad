// Creating, changing and destroying verbs objects, and their events.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "verbs/node.h"

namespace verbs_test {
namespace {

int modify(const Node& node, std::pair<ibv_qp_attr, int> step) {
  return ibv_modify_qp(node.qp.get(), &step.first, step.second);
}

// The errno of a registration, or 0.
int registration_error(const Node& node, void* address, std::size_t length, int access) {
  return Handle<ibv_mr>(ibv_reg_mr(node.pd.get(), address, length, access)) != nullptr ? 0 : errno;
}

// Whether `destroy` is still blocked after a while, and ends once `acknowledge` has run.
template <typename Destroyer, typename Acknowledger>
bool waits_for(Destroyer destroy, Acknowledger acknowledge) {
  std::atomic<bool> destroyed{false};
  std::thread destroyer([&] {
    destroy();
    destroyed = true;
  });
  std::this_thread::sleep_for(kQuiet);
  const bool waited = !destroyed;
  if (waited) acknowledge();
  destroyer.join();
  return waited;
}

void arm_limit(const Node& node, std::uint32_t limit) {
  ibv_srq_attr attr{.srq_limit = limit};
  ASSERT_EQ(ibv_modify_srq(node.srq.get(), &attr, IBV_SRQ_LIMIT), 0);
}

TEST(Device, RefusesPortsAndIndexesThatItLacks) {
  const Node node(0);
  ibv_port_attr port{};
  ibv_gid_entry entry{};
  __be16 pkey = 0;
  EXPECT_NE(ibv_query_port(node.context.get(), 0, &port), 0);
  EXPECT_NE(ibv_query_port(node.context.get(), node.limits().phys_port_cnt + 1, &port), 0);
  port = node.port_attr();
  EXPECT_EQ(ibv_query_gid_ex(node.context.get(), 1, port.gid_tbl_len, &entry, 0), EINVAL);
  EXPECT_EQ(ibv_query_gid_ex(node.context.get(), 1, port.gid_tbl_len - 1, &entry, 0), ENODATA);
  EXPECT_NE(ibv_query_pkey(node.context.get(), 1, port.pkey_tbl_len, &pkey), 0);
  EXPECT_EQ(ibv_query_pkey(node.context.get(), 1, 0, &pkey), 0);
  EXPECT_EQ(pkey, 0xffff);
}

TEST(Device, GidTableAgreesWithSingleQueries) {
  const Node node(0);
  std::array<ibv_gid_entry, 64> table{};
  const ssize_t count = ibv_query_gid_table(node.context.get(), table.data(), table.size(), 0);
  ASSERT_GT(count, 0);
  for (ssize_t i = 0; i < count; ++i) {
    ibv_gid gid{};
    ASSERT_EQ(ibv_query_gid(node.context.get(), table[i].port_num, table[i].gid_index, &gid), 0);
    EXPECT_EQ(gid.global.interface_id, table[i].gid.global.interface_id);
  }
}

TEST(Device, RefusesQueuesBeyondItsLimits) {
  const Node node(0);
  const ibv_device_attr limits = node.limits();
  EXPECT_EQ(ibv_create_cq(node.context.get(), limits.max_cqe + 1, nullptr, nullptr, 0), nullptr);
  ibv_srq_init_attr srq;
  std::memset(&srq, 0, sizeof srq);  // libibverbs reads the padding
  srq.attr = {static_cast<std::uint32_t>(limits.max_srq_wr) + 1, 1, 0};
  EXPECT_EQ(ibv_create_srq(node.pd.get(), &srq), nullptr);
  for (const auto field : {&ibv_qp_cap::max_send_wr, &ibv_qp_cap::max_recv_wr,
                           &ibv_qp_cap::max_send_sge, &ibv_qp_cap::max_inline_data}) {
    ibv_qp_init_attr request = node.qp_request();
    request.cap.*field = 1U << 24;
    EXPECT_EQ(ibv_create_qp(node.pd.get(), &request), nullptr);
  }
}

TEST(Device, KeepsWhatIsInUse) {
  const Node node(0, {.srq_depth = 4});
  EXPECT_EQ(ibv_dealloc_pd(node.pd.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(node.cq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(node.srq.get()), EBUSY);
  EXPECT_EQ(ibv_destroy_comp_channel(node.channel.get()), EBUSY);
}

TEST(Registration, RemoteWriteNeedsLocalWrite) {
  Node node(0);
  EXPECT_EQ(registration_error(node, node.memory.data(), 64, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(registration_error(node, node.memory.data(), 64, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
  EXPECT_EQ(registration_error(node, node.memory.data(), 64, IBV_ACCESS_REMOTE_READ), 0);
}

TEST(Registration, NeedsPagesThatAllowTheAccess) {
  const Node node(0);
  const std::size_t page = getpagesize();
  auto* pages =
      static_cast<char*>(mmap(nullptr, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(registration_error(node, pages, page, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(registration_error(node, pages, 3 * page, IBV_ACCESS_REMOTE_READ), 0);
  munmap(pages + page, page);
  EXPECT_EQ(registration_error(node, pages, 3 * page, IBV_ACCESS_REMOTE_READ), EFAULT);
  munmap(pages, 3 * page);
}

TEST(Transition, CannotSkipOrGoBack) {
  const Node a(0);
  const Node b(1);
  EXPECT_EQ(modify(a, a.step(IBV_QPS_RTR, b.address())), EINVAL);
  EXPECT_EQ(modify(a, a.step(IBV_QPS_ERR)), EINVAL);
  a.take_step(IBV_QPS_INIT);
  EXPECT_EQ(modify(a, a.step(IBV_QPS_RTS)), EINVAL);
  a.take_step(IBV_QPS_RTR, b.address());
  EXPECT_EQ(modify(a, a.step(IBV_QPS_INIT)), EINVAL);
  a.take_step(IBV_QPS_ERR);
  EXPECT_EQ(modify(a, a.step(IBV_QPS_RTS)), EINVAL);
  a.take_step(IBV_QPS_RESET);
  a.connect(b.address());
  EXPECT_EQ(a.state(), IBV_QPS_RTS);
}

TEST(Transition, NeedsEveryRequiredAttributeAndNoForeignOne) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
    const Node a(0, {.type = type});
    const Node b(1);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      const auto [attr, mask] = a.step(state, b.address());
      for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
        if ((mask & bit) == 0) continue;
        EXPECT_EQ(modify(a, {attr, mask & ~bit}), EINVAL) << state << " without " << bit;
      }
      const int foreign = type == IBV_QPT_RC ? IBV_QP_QKEY : IBV_QP_TIMEOUT;
      EXPECT_EQ(modify(a, {attr, mask | foreign}), EINVAL) << state;
      ASSERT_EQ(modify(a, {attr, mask}), 0);
    }
  }
}

TEST(Transition, ChecksValues) {
  const Node a(0);
  const Node b(1);
  auto step = a.step(IBV_QPS_INIT);
  step.first.port_num = 9;
  EXPECT_EQ(modify(a, step), EINVAL);
  a.take_step(IBV_QPS_INIT);
  EXPECT_EQ(modify(a, a.step(IBV_QPS_RTR, b.address(), {.mtu = static_cast<ibv_mtu>(6)})), EINVAL);
  a.take_step(IBV_QPS_RTR, b.address());
  EXPECT_EQ(modify(a, a.step(IBV_QPS_RTS, {}, {.timeout = 180})), EINVAL);
  EXPECT_EQ(modify(a, a.step(IBV_QPS_RTS, {}, {.reads = 255})), EINVAL);
  EXPECT_EQ(a.state(), IBV_QPS_RTR);
}

TEST(Transition, EthernetNeedsARoutingHeaderAndHasNoAlternatePath) {
  const Node a(0);
  const Node b(1);
  const int expected = a.port_attr().link_layer == IBV_LINK_LAYER_ETHERNET ? EINVAL : 0;
  a.take_step(IBV_QPS_INIT);
  auto step = a.step(IBV_QPS_RTR, b.address());
  step.first.ah_attr.is_global = 0;
  EXPECT_EQ(modify(a, step), expected);
  a.take_step(IBV_QPS_RESET);
  a.take_step(IBV_QPS_INIT);
  step = a.step(IBV_QPS_RTR, b.address());
  step.first.alt_ah_attr = step.first.ah_attr;
  step.first.alt_port_num = 1;
  EXPECT_EQ(modify(a, {step.first, step.second | IBV_QP_ALT_PATH}), expected);
}

TEST(Transition, QueryReturnsWhatWasSetAndAskedFor) {
  const auto [a, b] = Pair({}, {.mtu = IBV_MTU_512, .timeout = 17});
  const ibv_qp_attr attr = a.query(IBV_QP_PATH_MTU | IBV_QP_TIMEOUT | IBV_QP_DEST_QPN);
  EXPECT_EQ(attr.path_mtu, IBV_MTU_512);
  EXPECT_EQ(attr.timeout, 17);
  EXPECT_EQ(attr.dest_qp_num, b.qp->qp_num);
  EXPECT_EQ(a.query(0).timeout, a.on_soft_roce() ? 17 : 0);
}

TEST(Transition, PostsWaitForTheirState) {
  const Node a(0);
  const Node b(1);
  EXPECT_EQ(a.try_receive(a.sge(0, 8)), EINVAL);
  a.take_step(IBV_QPS_INIT);
  EXPECT_EQ(a.try_receive(a.sge(0, 8)), 0);
  a.take_step(IBV_QPS_RTR, b.address());
  EXPECT_EQ(a.try_post(a.send(8)), EINVAL);
}

TEST(Srq, LimitFiresOnceWhenAReceiveLeavesFewer) {
  const auto [a, b] = Pair({.srq_depth = 16});
  for (int i = 0; i < 6; ++i) b.receive(8);
  arm_limit(b, 4);
  for (int sent = 1; sent <= 5; ++sent) {
    ASSERT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
    const auto event = b.event(IBV_EVENT_SRQ_LIMIT_REACHED, sent == 3 ? kPatience : kQuiet);
    ASSERT_EQ(event.has_value(), sent == 3) << "after " << sent;
    EXPECT_TRUE(!event || event->element.srq == b.srq.get());
  }
  ibv_srq_attr attr{};
  ASSERT_EQ(ibv_query_srq(b.srq.get(), &attr), 0);
  EXPECT_EQ(attr.srq_limit, 0U);
}

TEST(Srq, LimitOnAnEmptyQueueNeverFires) {
  const auto [a, b] = Pair({.srq_depth = 16}, {.rnr_retries = 0});
  arm_limit(b, 4);
  EXPECT_EQ(a.run(a.send(8)), IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_FALSE(b.event(IBV_EVENT_SRQ_LIMIT_REACHED, kQuiet));
}

TEST(Srq, CannotBeResizedOrLimitedAtCapacity) {
  const Node node(0, {.srq_depth = 15});
  ibv_srq_attr attr{};
  ASSERT_EQ(ibv_query_srq(node.srq.get(), &attr), 0);
  const int expected = node.on_soft_roce() ? 0 : EINVAL;
  attr.srq_limit = attr.max_wr;
  EXPECT_EQ(ibv_modify_srq(node.srq.get(), &attr, IBV_SRQ_LIMIT), expected);
  attr.max_wr *= 2;
  EXPECT_EQ(ibv_modify_srq(node.srq.get(), &attr, IBV_SRQ_MAX_WR), expected);
}

TEST(Srq, FailedPairLeavesTheReceivesAndSaysWhenItIsDone) {
  auto [a, b] = Pair({.srq_depth = 16});
  b.receive(8, 7);
  b.take_step(IBV_QPS_ERR);
  const bool announced = !b.on_soft_roce_6_1();
  EXPECT_EQ(b.event(IBV_EVENT_QP_LAST_WQE_REACHED, announced ? kPatience : kQuiet).has_value(),
            announced);
  EXPECT_TRUE(b.quiet());
  a.renew_qp();
  b.renew_qp();
  a.connect(b.address());
  b.connect(a.address());
  EXPECT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.wait().wr_id, 7U);
}

TEST(Events, DestroyWaitsForTheAcknowledgementOfAnAsyncEvent) {
  Pair pair({.srq_depth = 16});
  Node& b = pair.b;
  b.receive(8);
  arm_limit(b, 4);
  ASSERT_EQ(pair.a.run(pair.a.send(8)), IBV_WC_SUCCESS);
  ibv_async_event event{};
  ASSERT_TRUE(readable(b.context->async_fd, kPatience));
  ASSERT_EQ(ibv_get_async_event(b.context.get(), &event), 0);
  b.qp.reset();
  EXPECT_TRUE(waits_for([&] { b.srq.reset(); }, [&] { ibv_ack_async_event(&event); }));
}

TEST(Events, DestroyWithdrawsAnUnreadEvent) {
  auto [a, b] = Pair({.srq_depth = 16});
  b.receive(8);
  arm_limit(b, 4);
  ASSERT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  ASSERT_TRUE(readable(b.context->async_fd, kPatience));
  b.qp.reset();
  b.srq.reset();
  EXPECT_FALSE(readable(b.context->async_fd, 0ms));
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(b.context.get(), &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST(Events, ChannelFiresOnceAndDestroyWaitsForItsAcknowledgement) {
  Pair pair;
  const Node& a = pair.a;
  Node& b = pair.b;
  for (int i = 0; i < 3; ++i) b.receive(8);
  ASSERT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  ASSERT_EQ(b.wait().status, IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_req_notify_cq(b.cq.get(), 0), 0);
  EXPECT_FALSE(readable(b.channel->fd, kQuiet));
  ASSERT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  ASSERT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  ASSERT_TRUE(readable(b.channel->fd, kPatience));
  ASSERT_EQ(ibv_get_cq_event(b.channel.get(), &cq, &context), 0);
  EXPECT_EQ(cq, b.cq.get());
  EXPECT_EQ(context, &b);
  EXPECT_FALSE(readable(b.channel->fd, kQuiet));
  b.qp.reset();
  EXPECT_TRUE(waits_for([&] { b.cq.reset(); }, [&] { ibv_ack_cq_events(cq, 1); }));
}

TEST(Events, SolicitedOnlyIgnoresOrdinaryMessages) {
  const auto [a, b] = Pair();
  b.receive(8);
  b.receive(8);
  ASSERT_EQ(ibv_req_notify_cq(b.cq.get(), 1), 0);
  Request request = a.send(8);
  ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
  EXPECT_FALSE(readable(b.channel->fd, kQuiet));
  request.wr.send_flags |= IBV_SEND_SOLICITED;
  ASSERT_EQ(a.run(request), IBV_WC_SUCCESS);
  EXPECT_TRUE(readable(b.channel->fd, kPatience));
}

TEST(Events, FirstPacketBeforeRtsAnnouncesTheConnection) {
  const Node a(0);
  const Node b(1);
  a.connect(b.address());
  b.take_step(IBV_QPS_INIT);
  b.take_step(IBV_QPS_RTR, a.address());
  b.receive(8);
  EXPECT_EQ(a.run(a.send(8)), IBV_WC_SUCCESS);
  EXPECT_EQ(b.event(IBV_EVENT_COMM_EST, kQuiet).has_value(), !b.on_soft_roce());
}

}  // namespace
}  // namespace verbs_test
