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

#define SEND(name)                                                                                 \
  IB_HOOKED(name);                                                                                 \
  int name(const void* buf, ib_count count, MPI_Datatype datatype, int rank, int tag,              \
           MPIR_Comm* comm, int attribute, MPIR_Request** request) {                               \
    const int mpi_errno = stock_##name(buf, count, datatype, rank, tag, comm, attribute, request); \
    if (mpi_errno == MPI_SUCCESS && ib_context_offset(attribute) == IB_PT2PT) {                    \
      MPID_nem_ib_advance_send(*request, count, datatype);                                         \
    }                                                                                              \
    return mpi_errno;                                                                              \
  }

SEND(MPID_Issend)
SEND(MPID_Irsend)

static void advance_receive(MPIR_Request* receive, MPI_Aint count, MPI_Datatype datatype) {
  if (count != 0 && is_large(count, datatype)) advance(receive, IBNEM_EVERYTHING);
}

IB_HOOKED(MPID_Imrecv);
IB_HOOKED(MPID_Irecv);

int MPID_Imrecv(void* buf, ib_count count, MPI_Datatype datatype, MPIR_Request* message,
                MPIR_Request** request) {
  const int mpi_errno = stock_MPID_Imrecv(buf, count, datatype, message, request);
  if (mpi_errno == MPI_SUCCESS) advance_receive(*request, count, datatype);
  return mpi_errno;
}

int MPID_nem_ib_irecv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                      MPIR_Comm* comm, int attribute, MPIR_Request** request) {
  const int mpi_errno = stock_MPID_Irecv(buf, count, datatype, rank, tag, comm, attribute, request);
  if (mpi_errno == MPI_SUCCESS) advance_receive(*request, count, datatype);
  return mpi_errno;
}
