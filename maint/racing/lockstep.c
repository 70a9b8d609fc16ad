// usage: mpiexec -n 2 valgrind --tool=callgrind --instr-atstart=no lockstep FILE BATCHES
// Moves 8 B messages with no spinning, so that their cost in instructions is repeatable. The two
// ranks take turns, by a barrier that they keep in FILE and that callgrind does not count. Each
// batch ends in a dump named "PATTERN MESSAGES".
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { kWindow = 32, kBytes = sizeof(uint64_t), kTag = 1, kBatch = 1024, kWarmUp = 256 };

static int rank;
static pthread_barrier_t* barrier;
static uint64_t next_value;

static void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "lockstep: %s\n", complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void open_barrier(const char* path) {
  const int fd = open(path, O_RDWR | O_CREAT, 0600);
  require(fd >= 0 && ftruncate(fd, sizeof *barrier) == 0, "cannot write the barrier's file");
  barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(barrier != MAP_FAILED, "cannot map the barrier's file");
  close(fd);
  if (rank == 0) {
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier, &attributes, 2);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

// Only this thread stops being counted.
static void meet(void) {
  CALLGRIND_TOGGLE_COLLECT;
  pthread_barrier_wait(barrier);
  CALLGRIND_TOGGLE_COLLECT;
}

// The probe stands for the sender's next MPI call, in which a library may send what it held back.
static int send_window(void) {
  uint64_t values[kWindow];
  MPI_Request requests[kWindow];
  MPI_Status statuses[kWindow];
  int found = 0;
  meet();
  for (int i = 0; i < kWindow; ++i) {
    values[i] = next_value++;
    MPI_Isend(&values[i], kBytes, MPI_CHAR, 1, kTag, MPI_COMM_WORLD, &requests[i]);
  }
  MPI_Waitall(kWindow, requests, statuses);
  MPI_Iprobe(1, kTag, MPI_COMM_WORLD, &found, statuses);
  meet();
  return kWindow;
}

static int receive_window(void) {
  uint64_t values[kWindow];
  MPI_Request requests[kWindow];
  MPI_Status statuses[kWindow];
  for (int i = 0; i < kWindow; ++i) {
    MPI_Irecv(&values[i], kBytes, MPI_CHAR, 0, kTag, MPI_COMM_WORLD, &requests[i]);
  }
  meet();
  meet();
  MPI_Waitall(kWindow, requests, statuses);
  for (int i = 0; i < kWindow; ++i) require(values[i] == next_value++, "wrong data in a window");
  return kWindow;
}

static int round_trip(void) {
  for (int sender = 0; sender < 2; ++sender) {
    const uint64_t sent = next_value++;
    uint64_t received = 0;
    MPI_Status status;
    if (rank == sender) MPI_Send(&sent, kBytes, MPI_CHAR, 1 - rank, kTag, MPI_COMM_WORLD);
    meet();
    if (rank == sender) continue;
    MPI_Recv(&received, kBytes, MPI_CHAR, sender, kTag, MPI_COMM_WORLD, &status);
    require(received == sent, "wrong data in a single message");
  }
  return 2;
}

static void repeat(int (*step)(void), int messages) {
  while (messages > 0) messages -= step();
}

// A dump is a long pause, so every batch has a warm-up of its own.
static void count_batches(const char* pattern, int (*step)(void), int batches) {
  char name[64];
  snprintf(name, sizeof name, "%s %d", pattern, kBatch);
  CALLGRIND_START_INSTRUMENTATION;
  for (int batch = 0; batch < batches; ++batch) {
    repeat(step, kWarmUp);
    CALLGRIND_ZERO_STATS;
    repeat(step, kBatch);
    CALLGRIND_DUMP_STATS_AT(name);
  }
  CALLGRIND_STOP_INSTRUMENTATION;
}

int main(int argc, char** argv) {
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require(argc == 3 && size == 2, "usage: mpiexec -n 2 lockstep FILE BATCHES");
  open_barrier(argv[1]);
  // A library may connect on demand, which needs both ranks to make progress at once.
  for (int i = 0; i < kWarmUp; ++i) {
    MPI_Sendrecv_replace(&next_value, kBytes, MPI_CHAR, 1 - rank, kTag, 1 - rank, kTag,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  count_batches("window", rank == 0 ? send_window : receive_window, atoi(argv[2]));
  count_batches("single", round_trip, atoi(argv[2]));
  MPI_Finalize();
  return 0;
}
