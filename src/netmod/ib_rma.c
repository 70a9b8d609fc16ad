/* The calls that complete one-sided operations. Each waits for those that go by RDMA before ch3
 * does its part. With a lost peer they end in an error, where ch3 would wait for ever. */
#include "ib_impl.h"

/* Whose loss ends a wait, if not that of one rank. */
enum { ANY_MEMBER = -1, ANY_TARGET = -2 };

typedef MPID_nem_ib_epoch_wait_t Wait;

static _Thread_local Wait current;
static bool a_peer_is_lost;

MPID_nem_ib_epoch_wait_t* MPID_nem_ib_epoch_wait(void) {
  return &current;
}

static MPIDI_VC_t* if_lost(const MPIR_Win* window, int rank) {
  MPIDI_VC_t* vc = NULL;
  MPIDI_Comm_get_vc(window->comm_ptr, rank, &vc);
  return vc->state == MPIDI_VC_STATE_MORIBUND ? vc : NULL;
}

/* The peer whose loss ends that wait, if any. */
static MPIDI_VC_t* lost_for(Wait wait) {
  if (!a_peer_is_lost || wait.window == NULL) return NULL;
  const bool only_targets = wait.whom == ANY_TARGET && !ib_locks_every_member(wait.window);
  const int last = wait.whom >= 0 ? wait.whom : wait.window->comm_ptr->local_size - 1;
  for (int rank = MPL_MAX(wait.whom, 0); rank <= last; ++rank) {
    MPIDI_VC_t* lost = if_lost(wait.window, rank);
    if (lost != NULL && (!only_targets || ib_find_target(wait.window, rank) != NULL)) return lost;
  }
  return NULL;
}

static int error_of(Wait wait) {
  const MPIDI_VC_t* lost = lost_for(wait);
  return lost != NULL ? MPID_nem_ib_peer_error(lost) : MPI_SUCCESS;
}

int MPID_nem_ib_rma_progress(MPID_Progress_state* state, int blocking) {
  const int mpi_errno = blocking ? error_of(current) : MPI_SUCCESS;
  return mpi_errno != MPI_SUCCESS ? mpi_errno : MPIDI_CH3I_Progress(state, blocking);
}

/* A put or a get is complete here only once it is so at its target too. Those to survivors are
 * waited for even when the call is to fail, or they would outlast their epoch and their buffers. */
static int complete_transfers(void) {
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(current.window->handle);
  if (window == NULL || window->targets == NULL) return MPI_SUCCESS;
  const MPID_nem_ib_target_t* target = current.whom >= 0 ? window->targets[current.whom] : NULL;
  if (current.whom >= 0 && target == NULL) return MPI_SUCCESS;
  const int* open = target != NULL ? &target->open : &window->open;
  int mpi_errno = MPI_SUCCESS;
  while (mpi_errno == MPI_SUCCESS && *open != 0) {
    MPIDI_VC_t* member = target == NULL ? lost_for(current) : NULL;
    if (member != NULL && MPID_nem_ib_fail_ops_without_access(window, member)) continue;
    MPID_Progress_state state;
    MPID_Progress_start(&state);
    mpi_errno = MPIDI_CH3I_Progress(&state, TRUE);
    MPID_Progress_end(&state);
  }
  const MPIDI_VC_t* lost = target == NULL ? window->lost : target->failed ? target->vc : NULL;
  if (lost == NULL) return mpi_errno;
  if (lost == window->lost) window->lost = NULL;
  return MPID_nem_ib_peer_error(lost);
}

/* For a call that runs one of MPICH's collectives, which could not end at every survivor. */
static int refuse_collective(void) {
  return IB_COLL_STOPS_AT_ERROR ? error_of(current) : MPI_SUCCESS;
}

/* Polls libibnem alone for a moment, and returns whether that was all that the flush needed. */
static bool flushed_at_once(int rank, MPIR_Win* mpich) {
  static unsigned tries;
  const MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(mpich->handle);
  const MPID_nem_ib_target_t* target =
      window != NULL && window->targets != NULL && rank >= 0 ? window->targets[rank] : NULL;
  if (target == NULL || target->open == 0 || target->deferred != NULL || ib_is_thread_multiple() ||
      ++tries % IB_DIRECT_IN_A_ROW == 0) {
    return false;
  }
  ibnem_spin(MPID_nem_ib_endpoint);
  return target->open == 0 && !target->failed && ib_has_nothing_to_flush(mpich, rank);
}

static void begin_wait(MPIR_Win* mpich, int whom) {
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(mpich->handle);
  if (window != NULL) window->stalled = false;
  current = (Wait){.window = mpich, .whom = whom};
}

static int complete_copied_gets(void);

/* What a call does before ch3's part. */
enum { ONLY_WAITS = 0, COMPLETES = 1, IS_COLLECTIVE = 2, UNLOCKS = 4 };

static int complete_for(int kind) {
  const int failure = (COMPLETES & kind) ? complete_transfers() : MPI_SUCCESS;
  const int mpi_errno = (UNLOCKS & kind) ? complete_copied_gets() : MPI_SUCCESS;
  return failure != MPI_SUCCESS ? failure : mpi_errno;
}

