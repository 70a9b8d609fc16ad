/* A correct program for valgrind: it branches on every byte that it has received. */
#include "../mpi/common.h"

int main(void) {
  start(MPI_THREAD_SINGLE);
  for (int bytes = 8, tag = 0; bytes < 1 << 20; bytes *= 16, ++tag) {
    char* untouched = malloc(bytes);
    if (rank == 0) {
      send_checked(bytes, 1, tag, MPI_COMM_WORLD);
    } else {
      MPI_Recv(untouched, bytes, MPI_BYTE, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      CHECK(matches(untouched, bytes, tag));
    }
    free(untouched);
  }
  return MPI_Finalize();
}
