/* Many messages, many senders and many peers, for pools, queues and adapters that are too small.
 *
 * usage: crowd SCENARIO [NUMBER] */
#include "../mpi/common.h"

#define WORLD MPI_COMM_WORLD

static int number;

/* Every rank posts all its sends to all the others before it receives anything. */
static void post_all_then_receive(int messages, int least_bytes) {
  enum { kSizes = 3 };
  MPI_Request* requests = calloc((size_t)ranks * messages, sizeof *requests);
  char* buffers[kSizes];
  int posted = 0;
  for (int size = 0; size < kSizes; ++size) buffers[size] = filled(least_bytes + size, size);
  for (int i = 0; i < messages; ++i) {
    const int size = i % kSizes;
    for (int to = 0; to < ranks; ++to) {
      if (to == rank) continue;
      MPI_Isend(buffers[size], least_bytes + size, MPI_BYTE, to, size, WORLD, &requests[posted++]);
    }
  }
  for (int i = 0; i < messages; ++i) {
    for (int from = 0; from < ranks; ++from) {
      if (from != rank) receive_checked(least_bytes + i % kSizes, from, i % kSizes, WORLD);
    }
  }
  for (int i = 0; i < posted; ++i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  for (int size = 0; size < kSizes; ++size) free(buffers[size]);
  free(requests);
}

/* One byte under, at and over a threshold of NUMBER bytes. */
static void near_threshold(void) {
  post_all_then_receive(2000, number - 1);
}

/* NUMBER messages each way, of a packet each. */
static void both_ways(void) {
  post_all_then_receive(number, 6000);
}

/* Rank 0 is outside MPI for NUMBER seconds while the others burst at it. */
static void absent(void) {
  enum { kMessages = 300, kBytes = 6000 };
  if (rank != 0) send_checked(8, 0, 0, WORLD);
  for (int peer = 1; rank == 0 && peer < ranks; ++peer) receive_checked(8, peer, 0, WORLD);
  double began = now();
  for (int peer = 1; rank == 0 && peer < ranks; ++peer) {
    MPI_Send(&began, 1, MPI_DOUBLE, peer, 0, WORLD);
  }
  if (rank != 0) MPI_Recv(&began, 1, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 0) pause_for(number);
  for (int i = 0; i < kMessages; ++i) {
    if (rank != 0) send_checked(kBytes, 0, i, WORLD);
    for (int from = 1; rank == 0 && from < ranks; ++from) receive_checked(kBytes, from, i, WORLD);
  }
  CHECK(rank == 0 || now() - began > number); /* it was held back */
}

static void ring(void) {
  for (int lap = 0; lap < 3; ++lap) {
    if (rank != 0) receive_checked(50000, rank - 1, lap, WORLD);
    send_checked(50000, (rank + 1) % ranks, lap, WORLD);
    if (rank == 0) receive_checked(50000, ranks - 1, lap, WORLD);
  }
}

static void all_to_all(void) {
  for (int bytes = 100; bytes <= 40000; bytes *= 20) {
    char* out = filled((size_t)ranks * bytes, 0);
    char* in = filled((size_t)ranks * bytes, 0);
    for (int to = 0; to < ranks; ++to) fill(out + to * bytes, bytes, rank * ranks + to);
    MPI_Alltoall(out, bytes, MPI_BYTE, in, bytes, MPI_BYTE, WORLD);
    for (int from = 0; from < ranks; ++from) {
      CHECK(matches(in + from * bytes, bytes, from * ranks + rank));
    }
    free(out);
    free(in);
  }
}

/* For NUMBER seconds, numbered messages of both kinds go both ways, several at a time. */
static void steady(void) {
  const double ends = now() + number;
  for (int round = 0, going = 1; going; ++round) {
    for (int i = 0; i < 8; ++i) {
      const int tag = (round * 8 + i) % 30000;
      (rank == round % 2 ? send_checked : receive_checked)(i == 5 ? 100000 : 900, 1 - rank, tag,
                                                           WORLD);
    }
    going = now() < ends;
    MPI_Bcast(&going, 1, MPI_INT, 0, WORLD);
    pause_for(0.002);
  }
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"near-threshold", near_threshold},
                                {"both-ways", both_ways},
                                {"absent", absent},
                                {"ring", ring},
                                {"all-to-all", all_to_all},
                                {"steady", steady},
                                {NULL, NULL}};
  number = argc > 2 ? atoi(argv[2]) : 0;
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
