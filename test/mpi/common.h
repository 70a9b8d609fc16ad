/* What the MPI test programs share. A failed check aborts the job. */
#ifndef TEST_MPI_COMMON_H
#define TEST_MPI_COMMON_H

#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(condition) check_that(condition, #condition, __FILE__, __LINE__)

static int rank;
static int ranks;

static inline void check_that(int holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: rank %d: failed: %s\n", file, line, rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static inline void start(int thread_level) {
  int provided = 0;
  MPI_Init_thread(NULL, NULL, thread_level, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  CHECK(provided >= thread_level);
}

/* Cancels and ends the request. Returns whether the cancel took effect. */
static inline int cancel_and_wait(MPI_Request* request) {
  MPI_Status status;
  int cancelled = 0;
  MPI_Cancel(request);
  MPI_Wait(request, &status);
  MPI_Test_cancelled(&status, &cancelled);
  return cancelled;
}

static inline uint64_t next_random(uint64_t* state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return *state ^ (*state >> 29);
}

/* Bytes that differ from those of any other seed, at every offset. */
static inline void fill(void* buffer, size_t bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes; at += 8) {
    const uint64_t word = next_random(&seed);
    memcpy((char*)buffer + at, &word, bytes - at < 8 ? bytes - at : 8);
  }
}

static inline int matches(const void* buffer, size_t bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes; at += 8) {
    const uint64_t word = next_random(&seed);
    if (memcmp((const char*)buffer + at, &word, bytes - at < 8 ? bytes - at : 8) != 0) return 0;
  }
  return 1;
}

static inline char* filled(size_t bytes, uint64_t seed) {
  char* buffer = malloc(bytes + 1);
  CHECK(buffer != NULL);
  fill(buffer, bytes, seed);
  return buffer;
}

static inline void send_checked(int bytes, int to, int tag, MPI_Comm comm) {
  char* buffer = filled(bytes, tag);
  CHECK(MPI_Send(buffer, bytes, MPI_BYTE, to, tag, comm) == MPI_SUCCESS);
  free(buffer);
}

/* Takes whatever comes next from that rank, so that it checks the order too. */
static inline void receive_checked(int bytes, int from, int tag, MPI_Comm comm) {
  char* buffer = filled(bytes, ~tag);
  MPI_Status status;
  int count = -1;
  CHECK(MPI_Recv(buffer, bytes, MPI_BYTE, from, MPI_ANY_TAG, comm, &status) == MPI_SUCCESS);
  MPI_Get_count(&status, MPI_BYTE, &count);
  CHECK(status.MPI_TAG == tag && count == bytes && matches(buffer, bytes, tag));
  free(buffer);
}

/* Every rank of each side talks to every rank of the other. */
static inline void talk_and_part(MPI_Comm* other_side, int speaks_first) {
  int remote_ranks = 0;
  MPI_Comm_remote_size(*other_side, &remote_ranks);
  for (int turn = 0; turn < 2; ++turn) {
    for (int peer = 0; peer < remote_ranks; ++peer) {
      (turn != speaks_first ? send_checked : receive_checked)(50000, peer, turn, *other_side);
    }
  }
  MPI_Comm_disconnect(other_side);
}

static inline int error_class(int code) {
  int class = MPI_SUCCESS;
  MPI_Error_class(code, &class);
  return class;
}

/* The same clock in every process of one machine. */
static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline void pause_for(double seconds) {
  struct timespec rest = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
  while (nanosleep(&rest, &rest) != 0) continue;
}

/* As a debugger or a scheduler would. The timer repeats, in case it fires too early. */
static inline void stop_for(double seconds) {
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
  const struct timespec span = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
  timer_t timer = NULL;
  CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
  CHECK(timer_settime(timer, 0, &(struct itimerspec){span, span}, NULL) == 0);
  raise(SIGSTOP);
  timer_delete(timer);
}

static inline int count_mappings(void) {
  FILE* file = fopen("/proc/self/maps", "r");
  int lines = 0;
  CHECK(file != NULL);
  for (int c; (c = getc(file)) != EOF;) lines += c == '\n';
  fclose(file);
  return lines;
}

typedef struct {
  const char* name;
  void (*run)(void);
} Scenario;

/* Runs the scenario that the command line names. The list ends with a null name. */
static inline int run_scenario(int argc, char** argv, const Scenario* list, int thread_level) {
  while (list->name != NULL && (argc < 2 || strcmp(argv[1], list->name) != 0)) ++list;
  if (list->name == NULL) {
    fprintf(stderr, "%s: name one of its scenarios\n", argv[0]);
    return 2;
  }
  start(thread_level);
  list->run();
  return MPI_Finalize();
}

#endif
