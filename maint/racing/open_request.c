// Preloaded into a benchmark, this keeps one receive posted from MPI_Init to MPI_Finalize, as most
// applications have some request open. No message matches it.
#include <mpi.h>
#include <stdio.h>

static MPI_Comm comm;
static MPI_Request request;

int MPI_Init(int* argc, char*** argv) {
  const int result = PMPI_Init(argc, argv);
  PMPI_Comm_dup(MPI_COMM_WORLD, &comm);
  PMPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
  printf("# a request is open\n");
  fflush(stdout);
  return result;
}

int MPI_Finalize(void) {
  MPI_Status status;
  PMPI_Cancel(&request);
  PMPI_Wait(&request, &status);
  PMPI_Comm_free(&comm);
  return PMPI_Finalize();
}
