/* How often the threads of a rank that has nothing to do go to sleep, and so have been woken.
 *
 * usage: wakeups SECONDS
 * Once all have met, rank 1 waits in MPI_Recv, rank 2 polls with MPI_Test, and the others are
 * outside MPI. Each of the first three prints its count over that time. */
#include <dirent.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mpi/common.h"

enum { kWaiting = 1, kPolling = 2 };

/* Leaves time for the last acknowledgements, and for any back-off to lengthen. */
static const double kSettling = 1.5;
static double window;

/* 0 for the software adapter's own thread, which hardware does not have. */
static long sleeps_of(long thread) {
  char line[256];
  snprintf(line, sizeof line, "/proc/self/task/%ld/status", thread);
  FILE* status = fopen(line, "r");
  long sleeps = 0;
  while (status != NULL && fgets(line, sizeof line, status) != NULL &&
         strcmp(line, "Name:\tibnem-sim\n") != 0) {
    sscanf(line, "voluntary_ctxt_switches: %ld", &sleeps);
  }
  if (status != NULL) fclose(status);
  return sleeps;
}

static long sleeps_of_others(void) {
  DIR* threads = opendir("/proc/self/task");
  if (threads == NULL) abort();
  long sleeps = 0;
  for (const struct dirent* entry = NULL; (entry = readdir(threads)) != NULL;) {
    const long thread = strtol(entry->d_name, NULL, 10);
    if (thread != 0 && thread != syscall(SYS_gettid)) sleeps += sleeps_of(thread);
  }
  closedir(threads);
  return sleeps;
}

static void* watch(void* count) {
  pause_for(kSettling);
  const long before = sleeps_of_others();
  pause_for(window);
  *(long*)count = sleeps_of_others() - before;
  return NULL;
}

static void meet_everybody(void) {
  for (int step = 1; step < ranks; ++step) {
    MPI_Sendrecv(NULL, 0, MPI_BYTE, (rank + step) % ranks, 0, NULL, 0, MPI_BYTE,
                 (rank + ranks - step) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  start(MPI_THREAD_FUNNELED);
  CHECK(argc == 2 && ranks > kPolling);
  window = strtod(argv[1], NULL);
  meet_everybody();
  long count = -1;
  pthread_t watcher;
  CHECK(pthread_create(&watcher, NULL, watch, &count) == 0);
  if (rank == kWaiting) {
    receive_checked(0, 0, 1, MPI_COMM_WORLD);
  } else if (rank == kPolling) {
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &request);
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  pthread_join(watcher, NULL);
  /* The others' windows may end a little later. */
  if (rank != kWaiting && rank != kPolling) pause_for(0.5);
  for (int to = kWaiting; rank == 0 && to <= kPolling; ++to) send_checked(0, to, 1, MPI_COMM_WORLD);
  const char* states[] = {"away", "waiting", "polling"};
  if (rank <= kPolling) printf("%s %ld\n", states[rank], count);
  return MPI_Finalize();
}
