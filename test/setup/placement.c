/* Prints where rank 0's threads may run, and how many of its mappings prefer memory node 0. */
#define _GNU_SOURCE
#include <dirent.h>
#include <sched.h>
#include <unistd.h>

#include "mpi/common.h"

static void print_processors(const char* who, pid_t thread) {
  cpu_set_t set;
  CHECK(sched_getaffinity(thread, sizeof set, &set) == 0);
  printf("%s:", who);
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &set)) printf(" %d", processor);
  }
  printf("\n");
}

static int count_lines(const char* path, const char* text) {
  FILE* file = fopen(path, "r");
  int count = 0;
  for (char line[1024]; file != NULL && fgets(line, sizeof line, file) != NULL;) {
    count += strstr(line, text) != NULL;
  }
  if (file != NULL) fclose(file);
  return count;
}

static void print_service_threads(void) {
  DIR* threads = opendir("/proc/self/task");
  CHECK(threads != NULL);
  for (const struct dirent* entry; (entry = readdir(threads)) != NULL;) {
    char path[300];
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", entry->d_name);
    if (count_lines(path, "ibnem-service") != 0) print_processors("service", atoi(entry->d_name));
  }
  closedir(threads);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  /* A service thread has moved by the time that it serves a handshake. */
  (rank == 0 ? send_checked : receive_checked)(8, 1 - rank, 0, MPI_COMM_WORLD);
  (rank == 1 ? send_checked : receive_checked)(8, 1 - rank, 1, MPI_COMM_WORLD);
  if (rank == 0) {
    print_processors("rank", getpid());
    print_service_threads();
    printf("near node 0: %d\n", count_lines("/proc/self/numa_maps", ":0 anon="));
  }
  return MPI_Finalize();
}
