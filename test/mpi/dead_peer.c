/* Rank 1 becomes unreachable. Requests that involve it must end in an error, and the others must
 * be able to go on. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

#define WORLD MPI_COMM_WORLD

enum { kVictim = 1, kLarge = 1 << 20, kWildcardTag = 50 };

static void expect_failure(MPI_Request* request) {
  CHECK(error_class(MPI_Wait(request, MPI_STATUS_IGNORE)) == MPIX_ERR_PROC_FAILED);
}

/* To a peer that is known to be lost, in each mode, size and shape. */
static void expect_sends_to_fail(char* buffer) {
  int (*const modes[])(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*) = {
      MPI_Isend, MPI_Issend, MPI_Irsend};
  for (int i = 0; i < 3 * 4; ++i) {
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(i % 2 ? 4 : kLarge / 2, 1, 1 + i / 2 % 2, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    int code = modes[i / 4](buffer, 1, type, kVictim, 0, WORLD, &request);
    if (code == MPI_SUCCESS) code = MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(error_class(code) == MPIX_ERR_PROC_FAILED);
    MPI_Type_free(&type);
  }
}

/* The wildcard receive was posted before the loss. */
static void survivors_talk(MPI_Request* wildcard) {
  if (rank == 2) MPI_Send(NULL, 0, MPI_BYTE, 0, kWildcardTag, WORLD);
  CHECK(MPI_Wait(wildcard, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  if (rank == 2 || rank == 3) send_checked(kLarge, 0, 1, WORLD);
  for (int from = 2; rank == 0 && from <= 3; ++from) receive_checked(kLarge, from, 1, WORLD);
}

/* Rank 0 has every kind of request open with the victim. Rank 2 only ever received from it, and
 * rank 3 waits for it without ever having been in touch. */
static void lose_a_peer(void (*vanish)(void)) {
  static char buffers[6][kLarge];
  MPI_Request requests[6];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (rank == kVictim) {
    send_checked(8, 2, 0, WORLD);
    MPI_Isend(buffers[0], kLarge, MPI_BYTE, 0, 7, WORLD, &requests[0]);
    receive_checked(8, 0, 0, WORLD);
    vanish();
    return;
  }
  MPI_Request wildcard = MPI_REQUEST_NULL;
  if (rank == 0) {
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, kWildcardTag, WORLD, &wildcard);
    MPI_Probe(kVictim, 7, WORLD, MPI_STATUS_IGNORE);
    send_checked(8, kVictim, 0, WORLD);
    MPI_Isend(buffers[0], kLarge, MPI_BYTE, kVictim, 1, WORLD, &requests[0]);
    MPI_Issend(buffers[1], 8, MPI_BYTE, kVictim, 2, WORLD, &requests[1]);
    MPI_Irecv(buffers[2], 8, MPI_BYTE, kVictim, 3, WORLD, &requests[2]);
    pause_for(1.2); /* it has vanished by now, so this matches an offer that cannot be read */
    MPI_Irecv(buffers[3], kLarge, MPI_BYTE, kVictim, 7, WORLD, &requests[3]);
    for (int i = 0; i < 4; ++i) expect_failure(&requests[i]);
    CHECK(error_class(MPI_Send(buffers[4], 8, MPI_BYTE, kVictim, 0, WORLD)) ==
          MPIX_ERR_PROC_FAILED);
    expect_sends_to_fail(buffers[4]);
  } else {
    if (rank == 2) receive_checked(8, kVictim, 0, WORLD);
    MPI_Irecv(buffers[0], 8, MPI_BYTE, kVictim, 0, WORLD, &requests[0]);
    expect_failure(&requests[0]);
  }
  survivors_talk(&wildcard);
  CHECK(MPI_Alltoall(buffers[4], 8, MPI_BYTE, buffers[5], 8, MPI_BYTE, WORLD) != MPI_SUCCESS);
  CHECK(MPI_Allreduce(buffers[4], buffers[5], 1, MPI_INT, MPI_SUM, WORLD) != MPI_SUCCESS);
  CHECK(error_class(MPI_Barrier(WORLD)) != MPI_SUCCESS);
  if (rank == 0) printf("the survivors went on\n");
}

static void die(void) {
  raise(SIGKILL);
}

/* The script cuts its ports. It finds that it has lost the others in turn. */
static void live_on(void) {
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_BYTE, 0, 99, WORLD, &request);
  expect_failure(&request);
}

static void killed(void) {
  lose_a_peer(die);
}

static void quit(void) {
  _exit(0);
}

/* The launcher sees this one go, and tells the others. */
static void exits(void) {
  lose_a_peer(quit);
}

static void cut_off(void) {
  lose_a_peer(live_on);
}

/* The victim dies while the others wait in an all-to-all, with all their connections made. */
static void killed_in_all_to_all(void) {
  enum { kRanks = 4, kRounds = 3 };
  const int out[kRanks] = {0};
  int in[kRanks];
  CHECK(ranks == kRanks);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int round = 0; round < kRounds; ++round) {
    CHECK(MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD) == MPI_SUCCESS);
  }
  if (rank == kVictim) {
    pause_for(0.5);
    die();
  }
  CHECK(error_class(MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD)) == MPIX_ERR_PROC_FAILED);
  if (rank == 0) printf("the survivors went on\n");
}

/* Computing for several timeouts, with and without a connection, is not being dead. */
static void slow(void) {
  if (rank == 0) {
    receive_checked(8, 1, 0, WORLD);
    pause_for(5);
    receive_checked(kLarge, 1, 1, WORLD);
    send_checked(8, 2, 2, WORLD);
  } else if (rank == 1) {
    send_checked(8, 0, 0, WORLD);
    send_checked(kLarge, 0, 1, WORLD);
  } else {
    receive_checked(8, 0, 2, WORLD);
  }
}

/* Hydra ends the whole job when a signal ends a rank. So the rank is a child here, and its parent
 * keeps the launcher from knowing, as a crashed node would, until the survivors are done. */
static void hide_from_launcher(void) {
  int status = 0;
  if (fork() == 0) return;
  wait(&status);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) pause_for(12);
  exit(WIFEXITED(status) ? WEXITSTATUS(status) : 0);
}

int main(int argc, char** argv) {
  if (argc > 1 && strstr(argv[1], "killed") != NULL) hide_from_launcher();
  const Scenario scenarios[] = {{"killed", killed}, {"killed-in-all-to-all", killed_in_all_to_all},
                                {"exits", exits},   {"cut-off", cut_off},
                                {"slow", slow},     {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
