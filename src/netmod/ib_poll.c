/* The poll hook, and the upcalls that hand libibnem's results to ch3. */
#include "ib_impl.h"

#define POLLS_BETWEEN_CLOCK_READS 256

#define LONGEST_SLEEP_WHILE_CROWDED 5000000 /* ns */

/* Some of ch3's handlers poll. Such a poll must not deliver, or it would overtake what is in hand.
 */
static bool in_ch3_handler;

static __attribute__((noinline)) void deliver_to_ch3(MPIDI_VC_t* vc, char* data, size_t bytes,
                                                     bool starts_packet) {
  const MPIDI_CH3_Pkt_t* packet = (const MPIDI_CH3_Pkt_t*)data;
  if (starts_packet && (int)packet->type == MPIDI_NEM_PKT_NETMOD) {
    MPID_nem_ib_on_key_packet(vc, data, bytes);
    return;
  }
  const bool is_message = starts_packet && ib_is_message(packet);
  if (starts_packet && ib_vc(vc)->waiting != NULL && bytes >= sizeof *packet) {
    MPID_nem_ib_notice_answer(vc, packet);
  }
  MPID_nem_ib_direct = NULL;
  MPID_nem_ib_last_unexpected = NULL;
  in_ch3_handler = true;
  MPID_nem_ib_defer_error(MPID_nem_handle_pkt(vc, data, (intptr_t)bytes));
  in_ch3_handler = false;
  if (vc->ch.recv_active != NULL) MPID_nem_ib_list(vc);
  if (is_message && MPID_nem_ib_last_unexpected != NULL) {
    MPID_nem_ib_count_unexpected(vc, MPID_nem_ib_last_unexpected);
  }
}

static inline void deliver(MPIDI_VC_t* vc, char* data, size_t bytes) {
  if (unlikely(vc->state != MPIDI_VC_STATE_ACTIVE)) {
    if (vc->state == MPIDI_VC_STATE_INACTIVE) MPIDI_CHANGE_VC_STATE(vc, ACTIVE);
    if (vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED) {
      MPID_nem_ib_forget(vc);
      return;
    }
  }
  if (vc->ch.recv_active != NULL || vc->ch.pending_pkt_len != 0) {
    deliver_to_ch3(vc, data, bytes, false);
  } else if (*(const uint32_t*)data & IB_SMALL_MARK) {
    MPID_nem_ib_deliver_small(vc, data, bytes);
  } else {
    deliver_to_ch3(vc, data, bytes, true);
  }
}

static __attribute__((noinline)) void deliver_or_spill(MPIDI_VC_t* vc, char* data, size_t bytes) {
  if (!MPID_nem_ib_spill(vc, data, bytes)) deliver(vc, data, bytes);
}

void MPID_nem_ib_deliver(void* context, char* data, size_t bytes) {
  if (unlikely(MPID_nem_ib_crowded)) {
    deliver_or_spill(context, data, bytes);
  } else {
    deliver(context, data, bytes);
  }
}

void MPID_nem_ib_complete(ibnem_op* op, ibnem_status status) {
  if (op->is_transfer) {
    MPID_nem_ib_transfer_done(op, status);
    return;
  }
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
    return MPIR_IS_THREADED && !MPID_nem_ib_lock_is_ours ? IBNEM_WAITING_FOR_MORE : IBNEM_WAITING;
  }
  if (ib_shared_memory_has_arrivals()) return IBNEM_BUSY;
  return ib_shared_memory_is_copying() ? IBNEM_TESTING : IBNEM_WAITING_FOR_MORE;
}

static __attribute__((noinline)) int slow_path(int blocking, int64_t sleep, bool look_around) {
  const bool in_burst = MPID_nem_ib_burst_request != NULL;
  MPID_nem_ib_end_burst();
  if (MPID_nem_ib_crowded && !in_ch3_handler) {
    const int completions = ib_completions_so_far();
    MPID_nem_ib_unspill(deliver);
    MPID_nem_ib_defer_error(MPID_nem_ib_review_budget(blocking, MPID_nem_ib_spilling != NULL));
    sleep =
        completions == ib_completions_so_far() ? MPL_MIN(sleep, LONGEST_SLEEP_WHILE_CROWDED) : 0;
  }
  if (MPID_nem_ib_local_closes != NULL) {
    MPID_nem_ib_finish_local_closes();
  } else if (sleep != 0 && !in_burst) {
    const bool for_threads = !MPID_nem_ib_lock_is_ours;
    if (for_threads) ib_release_mpich();
    ibnem_sleep(MPID_nem_ib_endpoint, sleep);
    if (for_threads) ib_retake_mpich();
  }
  if (look_around && MPID_nem_ib_lock_is_ours) MPID_nem_ib_drop_needless_lock();
  if (look_around || sleep != 0) {
    MPID_nem_ib_watch_awaited();
    if (!MPID_nem_ib_on_progress_thread) MPID_nem_ib_show_pending();
  }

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
              MPID_nem_ib_crowded | MPID_nem_ib_deferred_error) == 0 &&
             !look_around)) {
    return MPI_SUCCESS;
  }
  return slow_path(blocking, sleep, look_around);
}

IB_HOOKED(MPIDI_CH3I_Progress);

/* What a rank waits for has often come while it computed. Then one poll is all that it takes, where
 * ch3's engine makes two, and looks at shared memory and its hooks.
 *
 * A blocking wait of that engine runs the hooks only after a completion of its own. It would sleep
 * on what a poll outside it has left them to do, so a pass that does not block comes first. */
int MPIDI_CH3I_Progress(MPID_Progress_state* state, int blocking) {
  static unsigned tries;
  if (blocking && MPID_nem_ib_endpoint != NULL && !ib_another_thread_polls()) {
    int mpi_errno = MPI_SUCCESS;
    if (MPID_nem_ib_engine_has_work()) {
      mpi_errno = stock_MPIDI_CH3I_Progress(NULL, FALSE);
    } else if (++tries % IB_DIRECT_IN_A_ROW != 0) {
      mpi_errno = MPID_nem_ib_poll(FALSE);
    }
    if (mpi_errno != MPI_SUCCESS || ib_notice_completions(state)) return mpi_errno;
  }
  return stock_MPIDI_CH3I_Progress(state, blocking);
}
