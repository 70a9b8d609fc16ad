/* Ranks are killed at each step of a rendezvous: victim N dies just before or just after one of its
 * posts to the adapter, at the Nth such moment. Every request of the survivors must end, with the
 * right data or with an error.
 *
 * usage: killed FOLDER
 * Rank 0 sends to the victims and receives from them. Rank 1 only receives. */
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../census.h"
#include "../mpi/common.h"

#define WORLD MPI_COMM_WORLD

enum { kSurvivors = 2, kInts = 6000, kKinds = 2, kOutOfSteps = 7 };

typedef struct {
  int data[2 * kInts];
  MPI_Request request;
  int stride; /* 1 moves by RDMA read, and 2 by copy */
  int received;
} Message;

static atomic_int steps_left;
static MPI_Datatype strided;

static void step(void) {
  if (steps_left > 0 && --steps_left == 0) raise(SIGKILL);
}

/* Starts one message of each kind, and returns the place for the next. */
static Message* begin(Message* message, int peer, int receives) {
  for (int stride = 1; stride <= kKinds; ++stride, ++message) {
    const int count = stride == 1 ? kInts : 1;
    const MPI_Datatype type = stride == 1 ? MPI_INT : strided;
    message->stride = stride;
    message->received = receives;
    for (int i = 0; !receives && i < kInts; ++i) message->data[i * stride] = i + 1;
    CHECK((receives ? MPI_Irecv(message->data, count, type, peer, stride, WORLD, &message->request)
                    : MPI_Isend(message->data, count, type, peer, stride, WORLD,
                                &message->request)) == MPI_SUCCESS);
  }
  return message;
}

/* Returns how many failed. */
static int finish(Message* message, const Message* end) {
  int failures = 0;
  for (; message != end; ++message) {
    /* MPI_Wait would lose the class of an error that has left MPICH's ring of the latest 128. */
    MPI_Status status;
    const int failed = MPI_Waitall(1, &message->request, &status) != MPI_SUCCESS;
    const int class = failed ? error_class(status.MPI_ERROR) : MPI_SUCCESS;
    CHECK(class == MPI_SUCCESS || class == MPIX_ERR_PROC_FAILED);
    failures += class != MPI_SUCCESS;
    for (int i = 0; class == MPI_SUCCESS && message->received && i < kInts; ++i) {
      CHECK(message->data[i * message->stride] == i + 1);
    }
  }
  return failures;
}

static void victim(Message* messages) {
  send_checked(8, 1, 0, WORLD);
  send_checked(8, 0, 0, WORLD);
  MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  steps_left = rank - kSurvivors + 1;
  CHECK(finish(messages, begin(begin(begin(messages, 0, 0), 1, 0), 0, 1)) == 0);
  _exit(kOutOfSteps);
}

static void survivor(Message* messages) {
  Message* end = messages;
  for (int peer = kSurvivors; peer < ranks; ++peer) receive_checked(8, peer, 0, WORLD);
  for (int peer = kSurvivors; peer < ranks; ++peer) {
    end = begin(end, peer, 1);
    if (rank == 0) end = begin(end, peer, 0);
    if (rank == 0) MPI_Send(NULL, 0, MPI_BYTE, peer, 0, WORLD);
  }
  const int failures = finish(messages, end);
  if (rank == 1) send_checked(100000, 0, 0, WORLD);
  if (rank == 0) receive_checked(100000, 1, 0, WORLD);
  printf("rank %d survived: %d failed, %d completed\n", rank, failures,
         (int)(end - messages) - failures);
  fflush(stdout);
}

/* Hydra would end the job, or tell the survivors. So each rank is a child, and its parent keeps the
 * launcher from knowing, as a crashed node would, until both survivors have left their mark. */
static void hide_from_launcher(void) {
  int status = 0;
  if (fork() == 0) return;
  wait(&status);
  const int killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  if (!killed && !(WIFEXITED(status) && WEXITSTATUS(status) == kOutOfSteps)) {
    exit(mkdir("first", 0700) != 0 && mkdir("second", 0700) != 0 ? 1 : status != 0);
  }
  puts(killed ? "a victim was killed" : "a victim outlived every step");
  fflush(stdout);
  signal(SIGUSR1, SIG_IGN); /* Hydra's notice that a rank has gone */
  while (access("second", F_OK) != 0) pause_for(0.05);
  exit(0);
}

int main(int argc, char** argv) {
  if (argc != 2 || chdir(argv[1]) != 0) return 2;
  hide_from_launcher();
  watch_posts(step);
  start(MPI_THREAD_SINGLE);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  MPI_Type_vector(kInts, 1, 2, MPI_INT, &strided);
  MPI_Type_commit(&strided);
  Message* messages = calloc((size_t)2 * kKinds * ranks, sizeof *messages);
  (rank < kSurvivors ? survivor : victim)(messages);
  MPI_Type_free(&strided);
  free(messages);
  return MPI_Finalize();
}
