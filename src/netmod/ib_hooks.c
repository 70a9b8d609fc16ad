/* MPICH's progress hooks, which advance non-blocking collectives and queued one-sided operations.
 * The progress thread runs only those that cannot call the application. */
#include "ib_impl.h"

/* More than MPICH has. */
#define MOST_HOOKS 16
/* The progress thread lets go of MPICH after so many polls. */
#define MOST_POLLS 64

static int active[MOST_HOOKS];
static uintptr_t active_count;
static bool user_op_scheduled; /* until no schedule is left */

static int* find_active(int id) {
  for (int* entry = active; entry < active + active_count; ++entry) {
    if (*entry == id) return entry;
  }
  return NULL;
}

static bool runs_collectives(int id) {
  return id == MPIR_Nbc_progress_hook_id || id == MPII_Genutil_progress_hook_id;
}

IB_HOOKED(MPIR_Progress_hook_activate);
IB_HOOKED(MPIR_Progress_hook_deactivate);
IB_HOOKED(MPIR_Progress_hook_exec_all);
IB_HOOKED(MPIDU_Sched_start);

int MPIR_Progress_hook_activate(int id) {
  const bool was_active = find_active(id) != NULL;
  MPIR_Assert(was_active || active_count < MOST_HOOKS);
  if (!was_active) active[active_count++] = id;
  if (runs_collectives(id)) {
    MPID_nem_ib_begin_work(IBNEM_EVERYTHING);
    if (was_active) MPID_nem_ib_end_work(IBNEM_EVERYTHING);
  }
  return stock_MPIR_Progress_hook_activate(id);
}

int MPIR_Progress_hook_deactivate(int id) {
  int* entry = find_active(id);
  if (entry != NULL) {
    *entry = active[--active_count];
    if (id == MPIR_Nbc_progress_hook_id) user_op_scheduled = false;
    if (runs_collectives(id)) MPID_nem_ib_end_work(IBNEM_EVERYTHING);
  }
  return stock_MPIR_Progress_hook_deactivate(id);
}

int MPIDU_Sched_start(MPIR_Sched_t schedule, MPIR_Comm* comm, MPIR_Request** request) {
  const bool has_user_op = ib_has_user_op(schedule);
  const int mpi_errno = stock_MPIDU_Sched_start(schedule, comm, request);
  if (mpi_errno == MPI_SUCCESS && has_user_op) user_op_scheduled = true;
  return mpi_errno;
}

/* Not ch3's queued accumulates: programs rewrite their operands early, and would be read midway. */
static int run_own_hooks(IB_HOOK_PARAMETERS) {
  int mpi_errno = MPI_SUCCESS;
  if (find_active(MPIR_Nbc_progress_hook_id) && !user_op_scheduled) {
    mpi_errno = MPIDU_Sched_progress(IB_HOOK_ARGUMENTS);
  }
  if (mpi_errno == MPI_SUCCESS && find_active(MPII_Genutil_progress_hook_id) &&
      !ib_a_user_op_exists()) {
    mpi_errno = MPII_Genutil_progress_hook(IB_HOOK_ARGUMENTS);
  }
  return mpi_errno;
}

static __attribute__((noinline)) int run_hooks(IB_HOOK_PARAMETERS) {
  if (!MPID_nem_ib_on_progress_thread) MPID_nem_ib_release_kept_objects();
  const int mpi_errno = MPID_nem_ib_on_progress_thread
                            ? run_own_hooks(IB_HOOK_ARGUMENTS)
                            : stock_MPIR_Progress_hook_exec_all(IB_HOOK_ARGUMENTS);
  return mpi_errno != MPI_SUCCESS ? mpi_errno : MPID_nem_ib_issue_deferred();
}

static inline bool hooks_are_due(void) {
  return (active_count | (uintptr_t)MPID_nem_ib_deferred_targets | (uintptr_t)MPID_nem_ib_kept) !=
         0;
}

int MPIR_Progress_hook_exec_all(IB_HOOK_PARAMETERS) {
  return likely(!hooks_are_due()) ? MPI_SUCCESS : run_hooks(IB_HOOK_ARGUMENTS);
}

bool MPID_nem_ib_engine_has_work(void) {
  return hooks_are_due() || ib_shared_memory_is_copying();
}

/* An error waits for the application's next poll. */
int MPID_nem_ib_advance(void) {
  __typeof__(MPIR_Process.attr_free) attr_free = MPIR_Process.attr_free;
  if (attr_free != NULL) MPIR_Process.attr_free = MPID_nem_ib_keep_object;
  int polls = 0;
  for (; polls < MOST_POLLS; ++polls) {
    /* Also keeps libibnem from taking this thread for an idle one, and yielding its core. */
    MPIDI_CH3_Progress_signal_completion();
    const int completions = ib_completions_so_far();
    const int mpi_errno = MPIDI_CH3I_Progress(NULL, FALSE);
    MPID_nem_ib_defer_error(mpi_errno);
    if (mpi_errno != MPI_SUCCESS ||
        (completions == ib_completions_so_far() && !ib_shared_memory_has_arrivals())) {
      break;
    }
  }
  MPIR_Process.attr_free = attr_free;
  return polls != 0;
}
