/* The poll hook, and the upcalls that hand libibnem's results to ch3. */
#include "ib_impl.h"

#define POLLS_BETWEEN_CLOCK_READS 256

void MPID_nem_ib_deliver(void* context, char* data, size_t bytes) {
  MPIDI_VC_t* vc = context;
  if (unlikely(vc->state != MPIDI_VC_STATE_ACTIVE)) {
    if (vc->state == MPIDI_VC_STATE_INACTIVE) MPIDI_CHANGE_VC_STATE(vc, ACTIVE);
    if (vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED) {
      MPID_nem_ib_forget(vc);
      return;
    }
  }
  if (vc->ch.recv_active == NULL && vc->ch.pending_pkt_len == 0) {
    if (*(const uint32_t*)data & IB_SMALL_MARK) {
      MPID_nem_ib_deliver_small(vc, data, bytes);
      return;
    }
    if (ib_vc(vc)->waiting != NULL && bytes >= sizeof(MPIDI_CH3_Pkt_t)) {
      MPID_nem_ib_notice_answer(vc, (const MPIDI_CH3_Pkt_t*)data);
    }
  }
  MPID_nem_ib_direct = NULL;
  ib_count_arrival(bytes);
  MPID_nem_ib_defer_error(MPID_nem_handle_pkt(vc, data, (intptr_t)bytes));
}

void MPID_nem_ib_complete(ibnem_op* op, ibnem_status status) {
  MPIR_Request* request = ib_request_of(op);
  MPID_nem_ib_defer_error(ib_request(request)->gets ? MPID_nem_ib_get_done(request, status)
                                                    : MPID_nem_ib_send_done(request, status));
}

/* Neither shared memory nor another thread can wake a sleeper. */
static ibnem_activity activity(int blocking) {
  static int completions_seen;
  const int completions = ib_completions_so_far();
  if (completions != completions_seen) {
    completions_seen = completions;
    return IBNEM_BUSY;
  }
  if (!blocking) return IBNEM_TESTING;
  if (MPID_nem_mem_region.num_local == 1) {
    return MPIR_IS_THREADED ? IBNEM_WAITING_FOR_MORE : IBNEM_WAITING;
  }
  if (ib_shared_memory_has_arrivals()) return IBNEM_BUSY;
  return ib_shared_memory_is_copying() ? IBNEM_TESTING : IBNEM_WAITING_FOR_MORE;
}

static inline bool scan_due(void) {
  return (MPID_nem_ib_messages_allowed | MPID_nem_ib_bytes_allowed) < 0;
}

static __attribute__((noinline)) int slow_path(int64_t sleep, bool look_around) {
  const bool in_burst = MPID_nem_ib_burst_request != NULL;
  MPID_nem_ib_end_burst();
  if (MPID_nem_ib_local_closes != NULL) {
    MPID_nem_ib_finish_local_closes();
  } else if (sleep != 0 && !in_burst) {
    ib_release_mpich();
    ibnem_sleep(MPID_nem_ib_endpoint, sleep);
    ib_retake_mpich();
  }
  if (look_around || sleep != 0) {
    MPID_nem_ib_watch_silent_sources();
    if (MPID_nem_ib_holding) MPID_nem_ib_defer_error(MPID_nem_ib_review_holds());
  }
  if (scan_due()) MPID_nem_ib_defer_error(MPID_nem_ib_scan_requests());

  const int mpi_errno = MPID_nem_ib_deferred_error;
  MPID_nem_ib_deferred_error = MPI_SUCCESS;
  return mpi_errno;
}

int MPID_nem_ib_poll(int blocking) {
  static unsigned polls;
  if (unlikely(MPID_nem_ib_endpoint == NULL)) return MPI_SUCCESS;

  const int64_t sleep = ibnem_poll(MPID_nem_ib_endpoint, activity(blocking));
  const bool look_around = ++polls % POLLS_BETWEEN_CLOCK_READS == 0;
  if (likely(((uintptr_t)MPID_nem_ib_local_closes | (uintptr_t)MPID_nem_ib_burst_request | sleep |
              MPID_nem_ib_deferred_error) == 0 &&
             !look_around && !scan_due())) {
    return MPI_SUCCESS;
  }
  return slow_path(sleep, look_around);
}
