/* Large and scattered messages of non-blocking calls are work for the progress thread. */
#include "ib_impl.h"

MPI_Aint MPID_nem_ib_largest_eager = MPIR_AINT_MAX;

static int everything_done(MPIR_Request* request) {
  (void)request;
  MPID_nem_ib_end_work(IBNEM_EVERYTHING);
  return MPI_SUCCESS;
}

static int answers_done(MPIR_Request* request) {
  (void)request;
  MPID_nem_ib_end_work(IBNEM_ANSWERS);
  return MPI_SUCCESS;
}

static void advance(MPIR_Request* request, ibnem_demand kind) {
  if (request == NULL || MPIR_Request_is_complete(request)) return;
  request->dev.request_completed_cb = kind == IBNEM_EVERYTHING ? everything_done : answers_done;
  MPID_nem_ib_begin_work(kind);
}

static bool is_large(MPI_Aint count, MPI_Datatype datatype) {
  MPI_Aint size = 0;
  MPIR_Datatype_get_size_macro(datatype, size);
  return count * size > MPID_nem_ib_largest_eager;
}

/* A contiguous buffer is read by its receiver, unless that asks for a copy. */
void MPID_nem_ib_advance_send(MPIR_Request* send, MPI_Aint count, MPI_Datatype datatype) {
  if (count == 0 || datatype == MPI_DATATYPE_NULL) return;
  if (ib_blocks_of(count, datatype) > 1) {
    advance(send, IBNEM_EVERYTHING);
  } else if (is_large(count, datatype)) {
    advance(send, IBNEM_ANSWERS);
  }
}

IB_HOOKED(MPID_Issend);
IB_HOOKED(MPID_Irecv);

int MPID_Issend(const void* buf, ib_count count, MPI_Datatype datatype, int rank, int tag,
                MPIR_Comm* comm, int attribute, MPIR_Request** request) {
  const int mpi_errno =
      stock_MPID_Issend(buf, count, datatype, rank, tag, comm, attribute, request);
  if (mpi_errno == MPI_SUCCESS && ib_context_offset(attribute) == IB_PT2PT) {
    MPID_nem_ib_advance_send(*request, count, datatype);
  }
  return mpi_errno;
}

static __attribute__((noinline)) int irecv_maybe_large(void* buf, MPI_Aint count,
                                                       MPI_Datatype datatype, int rank, int tag,
                                                       MPIR_Comm* comm, int attribute,
                                                       MPIR_Request** request) {
  const int mpi_errno = stock_MPID_Irecv(buf, count, datatype, rank, tag, comm, attribute, request);
  if (mpi_errno == MPI_SUCCESS && count != 0 && is_large(count, datatype)) {
    advance(*request, IBNEM_EVERYTHING);
  }
  return mpi_errno;
}

/* MPICH's collectives and MPI_Sendrecv call ch3's own. */
int MPID_Irecv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
               int attribute, MPIR_Request** request) {
  if (likely(ib_is_builtin(datatype) &&
             count * MPIR_Datatype_get_basic_size(datatype) <= MPID_nem_ib_largest_eager)) {
    return stock_MPID_Irecv(buf, count, datatype, rank, tag, comm, attribute, request);
  }
  return irecv_maybe_large(buf, count, datatype, rank, tag, comm, attribute, request);
}
