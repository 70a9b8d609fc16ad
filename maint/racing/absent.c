// usage: mpiexec -n 2 absent epochs|receive|idle
// What goes on while rank 1 is outside MPI. Prints "MEASURE SIZE FIGURE" lines for maint/race, and
// details as comments.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Each sample has an absence of its own, which is longer than any target for it.
enum { kSamples = 5, kAbsenceMicroseconds = 20000, kLargeBytes = 32 << 20 };
enum { kPut, kGet, kAccumulate, kGetAccumulate, kFetchAndOp, kCompareAndSwap, kOperations };
enum { kCreated, kAllocated, kDynamic, kFlavours };

static int rank;

static double microseconds_of(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double microseconds(void) {
  return microseconds_of(CLOCK_MONOTONIC);
}

static void stay_away(double span, int computes) {
  const double end = microseconds() + span;
  const int64_t nanoseconds = (int64_t)(span * 1000);
  if (!computes)
    nanosleep(&(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000}, NULL);
  while (microseconds() < end) {
  }
}

static int ascending(const void* left, const void* right) {
  const double a = *(const double*)left;
  const double b = *(const double*)right;
  return (a > b) - (a < b);
}

static double median(double samples[kSamples]) {
  qsort(samples, kSamples, sizeof *samples, ascending);
  return samples[kSamples / 2];
}

static double time_epoch(int operation, MPI_Aint at, MPI_Win window) {
  const int64_t one = 1;
  const int64_t other = 2;
  int64_t result = 0;
  const double start = microseconds();
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
  if (operation == kPut) MPI_Put(&one, 1, MPI_INT64_T, 1, at, 1, MPI_INT64_T, window);
  if (operation == kGet) MPI_Get(&result, 1, MPI_INT64_T, 1, at, 1, MPI_INT64_T, window);
  if (operation == kAccumulate)
    MPI_Accumulate(&one, 1, MPI_INT64_T, 1, at, 1, MPI_INT64_T, MPI_SUM, window);
  if (operation == kGetAccumulate) {
    MPI_Get_accumulate(&one, 1, MPI_INT64_T, &result, 1, MPI_INT64_T, 1, at, 1, MPI_INT64_T,
                       MPI_SUM, window);
  }
  if (operation == kFetchAndOp)
    MPI_Fetch_and_op(&one, &result, MPI_INT64_T, 1, at, MPI_SUM, window);
  if (operation == kCompareAndSwap)
    MPI_Compare_and_swap(&one, &other, &result, MPI_INT64_T, 1, at, window);
  MPI_Win_unlock(1, window);
  return microseconds() - start;
}

// The epoch begins half a millisecond after its target has left. Returns the slowest median.
static double time_epochs(int flavour, int computes) {
  static int64_t word;
  void* base = NULL;
  MPI_Aint at = 0;
  MPI_Win window = MPI_WIN_NULL;
  double slowest = 0;
  if (flavour == kCreated)
    MPI_Win_create(&word, sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  if (flavour == kAllocated)
    MPI_Win_allocate(sizeof word, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
  if (flavour == kDynamic) {
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_attach(window, &word, sizeof word);
    MPI_Get_address(&word, &at);
    MPI_Bcast(&at, 1, MPI_AINT, 1, MPI_COMM_WORLD);
  }
  for (int operation = 0; operation < kOperations; ++operation) {
    double samples[kSamples] = {0};
    for (int i = 0; i < kSamples; ++i) {
      MPI_Barrier(MPI_COMM_WORLD);
      stay_away(rank == 1 ? kAbsenceMicroseconds : 500, rank == 0 || computes);
      if (rank == 0) samples[i] = time_epoch(operation, at, window);
    }
    const double figure = median(samples);
    if (rank == 0)
      printf("# window %d, operation %d, computes %d: %.0f us\n", flavour, operation, computes,
             figure);
    if (figure > slowest) slowest = figure;
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (flavour == kDynamic) MPI_Win_detach(window, &word);
  MPI_Win_free(&window);
  return slowest;
}

static void epochs(void) {
  for (int computes = 0; computes < 2; ++computes) {
    double slowest = 0;
    for (int flavour = 0; flavour < kFlavours; ++flavour) {
      const double figure = time_epochs(flavour, computes);
      if (figure > slowest) slowest = figure;
    }
    if (rank == 0) printf("epoch_%s 8 %.1f\n", computes ? "computing" : "asleep", slowest);
  }
}

// Rank 1 posts its receive before the send, and then computes for so long. Returns its wait.
static double time_wait(char* buffer, double computing) {
  double samples[kSamples] = {0};
  for (int i = 0; i < kSamples; ++i) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) {
      MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      MPI_Send(buffer, kLargeBytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
      continue;
    }
    MPI_Irecv(buffer, kLargeBytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    stay_away(computing, 1);
    const double start = microseconds();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    samples[i] = microseconds() - start;
  }
  return median(samples);
}

// It computes for four times as long as a plain receive takes.
static void receive(void) {
  char* buffer = malloc(kLargeBytes);
  if (buffer == NULL) abort();
  memset(buffer, 1, kLargeBytes);
  const double plain = time_wait(buffer, 0);
  const double left = time_wait(buffer, 4 * plain);
  if (rank == 1)
    printf("# %.0f us plain, %.1f us left\noverlap %d %.6f\n", plain, left, kLargeBytes,
           left / plain);
  free(buffer);
}

static void idle(void) {
  void* base = NULL;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_allocate(sizeof(int64_t), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
  if (rank == 0) time_epoch(kPut, 0, window);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = microseconds();
  const double used = microseconds_of(CLOCK_PROCESS_CPUTIME_ID);
  if (rank == 1) {
    stay_away(3e6, 0);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
  } else {
    MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  printf("idle_%s 0 %.4f\n", rank == 1 ? "outside" : "inside",
         100 * (microseconds_of(CLOCK_PROCESS_CPUTIME_ID) - used) / (microseconds() - start));
  MPI_Win_free(&window);
}

int main(int argc, char** argv) {
  const char* measure = argc == 2 ? argv[1] : "";
  void (*run)(void) = strcmp(measure, "epochs") == 0    ? epochs
                      : strcmp(measure, "receive") == 0 ? receive
                      : strcmp(measure, "idle") == 0    ? idle
                                                        : NULL;
  if (run == NULL) {
    fprintf(stderr, "usage: mpiexec -n 2 absent epochs|receive|idle\n");
    return 2;
  }
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  run();
  return MPI_Finalize();
}
