/* The first and the last rank of a job talk, by every kind of header. No other rank need exist. */
#include "common.h"

enum { kLongest = 300000 };

static void send_all_ways(const char* out, int bytes, int to) {
  MPI_Request request;
  MPI_Send(out, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD);
  MPI_Ssend(out, bytes, MPI_BYTE, to, 1, MPI_COMM_WORLD);
  MPI_Isend(out, bytes, MPI_BYTE, to, 2, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void receive_all_ways(char* in, int bytes, int from, int named) {
  for (int tag = 0; tag < 3; ++tag) {
    MPI_Status status;
    if (tag == 1) {
      MPI_Probe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
      CHECK(status.MPI_SOURCE == from);
    }
    memset(in, 0, bytes);
    MPI_Recv(in, bytes, MPI_BYTE, named, tag, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_SOURCE == from && matches(in, bytes, from));
  }
}

int main(void) {
  const int lengths[] = {8, 8, 10000, kLongest};
  start(MPI_THREAD_SINGLE);
  const int peer = ranks - 1 - rank;
  char* out = filled(kLongest, rank);
  char* in = filled(kLongest, 0);
  for (int round = 0; round < 8; ++round) {
    const int bytes = lengths[round / 2];
    if (rank == 0) send_all_ways(out, bytes, peer);
    receive_all_ways(in, bytes, peer, round % 2 == 0 ? MPI_ANY_SOURCE : peer);
    if (rank != 0) send_all_ways(out, bytes, peer);
  }
  printf("rank %d heard from rank %d\n", rank, peer);
  free(in);
  free(out);
  return MPI_Finalize();
}
