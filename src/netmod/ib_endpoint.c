/* libibnem's endpoint, and its part of the business card. */
#include "ib_impl.h"

#define CARD_KEY "ibnem"

ibnem_endpoint* MPID_nem_ib_endpoint;

/* Why there is no endpoint. */
static char absence[IBNEM_MESSAGE_SIZE];

int MPID_nem_ib_read_card(const char* business_card, int error_class, char* card, int size) {
  if (MPID_nem_ib_endpoint == NULL) return MPID_nem_ib_report(MPI_ERR_OTHER, absence);
  if (MPL_str_get_string_arg(business_card, CARD_KEY, card, size) == MPL_SUCCESS) {
    return MPI_SUCCESS;
  }
  /* Not printed: a program may try a bad port name, and deal with the error itself. */
  return MPID_nem_ib_error(error_class,
                           "the other process's address is not one of the ib netmod. Check the "
                           "port name, and run ibnem-info on its node.");
}

int MPID_nem_ib_get_business_card(int rank, char** card, int* room) {
  (void)rank;
  if (MPID_nem_ib_endpoint == NULL) return MPID_nem_ib_report(MPI_ERR_OTHER, absence);
  /* A port name has far less room than the launcher's store, and so lists fewer ports. The key
   * takes two separators, and MPL wants a byte to spare beside the terminator. */
  char ours[1024];
  const int size = MPL_MIN(*room - (int)sizeof CARD_KEY - 3, (int)sizeof ours);
  if (size > 0 && ibnem_write_card(MPID_nem_ib_endpoint, ours, size) &&
      MPL_str_add_string_arg(card, room, CARD_KEY, ours) == MPL_SUCCESS) {
    return MPI_SUCCESS;
  }
  return MPID_nem_ib_report(MPI_ERR_OTHER, "ibnem: the launcher has no room for our address.");
}

/* Hydra's count is right even where MPIR_CVAR_NOLOCAL hides the other ranks from nemesis. */
static int ranks_on_node(void) {
  int ranks = MPID_nem_mem_region.num_local;
  MPL_env2int("MPI_LOCALNRANKS", &ranks);
  return ranks;
}

static int rank_on_node(void) {
  int rank = MPID_nem_mem_region.local_rank;
  if (MPID_nem_mem_region.num_local == 1) MPL_env2int("MPI_LOCALRANKID", &rank);
  return rank;
}

/* What stops one rank usually stops all. Rank 0 says so at once, and the launcher ends the others
 * while they wait. They speak, the lowest first, only if the fault is not rank 0's too. */
static int fail_to_start(int rank) {
  int quarter_seconds = rank == 0 ? 0 : 12;
  for (int higher = rank / 2; higher != 0; higher /= 2) quarter_seconds += 2;
  while (quarter_seconds-- > 0) usleep(250000);
  return MPID_nem_ib_report(MPI_ERR_OTHER, absence);
}

static bool can_number(const MPIDI_PG_t* group) {
  if (group->size <= ib_most_ranks()) return true;
  snprintf(absence, sizeof absence,
           "ibnem: this job has %d ranks, but this build of MPICH can number only %" PRId64
           ". Configure MPICH with --with-ch3-rank-bits=32.",
           group->size, ib_most_ranks());
  return false;
}

/* With no PMI, each task of srun takes itself for a whole job. A task farm may mean that. */
static void warn_of_bare_srun(const MPIDI_PG_t* group) {
  int tasks = 1;
  int task = 0;
  MPL_env2int("SLURM_STEP_NUM_TASKS", &tasks);
  MPL_env2int("SLURM_PROCID", &task);
  if (group->size != 1 || tasks == 1 || task != 0 || getenv("MPI_LOCALNRANKS") != NULL) return;
  fprintf(stderr,
          "ibnem: srun started %d tasks, and each is an MPI job of one rank. To make them one job, "
          "use \"srun --mpi=pmi2\" (pmix, if MPICH was built with PMIx) or mpiexec.\n",
          tasks);
}

int MPID_nem_ib_start(MPIDI_PG_t* group, int rank, ibnem_upcalls upcalls, char** card, int* room) {
  if (!can_number(group)) return fail_to_start(rank);
  warn_of_bare_srun(group);
  const ibnem_config config = {
      .group = group->id,
      .rank = rank,
      .ranks_on_node = ranks_on_node(),
      .rank_on_node = rank_on_node(),
      .needs_network = MPID_nem_mem_region.ext_procs != 0,
      .shares_memory = MPID_nem_mem_region.num_local > 1,
      .remote_ranks = MPID_nem_mem_region.ext_procs,
      .size = group->size,
      .upcalls = upcalls,
  };
  const ibnem_status status = ibnem_create(&config, &MPID_nem_ib_endpoint, absence);
  const bool can_do_without = status == IBNEM_NO_ADAPTER && MPID_nem_mem_region.ext_procs == 0;
  if (status != IBNEM_OK && !can_do_without) return fail_to_start(rank);
  if (status == IBNEM_OK) return MPID_nem_ib_get_business_card(rank, card, room);
  /* A job on one node needs no adapter until it spawns or connects. Its card must not be empty. */
  MPL_str_add_string_arg(card, room, "adapter", "none");
  return MPI_SUCCESS;
}
