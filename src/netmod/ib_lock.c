/* Shares MPICH with libibnem's progress thread. MPICH's global lock costs every call, so below
 * MPI_THREAD_MULTIPLE it is on only while there is work for that thread. */
#include "ib_impl.h"

bool MPID_nem_ib_lock_is_ours;
bool MPID_nem_ib_on_progress_thread;

static bool allowed;
static bool may_enter; /* changes only under the lock */
static int suspensions;
static int work[IBNEM_EVERYTHING + 1]; /* by kind */

static ibnem_demand demand(void) {
  if (work[IBNEM_EVERYTHING] != 0) return IBNEM_EVERYTHING;
  return work[IBNEM_ANSWERS] != 0 ? IBNEM_ANSWERS : IBNEM_NOTHING;
}

void MPID_nem_ib_allow_progress_thread(void) {
  allowed = IB_HAS_GLOBAL_LOCK && MPID_nem_ib_endpoint != NULL && !MPIR_CVAR_ASYNC_PROGRESS;
  memset(work, 0, sizeof work);
}

static void engage(void) {
  if (!may_enter) {
    const bool locked = ib_is_thread_multiple();
    if (!allowed || (suspensions != 0 && !locked)) return;
    allowed = ibnem_start_progress(MPID_nem_ib_endpoint);
    if (!allowed) return;
    if (!locked) ib_switch_lock_on();
    MPID_nem_ib_lock_is_ours = !locked;
    may_enter = true;
  }
  ibnem_demand_progress(MPID_nem_ib_endpoint, demand());
}

/* Returns whether it did. */
static bool disengage(void) {
  if (!MPID_nem_ib_lock_is_ours || !ib_holds_lock() || MPID_nem_ib_on_progress_thread) return false;
  ibnem_demand_progress(MPID_nem_ib_endpoint, IBNEM_NOTHING);
  MPID_nem_ib_lock_is_ours = may_enter = false;
  ib_switch_lock_off();
  return true;
}

void MPID_nem_ib_begin_work(ibnem_demand kind) {
  ++work[kind];
  engage();
}

void MPID_nem_ib_end_work(ibnem_demand kind) {
  if (--work[kind] == 0 && may_enter) ibnem_demand_progress(MPID_nem_ib_endpoint, demand());
}

void MPID_nem_ib_drop_needless_lock(void) {
  if (demand() == IBNEM_NOTHING) disengage();
}

bool MPID_nem_ib_suspend_lock(void) {
  if (ib_is_thread_multiple()) return false;
  ++suspensions;
  return disengage();
}

void MPID_nem_ib_resume_lock(bool was_held) {
  if (ib_is_thread_multiple()) return;
  --suspensions;
  if (was_held && demand() != IBNEM_NOTHING) engage();
}

void MPID_nem_ib_stop_progress_thread(void) {
  if (allowed) ibnem_stop_progress(MPID_nem_ib_endpoint);
  if (MPID_nem_ib_lock_is_ours && !ib_holds_lock()) ib_switch_lock_on();
  disengage();
  allowed = may_enter = false;
}

int MPID_nem_ib_enter(void) {
  if (!ib_try_lock(&may_enter)) return false;
  MPID_nem_ib_on_progress_thread = true;
  return true;
}

void MPID_nem_ib_leave(void) {
  MPID_nem_ib_on_progress_thread = false;
  ib_unlock();
}

#if IB_HAS_THREADCOMMS
IB_HOOKED(MPIR_Threadcomm_init_impl);

/* A thread communicator switches the lock on and off by itself. */
int MPIR_Threadcomm_init_impl(MPIR_Comm* comm, int threads, MPIR_Comm** created) {
  if (!ib_is_thread_multiple()) MPID_nem_ib_stop_progress_thread();
  return stock_MPIR_Threadcomm_init_impl(comm, threads, created);
}
#endif

/* ROMIO's own lock follows the same flag, which may change between its taking and its release. */
#define ONLY_FOR_THREADS(name)                     \
  IB_HOOKED(name);                                 \
  void name(void) {                                \
    if (!MPID_nem_ib_lock_is_ours) stock_##name(); \
  }

ONLY_FOR_THREADS(MPIR_Ext_cs_enter)
ONLY_FOR_THREADS(MPIR_Ext_cs_exit)
ONLY_FOR_THREADS(MPIR_Ext_cs_yield)
