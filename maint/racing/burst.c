// usage: mpiexec -n 2 burst
// How long the last message of a burst takes while its sender computes outside MPI. Prints the
// median, the 99th percentile and the longest, in microseconds. Only the receiver's clock is read,
// so a figure includes the word that starts the burst, and the ranks may be on different hosts.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { kWarmUp = 5, kBursts = 200, kMessages = 100, kComputeMicroseconds = 5000 };
enum { kData, kReady, kGo };

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void send_burst(void) {
  static uint64_t values[kMessages];
  MPI_Request requests[kMessages];
  MPI_Status statuses[kMessages];
  MPI_Send(NULL, 0, MPI_BYTE, 1, kReady, MPI_COMM_WORLD);
  MPI_Recv(NULL, 0, MPI_BYTE, 1, kGo, MPI_COMM_WORLD, statuses);
  for (int i = 0; i < kMessages; ++i) {
    MPI_Isend(&values[i], 1, MPI_UINT64_T, 1, kData, MPI_COMM_WORLD, &requests[i]);
  }
  const double end = microseconds() + kComputeMicroseconds;
  while (microseconds() < end) {
  }
  MPI_Waitall(kMessages, requests, statuses);
}

static double receive_burst(void) {
  uint64_t values[kMessages];
  MPI_Request requests[kMessages];
  MPI_Status statuses[kMessages];
  for (int i = 0; i < kMessages; ++i) {
    MPI_Irecv(&values[i], 1, MPI_UINT64_T, 0, kData, MPI_COMM_WORLD, &requests[i]);
  }
  MPI_Recv(NULL, 0, MPI_BYTE, 0, kReady, MPI_COMM_WORLD, statuses);
  const double start = microseconds();
  MPI_Send(NULL, 0, MPI_BYTE, 0, kGo, MPI_COMM_WORLD);
  MPI_Waitall(kMessages, requests, statuses);
  return microseconds() - start;
}

static int ascending(const void* left, const void* right) {
  const double a = *(const double*)left;
  const double b = *(const double*)right;
  return (a > b) - (a < b);
}

static void report_delays(void) {
  double delays[kBursts];
  for (int i = 0; i < kWarmUp; ++i) receive_burst();
  for (int i = 0; i < kBursts; ++i) delays[i] = receive_burst();
  qsort(delays, kBursts, sizeof *delays, ascending);
  printf("# size median 99th longest\n%zu %.1f %.1f %.1f\n", sizeof(uint64_t), delays[kBursts / 2],
         delays[kBursts * 99 / 100 - 1], delays[kBursts - 1]);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 0; rank == 0 && i < kWarmUp + kBursts; ++i) send_burst();
  if (rank == 1) report_delays();
  MPI_Finalize();
  return 0;
}
