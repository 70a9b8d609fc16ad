/* Loads that strain the SRQ, the credits and the pools. The script that runs them reads the
 * counters. */
#include <unistd.h>

#include "common.h"

/* All ranks burst at rank 0 while it is outside MPI, and then one of them trickles. */
static void burst(void) {
  enum { kBurst = 200, kTrickle = 3000 };
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) pause_for(1);
  for (int i = 0; i < kBurst; ++i) {
    if (rank != 0) send_checked(1000, 0, i, MPI_COMM_WORLD);
    for (int from = 1; rank == 0 && from < ranks; ++from) {
      receive_checked(1000, from, i, MPI_COMM_WORLD);
    }
  }
  /* Long enough for the fill level to halve its way down, and its regions to fall idle. */
  for (int i = 0; i < kTrickle && rank == 0; ++i) receive_checked(8, 1, i, MPI_COMM_WORLD);
  for (int i = 0; i < kTrickle && rank == 1; ++i) {
    send_checked(8, 0, i, MPI_COMM_WORLD);
    pause_for(0.003);
  }
  if (rank > 1) pause_for(0.003 * kTrickle);
}

/* Every rank posts many windows' worth of sends to every other before it receives anything. */
static void flood(void) {
  enum { kMessages = 1000 };
  static const int sizes[] = {8, 1000, 16000, 64};
  MPI_Request* requests = calloc((size_t)ranks * kMessages, sizeof *requests);
  char* buffers[kMessages];
  int count = 0;
  for (int i = 0; i < kMessages; ++i) {
    buffers[i] = filled(sizes[i % 4], i);
    for (int to = 0; to < ranks; ++to) {
      if (to == rank) continue;
      MPI_Isend(buffers[i], sizes[i % 4], MPI_BYTE, to, i, MPI_COMM_WORLD, &requests[count++]);
    }
  }
  for (int i = 0; i < kMessages; ++i) {
    for (int from = 0; from < ranks; ++from) {
      if (from != rank) receive_checked(sizes[i % 4], from, i, MPI_COMM_WORLD);
    }
  }
  for (int i = 0; i < count; ++i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
  for (int i = 0; i < kMessages; ++i) free(buffers[i]);
  free(requests);
}

/* A few packets to each peer: too few for any of them to return a batch of credits. They first
 * connect, so that the packets then leave together. */
static void fan_out(void) {
  enum { kPackets = 5 };
  if (rank != 0) {
    send_checked(8, 0, 0, MPI_COMM_WORLD);
    for (int i = 0; i < kPackets; ++i) receive_checked(500, 0, i, MPI_COMM_WORLD);
    return;
  }
  for (int from = 1; from < ranks; ++from) receive_checked(8, from, 0, MPI_COMM_WORLD);
  for (int to = 1; to < ranks; ++to) {
    for (int i = 0; i < kPackets; ++i) send_checked(500, to, i, MPI_COMM_WORLD);
  }
}

/* Rank 0 leaves MPI as soon as its first send has returned. */
static void sleeper(void) {
  double sent = 0;
  double arrived = 0;
  if (rank == 0) {
    send_checked(12000, 1, 0, MPI_COMM_WORLD);
    sent = now();
    pause_for(2);
  } else {
    receive_checked(12000, 0, 0, MPI_COMM_WORLD);
    arrived = now();
  }
  MPI_Bcast(&sent, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
  if (rank == 1) printf("arrived %.6f s after the send returned\n", arrived - sent);
  CHECK(rank == 0 || arrived - sent < 0.5);
}

/* Rank 1 starts a large receive, and stays outside MPI until rank 0's send has returned. */
static void absent_receiver(void) {
  enum { kBytes = 4 << 20 };
  char flag[] = "/tmp/ibnem-absent-XXXXXX";
  CHECK(rank == 0 || close(mkstemp(flag)) == 0);
  MPI_Bcast(flag, sizeof flag, MPI_CHAR, 1, MPI_COMM_WORLD);
  if (rank == 0) {
    send_checked(kBytes, 1, 0, MPI_COMM_WORLD);
    CHECK(unlink(flag) == 0);
    return;
  }
  char* buffer = filled(kBytes, 1);
  MPI_Request request;
  MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Irecv(buffer, kBytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
  for (int left = 6000; left > 0 && access(flag, F_OK) == 0; --left) pause_for(0.01);
  CHECK(unlink(flag) != 0);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(matches(buffer, kBytes, 0));
  free(buffer);
}

/* The job opens with every rank contacting every other. */
static void all_to_all(void) {
  enum { kBytes = 1000 };
  char* out = filled((size_t)ranks * kBytes, 0);
  char* in = filled((size_t)ranks * kBytes, 0);
  for (int to = 0; to < ranks; ++to) fill(out + to * kBytes, kBytes, rank * ranks + to);
  MPI_Alltoall(out, kBytes, MPI_BYTE, in, kBytes, MPI_BYTE, MPI_COMM_WORLD);
  for (int from = 0; from < ranks; ++from) {
    CHECK(matches(in + from * kBytes, kBytes, from * ranks + rank));
  }
  free(out);
  free(in);
}

/* Enough large messages one way that those before the rails are up hardly count. */
static void large(void) {
  for (int i = 0; i < 200; ++i) {
    (rank == 0 ? send_checked : receive_checked)(1 << 20, 1 - rank, i, MPI_COMM_WORLD);
  }
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"burst", burst},
                                {"flood", flood},
                                {"large", large},
                                {"fan-out", fan_out},
                                {"sleeper", sleeper},
                                {"all-to-all", all_to_all},
                                {"absent-receiver", absent_receiver},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
