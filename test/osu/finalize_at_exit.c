/* Preloaded into osu_latency_mt, which in OSU 7.5 returns from main without MPI_Finalize. ibnem
 * writes its counters at finalize, and the test needs them. */
#include <mpi.h>
#include <stdlib.h>

static void finalize(void) {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (!finalized) MPI_Finalize();
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  const int result = PMPI_Init_thread(argc, argv, required, provided);
  atexit(finalize);
  return result;
}
