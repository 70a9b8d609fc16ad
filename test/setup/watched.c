/* Jobs that an administrator would want to look into: they die, hang, or run on a bad port. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "mpi/flags.h"

enum { kWorks, kHangs, kIsFull };
static atomic_int file_system, writes_stopped;

/* The last step in writing a counter file. */
int rename(const char* old, const char* new) {
  if (file_system != kWorks) ++writes_stopped;
  while (file_system == kHangs) pause_for(0.01);
  if (file_system == kWorks) return renameat(AT_FDCWD, old, AT_FDCWD, new);
  errno = ENOSPC;
  return -1;
}

static void pass_round(int bytes) {
  char* ours = filled(bytes, rank);
  char* theirs = filled(bytes, -1);
  const int from = (rank + ranks - 1) % ranks;
  MPI_Sendrecv(ours, bytes, MPI_BYTE, (rank + 1) % ranks, 0, theirs, bytes, MPI_BYTE, from, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  CHECK(matches(theirs, bytes, from));
  free(ours);
  free(theirs);
}

static void talk_until(int (*is_done)(void)) {
  for (int done = 0; !done; pause_for(0.002)) {
    pass_round(1000);
    done = is_done();
    MPI_Allreduce(MPI_IN_PLACE, &done, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
  }
}

static int all_have_written(void) {
  char pattern[PATH_MAX];
  glob_t found;
  snprintf(pattern, sizeof pattern, "%s/*.json", getenv("MPIR_CVAR_NEMESIS_IB_STATS_DIR"));
  const int all = glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == (size_t)ranks;
  globfree(&found);
  return all;
}

static int never(void) {
  return 0;
}

static void dies(void) {
  talk_until(all_have_written);
  const int signal = (int)number_from("SIGNAL", 0);
  if (rank == 1) signal != 0 ? raise(signal) : MPI_Abort(MPI_COMM_WORLD, 3);
  talk_until(never);
}

static void endless(void) {
  talk_until(never);
}

static int a_write_is_stopped(void) {
  return writes_stopped > 0;
}

static void bad_file_system(int kind) {
  file_system = kind;
  talk_until(a_write_is_stopped);
  for (int round = 0; round < 100; ++round) pass_round(round % 2 ? 8 : 100000);
  file_system = kWorks;
}

static void hung_files(void) {
  bad_file_system(kHangs);
}

static void full_files(void) {
  bad_file_system(kIsFull);
}

/* The file system never answers, and the loss of the peer must be reported all the same. */
static void loss_with_hung_files(void) {
  int result = MPI_SUCCESS;
  file_system = kHangs;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  while (result == MPI_SUCCESS) {
    result = MPI_Sendrecv(NULL, 0, MPI_BYTE, 1 - rank, 0, NULL, 0, MPI_BYTE, 1 - rank, 0,
                          MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  while (!a_write_is_stopped()) pause_for(0.01);
  file_system = kWorks;
}

/* Rank 2 is in a barrier, 3 sends a large message, 4 probes, 5 computes, and 6 is stopped. */
static void deadlock(void) {
  char* buffer = filled(1 << 20, 0);
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
  if (rank < 2) {
    MPI_Send(buffer, 4, MPI_BYTE, 1 - rank, 10 + rank, MPI_COMM_WORLD);
    MPI_Recv(buffer, 25, MPI_INT, 1 - rank, 20 + rank, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  if (rank == 2) MPI_Barrier(reversed);
  if (rank == 5) raise_flag("out", 0);
  if (rank == 3) await_flag("out", 0);
  if (rank == 3) MPI_Send(buffer, 1 << 20, MPI_BYTE, ranks - 1 - 5, 33, reversed);
  if (rank == 4) MPI_Probe(MPI_ANY_SOURCE, 44, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 6) raise(SIGSTOP);
  for (;;) pause_for(1);
}

static struct ibv_context* flapping;
static int64_t flaps_left;

static int flaps_are_over(void) {
  struct ibv_async_event event;
  while (flaps_left > 0 && ibv_get_async_event(flapping, &event) == 0) {
    flaps_left -= event.event_type == IBV_EVENT_PORT_ACTIVE;
    ibv_ack_async_event(&event);
  }
  return flaps_left == 0;
}

static void flaps(void) {
  talk_until(flaps_are_over);
}

/* The rank on the bad host counts its port's returns for itself. */
static void watch_port(void) {
  struct ibv_device** devices = ibv_get_device_list(NULL);
  CHECK(devices != NULL && (flapping = ibv_open_device(devices[0])) != NULL);
  CHECK(fcntl(flapping->async_fd, F_SETFL, O_NONBLOCK) == 0);
  ibv_free_device_list(devices);
  flaps_left = number_from("FLAPS", 0);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"dies", dies},
                                {"endless", endless},
                                {"hung-files", hung_files},
                                {"full-files", full_files},
                                {"loss-with-hung-files", loss_with_hung_files},
                                {"deadlock", deadlock},
                                {"flaps", flaps},
                                {NULL, NULL}};
  if (number_from("PMI_RANK", 0) == number_from("BAD_RANK", -1)) watch_port();
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
