/* Ranks 0 and 1 must be able to talk while all the others take nothing that rank 0 sends them.
 * Those stay stopped until the talk is over, so if they can hold it up, the job hangs. */
#include <unistd.h>

#include "common.h"

#define WORLD MPI_COMM_WORLD

enum { kMessages = 80, kBytes = 16000, kMostRanks = 32 };

static int is_stopped(int pid) {
  char path[32];
  char state = 0;
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  FILE* file = fopen(path, "r");
  CHECK(file != NULL && fscanf(file, "%*d %*s %c", &state) == 1);
  fclose(file);
  return state == 'T';
}

static void talk(void) {
  for (int bytes = 4, tag = 0; bytes < 1 << 21; bytes *= 8, ++tag) {
    (rank == 0 ? send_checked : receive_checked)(bytes, 1 - rank, tag, WORLD);
    (rank == 1 ? send_checked : receive_checked)(bytes, 1 - rank, tag, WORLD);
  }
}

int main(void) {
  static MPI_Request requests[kMostRanks * kMessages];
  int pids[kMostRanks];
  const int pid = getpid();
  start(MPI_THREAD_SINGLE);
  MPI_Gather(&pid, 1, MPI_INT, pids, 1, MPI_INT, 0, WORLD);
  if (rank == 1) talk();
  if (rank >= 2) {
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    pause_for(0.3); /* a stopped process may hold a lock of the software adapter's */
    raise(SIGSTOP);
    for (int i = 0; i < kMessages; ++i) receive_checked(kBytes, 0, 1, WORLD);
  }
  if (rank != 0) return MPI_Finalize();

  char* data = filled(kBytes, 1);
  int count = 0;
  for (int peer = 2; peer < ranks; ++peer) MPI_Ssend(NULL, 0, MPI_INT, peer, 0, WORLD);
  for (int peer = 2; peer < ranks; ++peer) {
    while (!is_stopped(pids[peer])) pause_for(0.01);
  }
  for (int i = 0; i < (ranks - 2) * kMessages; ++i) {
    MPI_Isend(data, kBytes, MPI_BYTE, 2 + i / kMessages, 1, WORLD, &requests[count++]);
  }
  pause_for(0.3); /* for the pool to grow to its cap */
  const double began = now();
  talk();
  printf("the talk took %.3f s\n", now() - began);
  for (int peer = 2; peer < ranks; ++peer) kill(pids[peer], SIGCONT);
  for (int i = 0; i < count; ++i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  free(data);
  return MPI_Finalize();
}
