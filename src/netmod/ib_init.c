/* The netmod's table, and its start and end. */
#include "ib_impl.h"

static int init(MPIDI_PG_t* group, int rank, char** card, int* room) {
  const ibnem_upcalls upcalls = {MPID_nem_ib_bind,  MPID_nem_ib_deliver,   MPID_nem_ib_complete,
                                 MPID_nem_ib_pack,  MPID_nem_ib_read_done, MPID_nem_ib_ended,
                                 MPID_nem_ib_enter, MPID_nem_ib_advance,   MPID_nem_ib_leave};
  const int mpi_errno = MPID_nem_ib_start(group, rank, upcalls, card, room);
  if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  MPID_nem_ib_register_variables();
  MPID_nem_ib_allow_progress_thread();
  if (MPID_nem_ib_endpoint != NULL) {
    MPID_nem_ib_largest_eager = (MPI_Aint)ibnem_eager_threshold(MPID_nem_ib_endpoint);
  }
  return MPI_SUCCESS;
}

/* Another session may follow, and must inherit nothing. */
static int finalize(void) {
  MPID_nem_ib_end_burst();
  MPID_nem_ib_reset_budget();
  MPID_nem_ib_drop_index(&MPID_nem_ib_posted_index);
  MPID_nem_ib_drop_index(&MPID_nem_ib_unexpected_index);
  while (MPID_nem_ib_spilling != NULL) MPID_nem_ib_drop_spill(MPID_nem_ib_spilling);
  MPID_nem_ib_keep_last_counts();
  MPID_nem_ib_close_windows();
  ibnem_destroy(MPID_nem_ib_endpoint);
  MPID_nem_ib_deferred_targets = NULL;
  MPID_nem_ib_free_windows();
  MPID_nem_ib_endpoint = NULL;
  MPID_nem_ib_deferred_error = MPI_SUCCESS;
  MPID_nem_ib_local_closes = MPID_nem_ib_listed = NULL;
  return MPI_SUCCESS;
}

static int get_ordering(int* ordered) {
  *ordered = 1;
  return MPI_SUCCESS;
}

/* The any-source probes stay null: setting them would make every probe spin. */
MPID_nem_netmod_funcs_t MPIDI_nem_ib_funcs = {
    .init = init,
    .finalize = finalize,
    .poll = MPID_nem_ib_poll,
    .get_business_card = MPID_nem_ib_get_business_card,
    .connect_to_root = MPID_nem_ib_connect_to_root,
    .vc_init = MPID_nem_ib_vc_init,
    .vc_destroy = MPID_nem_ib_vc_destroy,
    .vc_terminate = MPID_nem_ib_vc_terminate,
    .get_ordering = get_ordering,
};
