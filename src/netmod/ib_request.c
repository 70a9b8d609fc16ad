/* Frees a plain request without ch3's hooks, which would find nothing to do. */
#include "ib_impl.h"

IB_HOOKED(MPID_Request_free_hook);
IB_HOOKED(MPID_Request_destroy_hook);

void MPID_Request_free_hook(MPIR_Request* request) {
  if (unlikely(ib_needs_free_hook(request))) {
    stock_MPID_Request_free_hook(request);
  } else {
    MPIDI_CH3_Progress_signal_completion();
  }
}

static __attribute__((noinline)) void destroy(MPIR_Request* request) {
  if (request->kind == MPIR_REQUEST_KIND__GREQUEST) MPID_nem_ib_resume_lock(true);
  if (ib_is_partitioned(request)) MPID_nem_ib_release_partitioned(request);
  stock_MPID_Request_destroy_hook(request);
}

void MPID_Request_destroy_hook(MPIR_Request* request) {
  if (unlikely(ib_needs_destroy_hook(request))) destroy(request);
}

/* ch3's queues call this in place of MPID_Request_complete, for a receive whose peer is lost or
 * whose communicator is revoked. An eager message that nobody has asked for is completed by its
 * last byte, and ch3 would assert on completing it twice. */
int MPID_nem_ib_complete_dequeued(MPIR_Request* receive) {
  const bool unexpected = ib_is_unexpected(receive);
  if (unexpected) MPID_nem_ib_uncount_unexpected(receive);
  ib_note_unposted(receive);
  if (!unexpected || MPIDI_Request_get_msg_type(receive) != MPIDI_REQUEST_EAGER_MSG) {
    return MPID_Request_complete(receive);
  }
  if (receive->dev.recv_data_sz > 0) *ib_attachment(receive) = receive->dev.tmpbuf;
  MPIR_Request_free(receive);
  return MPI_SUCCESS;
}
