/* Rank 1 floods rank 0 with messages that it has not asked for. Rank 2 is the third party. */
#include <poll.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "common.h"

enum { kFlood, kLast };

static long peak_mib(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024;
}

static void send_flood(int count, int bytes) {
  int message[256] = {0};
  for (int i = 0; i < count; ++i) {
    message[0] = message[bytes / 4 - 1] = i;
    MPI_Send(message, bytes, MPI_BYTE, 0, kFlood, MPI_COMM_WORLD);
  }
}

static void receive_flood(int count, int bytes) {
  int message[256];
  for (int i = 0; i < count; ++i) {
    CHECK(MPI_Recv(message, bytes, MPI_BYTE, 1, kFlood, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ==
          MPI_SUCCESS);
    CHECK(message[0] == i && message[bytes / 4 - 1] == i);
  }
}

static void wait_for_third_rank(double seconds) {
  if (rank == 0) receive_checked(8, 2, 0, MPI_COMM_WORLD);
  if (rank != 2) return;
  pause_for(seconds);
  send_checked(8, 0, 0, MPI_COMM_WORLD);
}

static void bounded(int count, int bytes) {
  const long before = peak_mib();
  if (rank == 1) send_flood(count, bytes);
  wait_for_third_rank(2);
  if (rank == 0) receive_flood(count, bytes);
  printf("rank %d grew by %ld MiB\n", rank, peak_mib() - before);
  CHECK(peak_mib() - before < 300);
}

static void gibibyte(void) {
  bounded(1 << 20, 1024);
}

static void millions(void) {
  bounded(5000000, 8);
}

enum Way { kRecv, kAnySource, kProbe, kAnyProbe, kIprobe, kMprobe, kImprobe, kSsend, kRma, kWays };

static void wait_behind_flood(enum Way way, MPI_Win window, MPI_Group flooder) {
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Comm world = MPI_COMM_WORLD;
  MPI_Status status;
  int found = 0;
  if (way == kSsend) {
    MPI_Ssend(NULL, 0, MPI_INT, 1, kLast, world);
    return;
  }
  if (way == kRma) {
    MPI_Win_post(flooder, 0, window);
    MPI_Win_wait(window);
    return;
  }
  const int source = way == kAnySource || way == kAnyProbe ? MPI_ANY_SOURCE : 1;
  if (way == kProbe || way == kAnyProbe) MPI_Probe(source, kLast, world, &status);
  if (way == kMprobe) MPI_Mprobe(source, kLast, world, &message, &status);
  while (way == kIprobe && !found) MPI_Iprobe(source, kLast, world, &found, &status);
  while (way == kImprobe && !found) MPI_Improbe(source, kLast, world, &found, &message, &status);
  if (message != MPI_MESSAGE_NULL) {
    MPI_Mrecv(NULL, 0, MPI_INT, &message, &status);
  } else {
    MPI_Recv(NULL, 0, MPI_INT, source, kLast, world, &status);
  }
}

static void end_flood(enum Way way, MPI_Win window, MPI_Group victim) {
  if (way == kSsend) {
    MPI_Recv(NULL, 0, MPI_INT, 0, kLast, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else if (way == kRma) {
    MPI_Win_start(victim, 0, window);
    MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
    MPI_Win_complete(window);
  } else {
    MPI_Send(NULL, 0, MPI_INT, 0, kLast, MPI_COMM_WORLD);
  }
}

/* Every way of waiting for the flooder, begun before it is held back and after. The script sets a
 * budget far below the flood, so a wait that goes unseen is a hang. */
static void awaited(void) {
  enum { kMessages = 20000 };
  int exposed = 0;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Group everyone;
  MPI_Group other;
  MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Comm_group(MPI_COMM_WORLD, &everyone);
  MPI_Group_incl(everyone, 1, (int[]){rank == 0}, &other);
  for (int turn = 0; turn < 2 * kWays; ++turn) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) send_flood(kMessages, 8);
    if (rank == 1) end_flood(turn / 2, window, other);
    if (turn % 2 == 1) wait_for_third_rank(0.1);
    if (rank == 0) wait_behind_flood(turn / 2, window, other);
    if (rank == 0) receive_flood(kMessages, 8);
  }
  CHECK(exposed == (rank == 0));
  MPI_Group_free(&other);
  MPI_Group_free(&everyone);
  MPI_Win_free(&window);
}

/* What rank 0 waits for lies behind more messages than MPICH has requests. */
static void overflow(void) {
  enum { kMessages = 400000 };
  MPI_Request last = MPI_REQUEST_NULL;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  if (rank == 1) send_flood(kMessages, 8);
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, kLast, MPI_COMM_WORLD);
  if (rank != 0) return;
  MPI_Irecv(NULL, 0, MPI_INT, 1, kLast, MPI_COMM_WORLD, &last);
  const int fits = MPICH_NUMVERSION >= MPICH_CALC_VERSION(4, 3, 0, 0, 0); /* 33 million requests */
  CHECK(error_class(MPI_Wait(&last, MPI_STATUS_IGNORE)) == (fits ? MPI_SUCCESS : MPI_ERR_NO_MEM));
  receive_flood(kMessages, 8); /* nothing is lost */
  CHECK(MPI_Wait(&last, MPI_STATUS_IGNORE) == MPI_SUCCESS);
}

