/* Latency and bandwidth between two ranks, with the data checked. maint/quickstart runs this
 * where the OSU benchmarks are not to be had.
 *
 * usage: mpiexec -n 2 pingpong [REPEATS] */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST = 4 << 20, LARGE = 8 << 10, WINDOW = 16, SMALL_REPEATS = 2000, LARGE_REPEATS = 50 };

static unsigned char outgoing[LARGEST];
static unsigned char incoming[WINDOW][LARGEST];

static unsigned char pattern(int size, int index) {
  return (unsigned char)(size % 251 + index % 241 + 1);
}

static void receive(int size, int peer) {
  MPI_Recv(incoming[0], size, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void round_trip(int rank, int size) {
  if (rank == 1) receive(size, 0);
  MPI_Send(outgoing, size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
  if (rank == 0) receive(size, 1);
}

/* The empty reply keeps rank 0's clock running until the whole window has arrived. */
static void window(int rank, int size) {
  MPI_Request requests[WINDOW];
  MPI_Status statuses[WINDOW];
  for (int i = 0; i < WINDOW; i++) {
    if (rank == 0) MPI_Isend(outgoing, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i]);
    if (rank == 1) MPI_Irecv(incoming[i], size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
  }
  MPI_Waitall(WINDOW, requests, statuses);
  if (rank == 0) receive(0, 1);
  if (rank == 1) MPI_Send(outgoing, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

static double mean_seconds(void (*exchange)(int, int), int rank, int size, long repeats) {
  if (repeats == 0) repeats = size > LARGE ? LARGE_REPEATS : SMALL_REPEATS;
  for (long i = 0; i < repeats / 10; i++) exchange(rank, size);
  const double start = MPI_Wtime();
  for (long i = 0; i < repeats; i++) exchange(rank, size);
  return (MPI_Wtime() - start) / (double)repeats;
}

static void check_data(int rank, int size) {
  const int buffers = rank == 1 ? WINDOW : 1;
  for (int buffer = 0; buffer < buffers; buffer++) {
    for (int i = 0; i < size; i++) {
      if (incoming[buffer][i] == pattern(size, i)) continue;
      fprintf(stderr, "pingpong: rank %d got a wrong byte at %d of %d\n", rank, i, size);
      MPI_Abort(MPI_COMM_WORLD, 1);
    }
  }
}

int main(int argc, char** argv) {
  int rank = 0;
  int ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  char* rest = "";
  const long repeats = argc > 1 ? strtol(argv[1], &rest, 10) : 0;
  if (ranks != 2 || argc > 2 || *rest != '\0' || repeats < 0) {
    if (rank == 0) fprintf(stderr, "usage: mpiexec -n 2 pingpong [REPEATS]\n");
    MPI_Finalize();
    return 1;
  }
  if (rank == 0) printf("%-10s %14s %18s\n", "# Size", "Latency (us)", "Bandwidth (MB/s)");
  for (int size = 1; size <= LARGEST; size *= 2) {
    for (int i = 0; i < size; i++) outgoing[i] = pattern(size, i);
    const double latency = mean_seconds(round_trip, rank, size, repeats) / 2;
    const double bandwidth = (double)size * WINDOW / mean_seconds(window, rank, size, repeats);
    check_data(rank, size);
    if (rank == 0) printf("%-10d %14.2f %18.2f\n", size, latency * 1e6, bandwidth / 1e6);
  }
  MPI_Finalize();
  return 0;
}
