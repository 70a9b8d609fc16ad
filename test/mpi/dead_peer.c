/* Rank 1 becomes unreachable. Requests that involve it must end in an error, and the others must
 * be able to go on. */
#include <sys/wait.h>
#include <unistd.h>

#include "common.h"

#define WORLD MPI_COMM_WORLD

enum { kVictim = 1, kLarge = 1 << 20, kWildcardTag = 50 };

static void expect_failure(MPI_Request* request) {
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  const int code = MPI_Wait(request, MPI_STATUS_IGNORE);
  CHECK(error_class(code) == MPIX_ERR_PROC_FAILED);
  MPI_Error_string(code, text, &length);
  CHECK(strstr(text, "rocess failed") != NULL && strstr(text, "Unknown error class") == NULL);
}

/* To a peer that is known to be lost, in each mode, size and shape. */
static void expect_sends_to_fail(char* buffer) {
  int (*const modes[])(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*) = {
      MPI_Isend, MPI_Issend, MPI_Irsend};
  const int lengths[] = {0, 4, 4, kLarge / 2, kLarge / 2};
  for (int i = 0; i < 3 * 5; ++i) {
    MPI_Datatype type;
    MPI_Request request;
    MPI_Type_vector(lengths[i % 5], 1, 1 + i % 5 % 2, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    int code = modes[i / 5](buffer, 1, type, kVictim, 0, WORLD, &request);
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
 * rank 3 first sends to it once it has gone. */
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
    if (rank == 3) {
      pause_for(1.2);
      CHECK(error_class(MPI_Ssend(NULL, 0, MPI_BYTE, kVictim, 0, WORLD)) == MPIX_ERR_PROC_FAILED);
    }
    expect_failure(&requests[0]);
  }
  survivors_talk(&wildcard);
  CHECK(MPI_Alltoall(buffers[4], 8, MPI_BYTE, buffers[5], 8, MPI_BYTE, WORLD) != MPI_SUCCESS);
  /* In later releases rank 0 stops at its error, and so rank 2 waits for it on any netmod. */
  if (MPICH_NUMVERSION < MPICH_CALC_VERSION(4, 3, 0, 0, 0)) {
    CHECK(MPI_Allreduce(buffers[4], buffers[5], 1, MPI_INT, MPI_SUM, WORLD) != MPI_SUCCESS);
  }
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

enum Epoch { kFence, kStart, kPost, kLock, kLockedBefore, kLockAll, kEpochs };

static void expect_lost(int code) {
  CHECK(error_class(code) == MPIX_ERR_PROC_FAILED);
}

/* The call that reports the loss still completes what has access, and fails what waits for it. */
static void get_from_survivors(MPI_Win locked) {
  static char buffers[2][kLarge];
  MPI_Request ungranted;
  MPI_Get(buffers[0], 8, MPI_BYTE, 2, 0, 8, MPI_BYTE, locked);
  CHECK(MPI_Win_flush(2, locked) == MPI_SUCCESS);
  MPI_Get(buffers[0], kLarge, MPI_BYTE, 2, 0, kLarge, MPI_BYTE, locked);
  MPI_Rget(buffers[1], kLarge, MPI_BYTE, 3, 0, kLarge, MPI_BYTE, locked, &ungranted);
  expect_lost(MPI_Win_flush_all(locked));
  CHECK(matches(buffers[0], kLarge, 2));
  int done = 0;
  const int code = MPI_Test(&ungranted, &done, MPI_STATUS_IGNORE);
  CHECK(code != MPI_SUCCESS || (done && matches(buffers[1], kLarge, 3)));
}

static void lose_a_target(MPI_Win windows[kEpochs], MPI_Group victim) {
  static char buffers[kEpochs][kLarge];
  MPI_Request gets[2];
  MPI_Request cancelled;
  int done = 0;
  MPI_Win_start(victim, 0, windows[kStart]);
  MPI_Win_post(victim, 0, windows[kPost]);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, kVictim, 0, windows[kLock]);
  MPI_Win_lock_all(0, windows[kLockAll]);
  MPI_Isend(buffers[0], 1000, MPI_BYTE, kVictim, 0, WORLD, &cancelled);
  MPI_Cancel(&cancelled);
  MPI_Rget(buffers[kLock], 8, MPI_BYTE, kVictim, 0, 8, MPI_BYTE, windows[kLock], &gets[0]);
  MPI_Rget(buffers[kLockedBefore], kLarge, MPI_BYTE, kVictim, 0, kLarge, MPI_BYTE,
           windows[kLockedBefore], &gets[1]);
  MPI_Get(buffers[kFence], 8, MPI_BYTE, kVictim, 0, 8, MPI_BYTE, windows[kFence]);
  MPI_Put(buffers[kStart], kLarge, MPI_BYTE, kVictim, 0, kLarge, MPI_BYTE, windows[kStart]);
  MPI_Accumulate(buffers[kLockAll], 1, MPI_INT, kVictim, 0, 1, MPI_INT, MPI_SUM, windows[kLockAll]);

  expect_lost(MPI_Win_flush(kVictim, windows[kLockedBefore]));
  for (int i = 0; i < 2; ++i) expect_failure(&gets[i]);
  expect_failure(&cancelled);
  expect_lost(MPI_Put(buffers[kLock], 8, MPI_BYTE, kVictim, 0, 8, MPI_BYTE, windows[kLock]));
  expect_lost(MPI_Win_flush_local(kVictim, windows[kLock]));
  expect_lost(MPI_Win_unlock(kVictim, windows[kLock]));
  expect_lost(MPI_Win_flush_all(windows[kLockAll]));
  get_from_survivors(windows[kLockAll]);
  expect_lost(MPI_Win_unlock_all(windows[kLockAll]));
  expect_lost(MPI_Win_complete(windows[kStart]));
  expect_lost(MPI_Win_test(windows[kPost], &done));
  expect_lost(MPI_Win_wait(windows[kPost]));

  MPI_Win_lock(MPI_LOCK_SHARED, 2, 0, windows[kLock]);
  MPI_Get(buffers[kLock], kLarge, MPI_BYTE, 2, 0, kLarge, MPI_BYTE, windows[kLock]);
  CHECK(MPI_Win_unlock(2, windows[kLock]) == MPI_SUCCESS && matches(buffers[kLock], kLarge, 2));
}

/* Rank 0 has an epoch of every kind open with the victim, and afterwards still reads from rank 2.
 */
static void killed_as_target(void) {
  MPI_Win windows[kEpochs];
  MPI_Group everyone;
  MPI_Group victim;
  char* exposed = filled(kLarge, rank);
  char word[8];
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_group(WORLD, &everyone);
  MPI_Group_incl(everyone, 1, (int[]){kVictim}, &victim);
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    MPI_Win_create(exposed, kLarge, 1, MPI_INFO_NULL, WORLD, &windows[epoch]);
    MPI_Win_set_errhandler(windows[epoch], MPI_ERRORS_RETURN);
  }
  MPI_Win_fence(0, windows[kFence]);
  MPI_Win_lock(MPI_LOCK_SHARED, kVictim, 0, windows[kLockedBefore]);
  MPI_Get(word, 8, MPI_BYTE, kVictim, 0, 8, MPI_BYTE, windows[kLockedBefore]);
  CHECK(MPI_Win_flush(kVictim, windows[kLockedBefore]) == MPI_SUCCESS);
  MPI_Barrier(WORLD);
  pause_for(rank == kVictim ? 0.2 : 0.5);
  if (rank == kVictim) die();
  if (rank == 0) {
    lose_a_target(windows, victim);
    for (int peer = 2; peer < ranks; ++peer) send_checked(8, peer, 0, WORLD);
  } else {
    receive_checked(8, 0, 0, WORLD);
    expect_lost(MPI_Ssend(NULL, 0, MPI_BYTE, kVictim, 0, WORLD));
  }
  CHECK(MPI_Win_fence(0, windows[kFence]) != MPI_SUCCESS);
  if (rank == 0) printf("the survivors went on\n");
}

/* The victim has acknowledged all that was sent. */
static void killed_receiver(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  if (rank == kVictim) {
    MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
    pause_for(0.3);
    die();
  }
  expect_lost(MPI_Ssend(NULL, 0, MPI_BYTE, kVictim, 0, WORLD));
  printf("the survivors went on\n");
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
  const Scenario scenarios[] = {{"killed", killed},
                                {"killed-in-all-to-all", killed_in_all_to_all},
                                {"exits", exits},
                                {"cut-off", cut_off},
                                {"slow", slow},
                                {"killed-as-target", killed_as_target},
                                {"killed-receiver", killed_receiver},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