static void dawdle(int number) {
  (void)number;
  poll(NULL, 0, 40);
}

/* With long gaps between its polls, a rank lets in at once more than it has requests for. */
static void overflow_slowly(void) {
  const struct itimerval often = {{0, 50000}, {0, 50000}};
  if (rank == 0) CHECK(signal(SIGALRM, dawdle) != SIG_ERR);
  if (rank == 0) CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
  overflow();
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
}

/* A receive for the flooder's last word is posted all along. */
static void stop_posted(void) {
  MPI_Request stop = MPI_REQUEST_NULL;
  if (rank == 0) MPI_Irecv(NULL, 0, MPI_INT, 1, kLast, MPI_COMM_WORLD, &stop);
  bounded(1 << 20, 1024);
  if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, kLast, MPI_COMM_WORLD);
  MPI_Wait(&stop, MPI_STATUS_IGNORE);
}

/* Far more is on its way than MPICH has requests, and all of it comes in one poll. */
static void fan_in(void) {
  enum { kMessages = 150000 };
  int next[8] = {0};
  for (int peer = 1; peer < ranks; ++peer) {
    if (rank == 0) receive_checked(8, peer, 0, MPI_COMM_WORLD);
    if (rank == peer) send_checked(8, 0, 0, MPI_COMM_WORLD);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank != 0 && rank != 2) send_flood(kMessages, 4);
  if (rank == 0) pause_for(1.5);
  wait_for_third_rank(2.5);
  for (int left = rank == 0 ? (ranks - 2) * kMessages : 0; left > 0; --left) {
    MPI_Status status;
    int number = -1;
    MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, kFlood, MPI_COMM_WORLD, &status);
    CHECK(number == next[status.MPI_SOURCE]++);
  }
}

/* Replies, locks, collectives, rendezvous and cancels all pass the messages that rank 1 must keep,
 * and so does rank 2, which adds nothing to the queue. */
static void behind(void) {
  enum { kMessages = 20000, kBytes = 16000, kLarge = 1 << 20 };
  static MPI_Request sends[kMessages];
  char* exposed = filled(kLarge, rank);
  char* got = filled(kLarge, 99);
  MPI_Win window;
  MPI_Comm other;
  MPI_Comm_dup(MPI_COMM_WORLD, &other);
  MPI_Win_create(exposed, kLarge, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  const long before = peak_mib();
  for (int i = 0; rank == 1 && i < kMessages; ++i) {
    MPI_Isend(exposed, kBytes, MPI_BYTE, 0, kFlood, MPI_COMM_WORLD, &sends[i]);
  }
  for (int turn = 0; turn < 4; ++turn) {
    MPI_Win_fence(0, window);
    if (rank == 0) MPI_Get(got, kLarge, MPI_BYTE, 1, 0, kLarge, MPI_BYTE, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(rank != 0 || matches(got, kLarge, 1));
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
    MPI_Get(got, kLarge, MPI_BYTE, 0, 0, kLarge, MPI_BYTE, window);
    MPI_Win_unlock(0, window);
    CHECK(matches(got, kLarge, 0));
    for (int from = 1; from <= 2; ++from) {
      if (rank == from) send_checked(kLarge, 0, turn, other);
      if (rank == 0) receive_checked(kLarge, from, turn, other);
    }
  }
  if (rank == 1) {
    MPI_Request request;
    MPI_Isend(exposed, kLarge, MPI_BYTE, 0, 0, other, &request);
    CHECK(cancel_and_wait(&request));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK(rank != 0 || peak_mib() - before < 150); /* the flood is 305 MiB */
  for (int i = 0; rank <= 1 && i < kMessages; ++i) {
    if (rank == 1) MPI_Wait(&sends[i], MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Recv(got, kBytes, MPI_BYTE, 1, kFlood, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  CHECK(matches(got, kBytes, rank == 0));
  MPI_Win_free(&window);
  MPI_Comm_free(&other);
  free(exposed);
  free(got);
}

/* Rank 0 waits for rank 2, which waits for the end of the flood: it needs all of it buffered. */
static void round_about(void) {
  enum { kMessages = 8000 };
  if (rank == 1) send_flood(kMessages, 8);
  if (rank != 0) (rank == 1 ? send_checked : receive_checked)(8, 3 - rank, 0, MPI_COMM_WORLD);
  wait_for_third_rank(0);
  if (rank == 0) receive_flood(kMessages, 8);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"gibibyte", gibibyte},
                                {"millions", millions},
                                {"awaited", awaited},
                                {"overflow", overflow},
                                {"overflow-slowly", overflow_slowly},
                                {"stop-posted", stop_posted},
                                {"fan-in", fan_in},
                                {"behind", behind},
                                {"round-about", round_about},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
