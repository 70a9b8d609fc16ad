// usage: mpiexec -n 2 valgrind --tool=callgrind --instr-atstart=no lockstep FILE BATCHES
// Moves 8 B messages, in windows and singly, for callgrind to count.
#include <stdint.h>
#include <stdlib.h>

#include "turns.h"

enum { kWindow = 32, kBytes = sizeof(uint64_t), kTag = 1, kBatch = 1024 };

static uint64_t next_value;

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

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(argc == 3 && ranks == 2, "usage: mpiexec -n 2 lockstep FILE BATCHES");
  open_barrier(argv[1]);
  connect_all();
  CALLGRIND_START_INSTRUMENTATION;
  count_batches("window", rank == 0 ? send_window : receive_window, atoi(argv[2]), kBatch);
  count_batches("single", round_trip, atoi(argv[2]), kBatch);
  CALLGRIND_STOP_INSTRUMENTATION;
  MPI_Finalize();
  return 0;
}
