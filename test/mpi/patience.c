/* Healthy jobs in which a peer is silent for longer than RECOVERY_TIMEOUT, which the script sets to
 * one second, or in which it is hard to find. */
#include "common.h"

#define WORLD MPI_COMM_WORLD

enum { kLarge = 1 << 20 };

static void talk_twice(void) {
  MPI_Barrier(WORLD);
  pause_for(3);
  MPI_Barrier(WORLD);
}

/* A fault has come and gone before anyone is in touch. */
static void late_contact(void) {
  int out[64];
  int in[64];
  pause_for(1.5);
  for (int peer = 0; peer < ranks; ++peer) out[peer] = rank;
  MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
  for (int peer = 0; peer < ranks; ++peer) CHECK(in[peer] == peer);
}

/* Neither rank is a name server, and the one that has moved does not know whom to expect. */
static void strangers(void) {
  pause_for(1.5);
  if (rank == 4) send_checked(8, 1, 0, WORLD);
  if (rank == 1) receive_checked(8, MPI_ANY_SOURCE, 0, WORLD);
  MPI_Barrier(WORLD);
}

static void early_finalize(void) {
  MPI_Request request;
  MPI_Status status;
  int flag = 0;
  if (rank != 0) return;
  MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
  for (const double end = now() + 5; now() < end; pause_for(0.0005))
    MPI_Test(&request, &flag, &status);
  CHECK(cancel_and_wait(&request));
}

static void stopped_sender(void) {
  if (rank == 1) stop_for(5);
  (rank == 1 ? send_checked : receive_checked)(kLarge, 1 - rank, 0, WORLD);
}

static void stopped_receiver(void) {
  if (rank == 1) stop_for(4);
  if (rank == 0) pause_for(1);
  (rank == 0 ? send_checked : receive_checked)(kLarge, 1 - rank, 0, WORLD);
}

static void stopped_acquaintance(void) {
  MPI_Barrier(WORLD);
  pause_for(0.2);
  stopped_receiver();
}

/* The scheduler stops rank 1 first, and rank 0 with its first send under way. */
static void suspended(void) {
  if (rank == 1) {
    stop_for(3.5);
    receive_checked(kLarge, 0, 0, WORLD);
    return;
  }
  MPI_Request request;
  char* data = filled(kLarge, 0);
  pause_for(0.3);
  MPI_Isend(data, kLarge, MPI_BYTE, 1, 0, WORLD, &request);
  pause_for(0.02);
  stop_for(3);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  free(data);
}

/* Rank 0 waits for long enough to have looked at what it waits for. */
static void wait_for_silent_peer(int source) {
  MPI_Barrier(WORLD);
  if (rank == 1) pause_for(5);
  (rank == 0 ? receive_checked : send_checked)(8, rank == 0 ? source : 0, 0, WORLD);
}

static void wildcard_wait(void) {
  wait_for_silent_peer(MPI_ANY_SOURCE);
}

static void named_wait(void) {
  wait_for_silent_peer(1);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"talk-twice", talk_twice},
                                {"late-contact", late_contact},
                                {"strangers", strangers},
                                {"early-finalize", early_finalize},
                                {"stopped-sender", stopped_sender},
                                {"stopped-receiver", stopped_receiver},
                                {"stopped-acquaintance", stopped_acquaintance},
                                {"suspended", suspended},
                                {"wildcard-wait", wildcard_wait},
                                {"named-wait", named_wait},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
