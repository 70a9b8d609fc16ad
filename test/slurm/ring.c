/* usage: ring [FILE]
 * Checked messages round a ring: ten rounds, or until FILE exists. Rank 0 reports the first. */
#include <unistd.h>

#include "mpi/common.h"

static void pass_on(int bytes, int tag) {
  if (ranks == 1) return;
  if (rank == 0) send_checked(bytes, 1, tag, MPI_COMM_WORLD);
  receive_checked(bytes, (rank + ranks - 1) % ranks, tag, MPI_COMM_WORLD);
  if (rank != 0) send_checked(bytes, (rank + 1) % ranks, tag, MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  start(MPI_THREAD_SINGLE);
  for (int round = 0, ends = 0; !ends; ++round) {
    pass_on(round % 2 == 0 ? 100 : 300000, round % 1000);
    if (rank == 0 && round == 0) printf("a ring of %d runs\n", ranks);
    fflush(stdout);
    pause_for(0.01);
    ends = argc > 1 ? access(argv[1], F_OK) == 0 : round == 9;
    MPI_Bcast(&ends, 1, MPI_INT, 0, MPI_COMM_WORLD);
  }
  return MPI_Finalize();
}