/* ch3 does its part even if a transfer has failed, since the survivors wait for that. */
#define WAITS(name, parameters, arguments, window, whom, shortcut, kind)          \
  IB_HOOKED(name);                                                                \
  int name parameters {                                                           \
    if (shortcut) return MPI_SUCCESS;                                             \
    const Wait outer = current;                                                   \
    begin_wait(window, whom);                                                     \
    const int failure = complete_for(kind);                                       \
    int mpi_errno = (IS_COLLECTIVE & (kind)) ? refuse_collective() : MPI_SUCCESS; \
    if (mpi_errno == MPI_SUCCESS) mpi_errno = stock_##name arguments;             \
    current = outer;                                                              \
    return failure != MPI_SUCCESS ? failure : mpi_errno;                          \
  }
#define NO_SHORTCUT false
#define FOR_RANK(name, shortcut, kind) \
  WAITS(name, (int rank, MPIR_Win* window), (rank, window), window, rank, shortcut, kind)
#define FOR_ALL(name, whom, kind) \
  WAITS(name, (MPIR_Win * window), (window), window, whom, NO_SHORTCUT, kind)

/* clang-format off */
FOR_RANK(MPID_Win_unlock, NO_SHORTCUT, COMPLETES | UNLOCKS)
FOR_RANK(MPID_Win_flush, flushed_at_once(rank, window), COMPLETES)
FOR_RANK(MPID_Win_flush_local, flushed_at_once(rank, window), COMPLETES)
FOR_ALL(MPID_Win_unlock_all, ANY_TARGET, COMPLETES | UNLOCKS)
FOR_ALL(MPID_Win_flush_all, ANY_TARGET, COMPLETES)
FOR_ALL(MPID_Win_flush_local_all, ANY_TARGET, COMPLETES)
FOR_ALL(MPID_Win_complete, ANY_MEMBER, COMPLETES)
FOR_ALL(MPID_Win_wait, ANY_MEMBER, ONLY_WAITS)
WAITS(MPID_Win_fence, (int assertion, MPIR_Win* window), (assertion, window), window, ANY_MEMBER,
      NO_SHORTCUT, COMPLETES | IS_COLLECTIVE)
WAITS(MPID_Win_free, (MPIR_Win** window), (window), *window, ANY_MEMBER, NO_SHORTCUT,
      COMPLETES | IS_COLLECTIVE)
WAITS(MPIDI_CH3I_RMA_Cleanup_target_aggressive, (MPIR_Win* window, MPIDI_RMA_Target_t** target),
      (window, target), window, ANY_TARGET, NO_SHORTCUT, ONLY_WAITS)
/* clang-format on */

/* ch3 sends an unlock straight behind a get, and the target passes the lock on while the answer
 * may still wait to be read from the window. It would then hold what the next holder wrote. */
static int complete_copied_gets(void) {
  const MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(current.window->handle);
  if (window == NULL || !window->copies_gets) return MPI_SUCCESS;
  return current.whom == ANY_TARGET ? stock_MPID_Win_flush_local_all(current.window)
                                    : stock_MPID_Win_flush_local(current.whom, current.window);
}

IB_HOOKED(MPID_Win_test);

int MPID_Win_test(MPIR_Win* window, int* done) {
  const int mpi_errno = stock_MPID_Win_test(window, done);
  return mpi_errno != MPI_SUCCESS || *done ? mpi_errno
                                           : error_of((Wait){.window = window, .whom = ANY_MEMBER});
}

/* No answer will come for what was issued, and the rest must not be. */
static void fail_target(MPIR_Win* window, MPIDI_RMA_Target_t* target, MPIDI_VC_t* lost) {
  MPIR_Request* users = NULL;
  while (ib_drop_unissued_op(window, target, &users)) {
    if (users == NULL) continue;
    ib_expect_one_completion(users);
    MPID_nem_ib_defer_error(MPID_nem_ib_fail_request(lost, users));
  }
  ib_bar_target(target);
  MPIR_Request* requests = NULL;
  for (int block = 0, size = 0; target->num_pkts_wait_for_local_completion > 0 &&
                                (requests = ib_request_block(block, &size)) != NULL;
       ++block) {
    for (MPIR_Request* request = requests; request < requests + size; ++request) {
      if (ib_is_issued_to(request, target))
        MPID_nem_ib_defer_error(MPID_nem_ib_fail_request(lost, request));
    }
  }
}

static void fail_lost_targets_of(MPIR_Win* windows) {
  for (MPIR_Win *window = windows, *next = NULL; window != NULL; window = next) {
    next = window->next; /* it may change lists */
    for (int rank = 0; rank < window->comm_ptr->local_size; ++rank) {
      MPIDI_VC_t* lost = if_lost(window, rank);
      MPIDI_RMA_Target_t* target = lost != NULL ? ib_find_target(window, rank) : NULL;
      if (target != NULL) fail_target(window, target, lost);
    }
  }
}

void MPID_nem_ib_fail_lost_targets(void) {
  a_peer_is_lost = true;
  fail_lost_targets_of(MPIDI_RMA_Win_inactive_list_head);
  fail_lost_targets_of(MPIDI_RMA_Win_active_list_head);
}

IB_HOOKED(MPIDI_CH3I_RMA_Make_progress_target);

/* ch3 calls this whenever it has queued an operation or a lock. */
int MPIDI_CH3I_RMA_Make_progress_target(MPIR_Win* window, int rank, int* progressed) {
  MPIDI_VC_t* lost = a_peer_is_lost ? if_lost(window, rank) : NULL;
  if (lost == NULL) return stock_MPIDI_CH3I_RMA_Make_progress_target(window, rank, progressed);
  MPIDI_RMA_Target_t* target = ib_find_target(window, rank);
  if (target != NULL) fail_target(window, target, lost);
  return MPID_nem_ib_peer_error(lost);
}
