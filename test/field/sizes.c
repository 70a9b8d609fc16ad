/* Messages that strain the limits on registration and on one transfer.
 *
 * usage: sizes around BYTES    one byte under, at and over that size
 *        sizes slices COUNT    adjacent slices of one array */
#include "../mpi/common.h"

#define WORLD MPI_COMM_WORLD

static size_t amount;

static void around(void) {
  char* buffer = rank == 0 ? filled(amount + 2, 1) : malloc(amount + 2);
  CHECK(buffer != NULL);
  for (size_t bytes = amount - 1; bytes <= amount + 1; ++bytes) {
    if (rank == 0) {
      MPI_Send_c(buffer, (MPI_Count)bytes, MPI_BYTE, 1, 0, WORLD);
      continue;
    }
    MPI_Status status;
    MPI_Count count = 0;
    memset(buffer, 0, bytes + 1);
    MPI_Recv_c(buffer, (MPI_Count)amount + 2, MPI_BYTE, 0, 0, WORLD, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK((size_t)count == bytes && matches(buffer, bytes, 1) && buffer[bytes] == 0);
  }
  free(buffer);
}

/* One at a time, so that the cache must evict; then all at once, so that nothing can be evicted. */
static void slices(void) {
  enum { kSlice = 20000 };
  MPI_Request* requests = calloc(amount, sizeof *requests);
  for (int at_once = 0; at_once < 2; ++at_once) {
    char* array = filled(amount * kSlice, 2 * at_once + rank);
    for (size_t i = 0; i < amount; ++i) {
      if (rank == 0) MPI_Isend(array + i * kSlice, kSlice, MPI_BYTE, 1, 0, WORLD, &requests[i]);
      if (rank == 1) MPI_Irecv(array + i * kSlice, kSlice, MPI_BYTE, 0, 0, WORLD, &requests[i]);
      if (!at_once) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    for (size_t i = 0; i < amount; ++i) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    CHECK(matches(array, amount * kSlice, 2 * at_once));
    free(array);
  }
  free(requests);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"around", around}, {"slices", slices}, {NULL, NULL}};
  amount = argc > 2 ? strtoull(argv[2], NULL, 0) : 1;
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
