/* A rank that waits must leave the processor alone. What is checked is its processor time, which a
 * busy machine does not add to. */
#include <pthread.h>

#include "common.h"

static double processor_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* Rank 1 keeps all others waiting for 2 s. Returns the share of a core that this one used. */
static double wait_for_sleeper(int probe) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = now();
  const double used = processor_time();
  if (rank == 1) pause_for(2);
  for (int to = 0; rank == 1 && to < ranks; ++to) {
    if (to != 1) send_checked(8, to, 0, MPI_COMM_WORLD);
  }
  if (rank != 1 && probe) MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank != 1) receive_checked(8, 1, 0, MPI_COMM_WORLD);
  const double share = (processor_time() - used) / (now() - began);
  printf("rank %d used %.1f%% of a core\n", rank, 100 * share);
  return share;
}

static void receives(void) {
  CHECK(wait_for_sleeper(0) < 0.1);
}

static void probes(void) {
  CHECK(wait_for_sleeper(1) < 0.1);
}

/* Rank 1 is outside MPI, and the others wait inside. */
static void with_a_window(void) {
  MPI_Win window = MPI_WIN_NULL;
  int* base = NULL;
  MPI_Win_allocate(sizeof *base, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
  MPI_Win_lock(MPI_LOCK_SHARED, (rank + 1) % ranks, 0, window);
  MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, 1, MPI_INT, window);
  MPI_Win_unlock((rank + 1) % ranks, window);
  CHECK(wait_for_sleeper(0) < 0.1);
  MPI_Win_free(&window);
}

static void polls(void) {
  wait_for_sleeper(0);
}

static void* block(void* comm) {
  receive_checked(8, 1 - rank, 0, *(MPI_Comm*)comm);
  return NULL;
}

/* One thread sleeps inside MPI, and the other comes and goes. */
static void threads(void) {
  pthread_t sleeper;
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &other);
  CHECK(pthread_create(&sleeper, NULL, block, &other) == 0);
  for (int i = 0; i < 300; ++i) {
    if (i % 100 == 0) pause_for(0.1);
    (rank == i % 2 ? send_checked : receive_checked)(i * 100, 1 - rank, i, MPI_COMM_WORLD);
  }
  send_checked(8, 1 - rank, 0, other);
  pthread_join(sleeper, NULL);
  MPI_Comm_free(&other);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"receives", receives},    {"probes", probes},   {"polls", polls},
                                {"window", with_a_window}, {"threads", threads}, {NULL, NULL}};
  const int threaded = argc > 1 && strcmp(argv[1], "threads") == 0;
  return run_scenario(argc, argv, scenarios, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
