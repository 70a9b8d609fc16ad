/* The part of ib_mpich.h about the progress engine and MPICH's lock. */
#ifndef IB_MPICH_PROGRESS_H_INCLUDED
#define IB_MPICH_PROGRESS_H_INCLUDED

#include "ib_mpich_requests.h"

static inline int ib_completions_so_far(void) {
  return MPL_atomic_relaxed_load_int(&MPIDI_CH3I_progress_completion_count);
}

/* Whether there have been any since the wait began, or since it last asked. */
static inline bool ib_notice_completions(MPID_Progress_state* wait) {
  const int seen = wait->ch.completion_count;
  wait->ch.completion_count = ib_completions_so_far();
  return wait->ch.completion_count != seen;
}

/* It is in the middle of nemesis's loop, and has only let go of the lock. */
static inline bool ib_another_thread_polls(void) {
#ifdef MPICH_IS_THREADED
  return MPIDI_CH3I_progress_blocked;
#else
  return false;
#endif
}

static inline bool ib_shared_memory_has_arrivals(void) {
  return !MPID_nem_queue_empty(MPID_nem_mem_region.my_recvQ);
}

static inline bool ib_shared_memory_is_copying(void) {
  return MPID_nem_local_lmt_pending || MPIDI_CH3I_shm_active_send != NULL ||
         MPIDI_CH3I_Sendq_head(MPIDI_CH3I_shm_sendq) != NULL;
}

/* These two let other threads in, on the terms on which nemesis's own loop yields to them. */
static inline void ib_release_mpich(void) {
#ifdef MPICH_IS_THREADED
  MPIDI_CH3I_progress_blocked = TRUE;
  MPID_THREAD_CS_EXIT(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
#endif
}

static inline void ib_retake_mpich(void) {
#ifdef MPICH_IS_THREADED
  MPID_THREAD_CS_ENTER(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
  MPIDI_CH3I_progress_blocked = FALSE;
  MPIDI_CH3I_progress_wakeup_signalled = FALSE;
#endif
}

static inline bool ib_is_thread_multiple(void) {
  return MPIR_ThreadInfo.thread_provided == MPI_THREAD_MULTIPLE;
}

/* Every MPI call that touches shared state holds the global lock, if and while a flag says so.
 * Below MPI_THREAD_MULTIPLE nemesis never lets go of it. Both changes of the flag are for the
 * inside of such a call, and leave the lock as the call's end expects it. */
#if defined(MPICH_IS_THREADED) && MPICH_THREAD_GRANULARITY == MPICH_THREAD_GRANULARITY__GLOBAL
#define IB_HAS_GLOBAL_LOCK 1

static inline void ib_switch_lock_on(void) {
  MPIR_ThreadInfo.isThreaded = 1;
  MPID_THREAD_CS_ENTER(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
}

static inline void ib_switch_lock_off(void) {
  int error = 0;
  MPIR_ThreadInfo.isThreaded = 0;
  MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.count = 0;
  MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.owner = 0;
  MPL_thread_mutex_unlock(&MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.mutex, &error);
  MPIR_Assert(error == 0);
}

static inline bool ib_holds_lock(void) {
  return pthread_equal(MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.owner, pthread_self());
}

/* Fails too if another thread is in the middle of nemesis's loop, and has only let go of it. */
static inline bool ib_try_lock(const bool* is_on) {
  MPID_Thread_mutex_t* lock = &MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX;
  if (pthread_mutex_trylock(&lock->mutex) != 0) return false;
  if (!*is_on || MPIDI_CH3I_progress_blocked) {
    pthread_mutex_unlock(&lock->mutex);
    return false;
  }
  lock->owner = pthread_self();
  lock->count = 1;
  return true;
}

static inline void ib_unlock(void) {
  MPID_THREAD_CS_EXIT(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
}
#else
#define IB_HAS_GLOBAL_LOCK 0
#define ib_switch_lock_on() ((void)0)
#define ib_switch_lock_off() ((void)0)
#define ib_holds_lock() false
#define ib_try_lock(is_on) ((void)(is_on), false)
#define ib_unlock() ((void)0)
#endif

/* MPI_Finalize calls this before it switches the lock off, or runs any of the application's code.
 */
int MPII_finalize_async(void);
/* ROMIO's lock. Later releases declare it only to ROMIO. */
void MPIR_Ext_cs_enter(void);
void MPIR_Ext_cs_exit(void);
void MPIR_Ext_cs_yield(void);

#define IB_HAS_THREADCOMMS IB_SINCE(4, 2)
#define IB_HAS_SESSION_HANDLERS IB_SINCE(4, 2)

/* What nemesis's loop runs after each poll. */
#if IB_SINCE(4, 3)
#define IB_HOOK_PARAMETERS int vci, int *progressed
#define IB_HOOK_ARGUMENTS vci, progressed
#else
#define IB_HOOK_PARAMETERS int* progressed
#define IB_HOOK_ARGUMENTS progressed
#endif

/* MPICH has two engines for non-blocking collectives: schedules, and the generic transport. */
int MPII_Genutil_progress_hook(IB_HOOK_PARAMETERS);
extern int MPII_Genutil_progress_hook_id;

static inline bool ib_has_user_op(const struct MPIDU_Sched* schedule) {
  for (int i = 0; i < schedule->num_entries; ++i) {
    const struct MPIDU_Sched_entry* entry = &schedule->entries[i];
    if (entry->type == MPIDU_SCHED_ENTRY_REDUCE && !HANDLE_IS_BUILTIN(entry->u.reduce.op)) {
      return true;
    }
  }
  return false;
}

static inline bool ib_a_user_op_exists(void) {
  return MPIR_Op_mem.num_avail != MPIR_Op_mem.num_allocated;
}

#endif
