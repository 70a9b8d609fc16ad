// The response to every kind of asynchronous event, most of which no fault of the adapter raises
// alone. A decoy pair raises a real event, which reaches libibnem under another name.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <atomic>

#include "../saboteur.h"
#include "node.h"

namespace {

std::atomic<ibv_qp*> decoy;
ibv_async_event forged;
thread_local bool acknowledged_already;

template <typename Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

void ibv_ack_async_event(ibv_async_event* event) {
  if (!std::exchange(acknowledged_already, false)) real(ibv_ack_async_event, __func__)(event);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const int result = real(ibv_get_async_event, __func__)(context, event);
  if (result == 0 && event->event_type == IBV_EVENT_QP_LAST_WQE_REACHED &&
      event->element.qp == decoy) {
    ibv_ack_async_event(event);
    acknowledged_already = true;
    *event = forged;
  }
  return result;
}

namespace fabric {
namespace {

enum class Response { kCarryOn, kReconnect, kResetAdapter };
struct Case {
  ibv_event_type type;
  Response response;
};

void raise_event(ibv_event_type type) {
  ibv_qp* pair = a_connected_pair();
  ASSERT_NE(pair, nullptr);
  forged = {{.qp = pair}, type};
  if (type == IBV_EVENT_CQ_ERR) forged.element.cq = pair->recv_cq;
  if (type == IBV_EVENT_SRQ_ERR) forged.element.srq = pair->srq;
  // A domain, a CQ and an SRQ of its own, since libibnem may now destroy any of the pair's.
  ibv_pd* domain = ibv_alloc_pd(pair->context);
  ibv_cq* queue = ibv_create_cq(pair->context, 1, nullptr, nullptr, 0);
  ibv_srq_init_attr sizes{nullptr, {1, 1, 0}};
  ibv_qp_init_attr wanted{nullptr,         queue,     queue, ibv_create_srq(domain, &sizes),
                          {1, 0, 1, 0, 0}, IBV_QPT_RC};
  decoy = ibv_create_qp(domain, &wanted);
  ASSERT_NE(decoy, nullptr);
  ibv_qp_attr attributes{IBV_QPS_INIT};
  attributes.port_num = 1;
  ASSERT_EQ(ibv_modify_qp(decoy, &attributes,
                          IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            0);
  attributes.qp_state = IBV_QPS_ERR;
  ASSERT_EQ(ibv_modify_qp(decoy, &attributes, IBV_QP_STATE), 0);
}

void remove_decoy() {
  ibv_qp* pair = decoy.exchange(nullptr);
  const ibv_qp parts = *pair;
  EXPECT_EQ(ibv_destroy_qp(pair), 0);
  EXPECT_EQ(ibv_destroy_srq(parts.srq), 0);
  EXPECT_EQ(ibv_destroy_cq(parts.send_cq), 0);
  EXPECT_EQ(ibv_dealloc_pd(parts.pd), 0);
}

// DEVICE_FATAL closes the decoy's device, and has tests of its own under the adapter's fault.
TEST(Events, EachHasItsResponse) {
  using enum Response;
  const Case cases[] = {
      {IBV_EVENT_CQ_ERR, kResetAdapter},
      {IBV_EVENT_SRQ_ERR, kResetAdapter},
      {IBV_EVENT_QP_FATAL, kReconnect},
      {IBV_EVENT_QP_REQ_ERR, kReconnect},
      {IBV_EVENT_QP_ACCESS_ERR, kReconnect},
      {IBV_EVENT_QP_LAST_WQE_REACHED, kReconnect},
      {IBV_EVENT_PATH_MIG_ERR, kReconnect},
      {IBV_EVENT_PATH_MIG, kCarryOn},
      {IBV_EVENT_COMM_EST, kCarryOn},
      {IBV_EVENT_SQ_DRAINED, kCarryOn},
      {IBV_EVENT_SRQ_LIMIT_REACHED, kCarryOn},
      {IBV_EVENT_WQ_FATAL, kCarryOn},
      // These have the ports read again, and nothing about them has changed.
      {IBV_EVENT_PORT_ACTIVE, kCarryOn},
      {IBV_EVENT_PORT_ERR, kCarryOn},
      {IBV_EVENT_LID_CHANGE, kCarryOn},
      {IBV_EVENT_GID_CHANGE, kCarryOn},
      {IBV_EVENT_PKEY_CHANGE, kCarryOn},
      {IBV_EVENT_SM_CHANGE, kCarryOn},
      {IBV_EVENT_CLIENT_REREGISTER, kCarryOn},
      {static_cast<ibv_event_type>(31), kCarryOn},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(ibv_event_type_str(one.type));
    Node a(0);
    Node b(1);
    const auto both = [&](const char* counter) { return a.counter(counter) + b.counter(counter); };
    ASSERT_TRUE(exchange(a, b));
    const std::uint64_t events = both("async_events");
    ASSERT_NO_FATAL_FAILURE(raise_event(one.type));
    EXPECT_TRUE(run_until({&a, &b}, [&] {
      return both("async_events") > events && (one.response == kCarryOn || both("reconnects") > 0);
    }));
    remove_decoy();
    EXPECT_TRUE(exchange(a, b));
    EXPECT_EQ(both("reconnects") > 0, one.response != kCarryOn);
    EXPECT_EQ(both("adapter_resets"), one.response == kResetAdapter ? 1U : 0U);
  }
}

}  // namespace
}  // namespace fabric
