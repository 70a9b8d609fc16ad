// What the programs share whose instructions callgrind counts. Their ranks take turns, by a barrier
// that they keep in a file and that is not counted, so no call spins and a count is repeatable.
#ifndef RACING_TURNS_H
#define RACING_TURNS_H

#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

static int rank, ranks;
static pthread_barrier_t* barrier;

static void require(int holds, const char* complaint) {
  if (holds) return;
  fprintf(stderr, "rank %d: %s\n", rank, complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void open_barrier(const char* path) {
  const int fd = open(path, O_RDWR | O_CREAT, 0600);
  require(fd >= 0 && ftruncate(fd, sizeof *barrier) == 0, "cannot write the barrier's file");
  barrier = mmap(NULL, sizeof *barrier, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  require(barrier != MAP_FAILED, "cannot map the barrier's file");
  close(fd);
  if (rank == 0) {
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(barrier, &attributes, ranks);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

// A library may connect on demand, which needs both ranks to make progress at once.
static void connect_all(void) {
  char word = 0;
  for (int i = 0; i < 256; ++i) {
    for (int step = 1; step < ranks; ++step) {
      MPI_Sendrecv_replace(&word, 1, MPI_CHAR, (rank + step) % ranks, 0,
                           (rank + ranks - step) % ranks, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  }
}

// Only this thread stops being counted.
static void meet(void) {
  CALLGRIND_TOGGLE_COLLECT;
  pthread_barrier_wait(barrier);
  CALLGRIND_TOGGLE_COLLECT;
}

// A step returns how many messages it stands for.
static int repeat(int (*step)(void), int messages) {
  int done = 0;
  while (done < messages) done += step();
  return done;
}

// Each batch ends in a dump named "PATTERN MESSAGES MILLISECONDS". A dump is a long pause, so every
// batch has a warm-up of its own.
static void count_batches(const char* pattern, int (*step)(void), int batches, int messages) {
  char name[64];
  for (int batch = 0; batch < batches; ++batch) {
    repeat(step, messages / 4);
    const double began = MPI_Wtime();
    CALLGRIND_ZERO_STATS;
    const int done = repeat(step, messages);
    CALLGRIND_TOGGLE_COLLECT;
    snprintf(name, sizeof name, "%s %d %.3f", pattern, done, (MPI_Wtime() - began) * 1e3);
    CALLGRIND_TOGGLE_COLLECT;
    CALLGRIND_DUMP_STATS_AT(name);
  }
}

#endif
