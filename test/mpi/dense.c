/* Dense traffic, which maint/dense also times. Rank 0 prints one number.
 *
 * usage: dense first-alltoall|incast */
#include "common.h"

#define WORLD MPI_COMM_WORLD

enum { kBlock = 1024 };

/* The seconds that the slowest rank takes over the job's first all-to-all. */
static void first_all_to_all(void) {
  char* out = filled((size_t)ranks * kBlock, 0);
  char* in = filled((size_t)ranks * kBlock, 0);
  for (int to = 0; to < ranks; ++to) fill(out + to * kBlock, kBlock, rank * ranks + to);
  const double began = now();
  MPI_Alltoall(out, kBlock, MPI_BYTE, in, kBlock, MPI_BYTE, WORLD);
  double times[2] = {began, now()};
  for (int from = 0; from < ranks; ++from) {
    CHECK(matches(in + from * kBlock, kBlock, from * ranks + rank));
  }
  /* From when the last rank came out of MPI_Init. */
  MPI_Allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, WORLD);
  if (rank == 0) printf("%.3f\n", times[1] - times[0]);
  free(out);
  free(in);
}

/* All the others send to rank 0 as fast as they can. It prints the seconds. */
static void incast(void) {
  enum { kMessages = 1000 };
  static const int sizes[] = {kBlock, 4 * kBlock, 16 * kBlock};
  static char buffer[16 * kBlock];
  MPI_Barrier(WORLD);
  const double began = now();
  for (int i = 0; rank != 0 && i < kMessages; ++i) send_checked(sizes[i % 3], 0, i, WORLD);
  for (int left = rank == 0 ? kMessages * (ranks - 1) : 0; left > 0; --left) {
    MPI_Status status;
    MPI_Recv(buffer, sizeof buffer, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    CHECK(matches(buffer, sizes[status.MPI_TAG % 3], status.MPI_TAG));
  }
  if (rank == 0) printf("%.3f\n", now() - began);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {
      {"first-alltoall", first_all_to_all}, {"incast", incast}, {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
