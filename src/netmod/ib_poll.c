/* The poll hook, and the upcalls that hand libibnem's results to ch3. */
#include "ib_impl.h"

#define POLLS_BETWEEN_CLOCK_READS 256

static int deferred_error = MPI_SUCCESS;

void MPID_nem_ib_defer_error(int mpi_errno) {
  if (deferred_error == MPI_SUCCESS) deferred_error = mpi_errno;
}

void MPID_nem_ib_deliver(void* context, char* data, size_t bytes) {
  MPIDI_VC_t* vc = context;
  if (unlikely(vc->state != MPIDI_VC_STATE_ACTIVE)) {
    if (vc->state == MPIDI_VC_STATE_INACTIVE) MPIDI_CHANGE_VC_STATE(vc, ACTIVE);
    if (vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED) {
      MPID_nem_ib_forget(vc);
      return;
    }
  }
  if (ib_vc(vc)->waiting != NULL && vc->ch.recv_active == NULL &&
      bytes >= sizeof(MPIDI_CH3_Pkt_t)) {
    MPID_nem_ib_notice_answer(vc, (const MPIDI_CH3_Pkt_t*)data);
  }
  MPID_nem_ib_defer_error(MPID_nem_handle_pkt(vc, data, (intptr_t)bytes));
}

void MPID_nem_ib_complete(ibnem_op* op, ibnem_status status) {
  MPIR_Request* request = ib_request_of(op);
  MPID_nem_ib_defer_error(ib_request(request)->pulls ? MPID_nem_ib_pull_done(request, status)
                                                     : MPID_nem_ib_send_done(request, status));
}

int MPID_nem_ib_poll(int blocking) {
  static int completions_seen;
  static unsigned polls;
  (void)blocking;
  if (unlikely(MPID_nem_ib_endpoint == NULL)) return MPI_SUCCESS;

  /* Requests that complete over shared memory show that this rank is not idle. */
  const int completions = MPL_atomic_relaxed_load_int(&MPIDI_CH3I_progress_completion_count);
  const int busy = completions != completions_seen;
  completions_seen = completions;
  ibnem_poll(MPID_nem_ib_endpoint, busy);
  if (unlikely(MPID_nem_ib_local_closes != NULL)) MPID_nem_ib_finish_local_closes();
  if (unlikely(++polls % POLLS_BETWEEN_CLOCK_READS == 0)) MPID_nem_ib_watch_silent_sources();

  const int mpi_errno = deferred_error;
  deferred_error = MPI_SUCCESS;
  return mpi_errno;
}
