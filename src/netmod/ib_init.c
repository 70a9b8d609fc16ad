/* The netmod's table, its start and end, and its part of the business card. */
#include "ib_impl.h"

#include <sys/ioctl.h>
#include <sys/stat.h>

#define CARD_KEY "ibnem"

ibnem_endpoint* MPID_nem_ib_endpoint;

/* Why there is no endpoint. */
static char absence[IBNEM_MESSAGE_SIZE];

/* An abort may follow, and Hydra drops what it has not read from the pipe by then. */
static void await_reader_of_stderr(void) {
  struct stat file;
  int unread = 0;
  if (fstat(STDERR_FILENO, &file) != 0 || !S_ISFIFO(file.st_mode)) return;
  for (int left = 500; left > 0 && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0;
       --left) {
    usleep(1000);
  }
}

int MPID_nem_ib_report(int error_class, const char* message) {
  fprintf(stderr, "%s\n", message);
  await_reader_of_stderr();
  return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, error_class,
                              "**fail", "**fail %s", "see the line above that begins with ibnem:");
}

int MPID_nem_ib_read_card(const char* business_card, int error_class, char* card, int size) {
  if (MPID_nem_ib_endpoint == NULL) return MPID_nem_ib_report(MPI_ERR_OTHER, absence);
  if (MPL_str_get_string_arg(business_card, CARD_KEY, card, size) == MPL_SUCCESS) {
    return MPI_SUCCESS;
  }
  /* Not printed: a program may try a bad port name, and deal with the error itself. */
  return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, error_class,
                              "**fail", "**fail %s",
                              "the other process's address is not one of the ib netmod. Check the "
                              "port name, and run ibnem-info on its node.");
}

static int get_business_card(int rank, char** value, int* room) {
  (void)rank;
  if (MPID_nem_ib_endpoint == NULL) return MPID_nem_ib_report(MPI_ERR_OTHER, absence);
  /* A port name has far less room than the launcher's store, and so lists fewer ports. The key
   * takes two separators, and MPL wants a byte to spare beside the terminator. */
  char card[1024];
  const int size = MPL_MIN(*room - (int)sizeof CARD_KEY - 3, (int)sizeof card);
  if (size > 0 && ibnem_write_card(MPID_nem_ib_endpoint, card, size) &&
      MPL_str_add_string_arg(value, room, CARD_KEY, card) == MPL_SUCCESS) {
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

static int init(MPIDI_PG_t* group, int rank, char** card, int* room) {
  const ibnem_config config = {
      .group = group->id,
      .rank = rank,
      .ranks_on_node = ranks_on_node(),
      .rank_on_node = rank_on_node(),
      .upcalls = {MPID_nem_ib_bind, MPID_nem_ib_deliver, MPID_nem_ib_complete, MPID_nem_ib_pack,
                  MPID_nem_ib_read_done, MPID_nem_ib_ended},
  };
  const ibnem_status status = ibnem_create(&config, &MPID_nem_ib_endpoint, absence);
  const bool can_do_without = status == IBNEM_NO_ADAPTER && MPID_nem_mem_region.ext_procs == 0;
  if (status != IBNEM_OK && !can_do_without) return fail_to_start(rank);
  MPID_nem_ib_register_variables();
  if (status == IBNEM_OK) return get_business_card(rank, card, room);
  /* A job on one node needs no adapter until it spawns or connects. Its card must not be empty. */
  MPL_str_add_string_arg(card, room, "adapter", "none");
  return MPI_SUCCESS;
}

static int finalize(void) {
  MPID_nem_ib_keep_last_counts();
  ibnem_destroy(MPID_nem_ib_endpoint);
  MPID_nem_ib_endpoint = NULL;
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
    .get_business_card = get_business_card,
    .connect_to_root = MPID_nem_ib_connect_to_root,
    .vc_init = MPID_nem_ib_vc_init,
    .vc_destroy = MPID_nem_ib_vc_destroy,
    .vc_terminate = MPID_nem_ib_vc_terminate,
    .get_ordering = get_ordering,
};
