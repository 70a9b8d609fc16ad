// usage: checked_ring ROUNDS
// Passes checked messages of many sizes round a ring, for MPI libraries that OSU's binaries do not
// fit. It pauses each round, so that a library's helper thread has time to reload a path.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { kLargest = 1 << 18, kSizes = 19 };

static unsigned char pattern(int rank, int round, int position) {
  return (unsigned char)(rank * 31 + round * 7 + position + position / 251);
}

int main(int argc, char** argv) {
  static unsigned char out[kLargest];
  static unsigned char in[kLargest];
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int rounds = argc > 1 ? atoi(argv[1]) : 1;
  const int left = (rank + size - 1) % size;
  for (int round = 0; round < rounds; ++round) {
    const int length = 1 << round % kSizes;
    for (int i = 0; i < length; ++i) out[i] = pattern(rank, round, i);
    MPI_Sendrecv(out, length, MPI_BYTE, (rank + 1) % size, 0, in, length, MPI_BYTE, left, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < length; ++i) {
      if (in[i] != pattern(left, round, i)) MPI_Abort(MPI_COMM_WORLD, 1);
    }
    usleep(1000);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) printf("%d rounds checked\n", rounds);
  MPI_Finalize();
  return 0;
}
