/* The end of a request. A plain one is waited for and freed in one pass, and without ch3's hooks,
 * which would find nothing to do. */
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
  if (request->kind == MPIR_REQUEST_KIND__GREQUEST) {
    --MPID_nem_ib_generalized;
    MPID_nem_ib_resume_lock(true);
  }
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
  MPID_nem_ib_drop_index(unexpected ? &MPID_nem_ib_unexpected_index : &MPID_nem_ib_posted_index);
  if (!unexpected || MPIDI_Request_get_msg_type(receive) != MPIDI_REQUEST_EAGER_MSG) {
    return MPID_Request_complete(receive);
  }
  if (receive->dev.recv_data_sz > 0) *ib_attachment(receive) = receive->dev.tmpbuf;
  MPIR_Request_free(receive);
  return MPI_SUCCESS;
}

IB_HOOKED(MPIR_Wait);
IB_HOOKED(MPIR_Waitall);

/* MPICH drives a generalized request before it blocks, and a peer may depend on that. With fault
 * tolerance it does not block for a wildcard. */
static inline bool may_block(void) {
  return MPID_nem_ib_generalized == 0 && !MPIR_CVAR_ENABLE_FT;
}

static __attribute__((noinline)) int await(const MPIR_Request* message) {
  MPID_Progress_state state;
  int mpi_errno = MPI_SUCCESS;
  MPID_Progress_start(&state);
  while (mpi_errno == MPI_SUCCESS && MPIR_cc_get(*message->cc_ptr) != 0) {
    mpi_errno = MPID_Progress_wait(&state);
  }
  MPID_Progress_end(&state);
  return mpi_errno;
}

/* For a message that is complete, and has not failed. */
static inline void finish(ib_awaited* entry, MPIR_Request* request, MPIR_Request* message,
                          MPI_Status* status) {
  if (message->kind == MPIR_REQUEST_KIND__RECV) {
    MPIR_Request_extract_status(message, status);
  } else {
    MPIR_Status_set_cancel_bit(status, MPIR_STATUS_GET_CANCEL_BIT(message->status));
  }
  if (unlikely(message != request)) ib_end_round(request);
  ib_release_awaited(entry, request, message);
}

#if IB_WAITS_TAKE_HANDLES
__attribute__((flatten)) int MPIR_Wait(MPI_Request* handle, MPI_Status* status) {
  MPIR_Request* request = ib_request_with(*handle);
  MPIR_Request* message = request != NULL ? ib_message_of(request) : NULL;
  if (message == NULL || MPIR_CVAR_ENABLE_FT) return stock_MPIR_Wait(handle, status);
  if (!MPIR_Request_is_complete(request)) {
    const int mpi_errno = await(request);
    if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  }
  if (message->status.MPI_ERROR != MPI_SUCCESS) return stock_MPIR_Wait(handle, status);
  finish(handle, request, message, status);
  return MPI_SUCCESS;
}
#else
int MPIR_Wait(MPIR_Request* request, MPI_Status* status) {
  return stock_MPIR_Wait(request, status);
}
#endif

/* MPICH gets the rest, from the first request that is not a plain success. */
__attribute__((flatten)) int MPIR_Waitall(int count, ib_awaited entries[], MPI_Status statuses[]) {
  const bool ignored = statuses == MPI_STATUSES_IGNORE;
  int i = 0;
  for (; i < count; ++i) {
    MPIR_Request* request = ib_request_with(entries[i]);
    MPIR_Request* message = request != NULL ? ib_message_of(request) : NULL;
    if (unlikely(message == NULL)) break;
    if (!MPIR_Request_is_complete(request)) {
      if (!may_block()) break;
      const int mpi_errno = await(request);
      if (mpi_errno != MPI_SUCCESS) return mpi_errno;
    }
    if (unlikely(message->status.MPI_ERROR != MPI_SUCCESS)) break;
    finish(&entries[i], request, message, ignored ? MPI_STATUS_IGNORE : &statuses[i]);
    if (!ignored) statuses[i].MPI_ERROR = MPI_SUCCESS;
  }
  if (likely(i == count)) return MPI_SUCCESS;
  return stock_MPIR_Waitall(count - i, entries + i, ignored ? statuses : statuses + i);
}
