/* Small collectives, in which some ranks take the netmod's short cuts and others ch3's own path. */
#include "common.h"

enum { kMostRanks = 9, kLongest = 257, kRounds = 20 };

static uint64_t seed(int round, int from, int to) {
  return ((uint64_t)round * kMostRanks + from) * kMostRanks + to;
}

/* A derived type keeps a rank off the short cut. */
static void exchange(MPI_Comm comm, int size, int bytes, int round) {
  char out[kMostRanks * kLongest];
  char in[kMostRanks * kLongest + 1];
  MPI_Datatype block;
  MPI_Type_contiguous(bytes, MPI_BYTE, &block);
  MPI_Type_commit(&block);
  memset(in, 0x5a, sizeof in);
  for (int to = 0; to < size; ++to) fill(out + (size_t)to * bytes, bytes, seed(round, rank, to));
  if (round % (size + 1) == rank) {
    MPI_Alltoall(out, 1, block, in, 1, block, comm);
  } else {
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, comm);
  }
  for (int from = 0; from < size; ++from) {
    CHECK(matches(in + (size_t)from * bytes, bytes, seed(round, from, rank)));
  }
  CHECK(in[(size_t)size * bytes] == 0x5a);

  const int root = round % size;
  fill(in, bytes, seed(round, rank, rank));
  if (round % (size + 1) == rank) {
    MPI_Bcast(in, 1, block, root, comm);
  } else {
    MPI_Bcast(in, bytes, MPI_BYTE, root, comm);
  }
  CHECK(matches(in, bytes, seed(round, root, root)));
  int sum = rank + round;
  MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
  CHECK(sum == size * (size - 1) / 2 + size * round);
  MPI_Type_free(&block);
}

int main(void) {
  const int lengths[] = {1, 8, kLongest - 1, kLongest};
  start(MPI_THREAD_SINGLE);
  CHECK(ranks <= kMostRanks);
  for (int size = 1; size <= ranks; ++size) {
    MPI_Comm comm;
    MPI_Comm_split(MPI_COMM_WORLD, rank < size, rank, &comm);
    for (int round = 0; rank < size && round < kRounds; ++round) {
      for (size_t i = 0; i < sizeof lengths / sizeof *lengths; ++i) {
        exchange(comm, size, lengths[i], round);
      }
    }
    MPI_Comm_free(&comm);
  }
  return MPI_Finalize();
}
