/* First contacts and round trips, some of them beside a host that is dead. Rank 0 prints the
 * longest of each in seconds, which only maint/contacts judges. */
#include <unistd.h>

#include "mpi/common.h"

#define WORLD MPI_COMM_WORLD

enum { kVictim = 1, kPing = 1, kLastPing = 2, kTurn = 3, kTime = 4 };

static double longer(double a, double b) {
  return a > b ? a : b;
}

static double round_trip(int peer, int tag) {
  const double began = now();
  send_checked(8, peer, tag, WORLD);
  receive_checked(8, peer, tag, WORLD);
  return now() - began;
}

static int answer(int peer) {
  MPI_Status status;
  MPI_Probe(peer, MPI_ANY_TAG, WORLD, &status);
  receive_checked(8, peer, status.MPI_TAG, WORLD);
  send_checked(8, peer, status.MPI_TAG, WORLD);
  return status.MPI_TAG;
}

static void first_contact(void) {
  if (rank == 1) answer(0);
  if (rank == 0) printf("first contact %.4f\n", round_trip(1, kPing));
  (rank == 0 ? send_checked : receive_checked)(300000, 1 - rank, 0, WORLD);
}

/* Rank 0 meets the live ranks in turn. It calls the even ones, and the odd ones call it. */
static void meet_the_living(void) {
  double contact = 0;
  double trip = 0;
  for (int peer = kVictim + 1; peer < ranks; ++peer) {
    double took = 0;
    if (peer % 2 == 0) {
      took = round_trip(peer, kPing);
    } else {
      answer(peer);
      MPI_Recv(&took, 1, MPI_DOUBLE, peer, kTime, WORLD, MPI_STATUS_IGNORE);
    }
    contact = longer(contact, took);
    for (const double end = now() + 0.3; now() < end; pause_for(0.002)) {
      trip = longer(trip, round_trip(peer, kPing));
    }
    round_trip(peer, kLastPing);
  }
  printf("the living went on: first contact %.4f round trip %.4f\n", contact, trip);
  fflush(stdout);
  /* MPI_Finalize would wait for the send to the victim. */
  MPI_Abort(WORLD, 0);
}

static void be_met(void) {
  if (rank % 2 == 1) {
    receive_checked(0, rank - 1, kTurn, WORLD);
    const double took = round_trip(0, kPing);
    MPI_Send(&took, 1, MPI_DOUBLE, 0, kTime, WORLD);
  }
  while (answer(0) != kLastPing) continue;
  if (rank % 2 == 0 && rank + 1 < ranks) send_checked(0, rank + 1, kTurn, WORLD);
}

/* The victim was never reachable. A send to it stays open while the others talk. */
static void dead_host(void) {
  if (rank == 0) {
    MPI_Request request;
    MPI_Issend(NULL, 0, MPI_BYTE, kVictim, 0, WORLD, &request);
    int done = 0;
    for (const double end = now() + 0.2; now() < end; pause_for(0.002)) {
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    CHECK(!done);
    meet_the_living();
  }
  if (rank != kVictim) be_met();
  for (;;) pause();
}

/* The victim calls rank 0 until the script's fault cuts it off. */
static void dying_host(void) {
  while (rank == kVictim) round_trip(0, kPing);
  for (double heard = -1; rank == 0 && (heard < 0 || now() < heard + 1);) {
    int waiting = 0;
    MPI_Iprobe(kVictim, kPing, WORLD, &waiting, MPI_STATUS_IGNORE);
    if (!waiting) continue;
    answer(kVictim);
    heard = now();
  }
  dead_host();
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"first-contact", first_contact},
                                {"dead-host", dead_host},
                                {"dying-host", dying_host},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
