/* Steps of MPICH's collectives that need fewer requests when their messages are small. They send
 * what MPICH's own would, so each rank chooses alone. The linker sends MPICH's calls through here
 * (--wrap, in Makefile.mk). */
#include "ib_small.h"

/* Past either, the requests that an all-to-all saves are a small part of its cost. */
#define MOST_RANKS 8
#define LONGEST_BLOCK 256

__typeof__(MPIC_Sendrecv) __real_MPIC_Sendrecv, __wrap_MPIC_Sendrecv;
__typeof__(MPIR_Alltoall_intra_scattered) __real_MPIR_Alltoall_intra_scattered,
    __wrap_MPIR_Alltoall_intra_scattered;

static inline bool sent_at_once(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                                int tag, const MPIR_Comm* comm) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = ib_small_stream(comm, rank, datatype, bytes);
  return stream != NULL && ib_send_short(stream, comm, MPIR_CONTEXT_INTRA_COLL, tag, buf, bytes);
}

/* The step of most collectives. A send that is done at once cannot deadlock, so the receive may
 * follow it, and neither needs a request. */
int __wrap_MPIC_Sendrecv(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, int dest,
                         int sendtag, void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                         int source, int recvtag, MPIR_Comm* comm, MPI_Status* status,
                         MPIR_Errflag_t* failed) {
  if (*failed == MPIR_ERR_NONE && comm->comm_kind == MPIR_COMM_KIND__INTRACOMM &&
      dest != MPI_PROC_NULL && sendcount >= 0 && recvcount >= 0 &&
      sent_at_once(sendbuf, sendcount, sendtype, dest, sendtag, comm)) {
    return MPIC_Recv(recvbuf, recvcount, recvtype, source, recvtag, comm, status, failed);
  }
  return __real_MPIC_Sendrecv(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount,
                              recvtype, source, recvtag, comm, status, failed);
}

static inline bool succeeded(int result, int* first_error) {
  if (*first_error == MPI_SUCCESS) *first_error = result;
  return result == MPI_SUCCESS;
}

/* A rank copies its own block, and takes its neighbour's by a blocking receive once all its sends
 * have begun. After an error it goes on, so that no receive stays posted. */
static int exchange_blocks(const char* out, char* in, MPI_Aint bytes, MPIR_Comm* comm,
                           MPIR_Errflag_t* failed) {
  const int size = comm->local_size;
  const int tag = MPIR_ALLTOALL_TAG;
  MPIR_Request* requests[2 * MOST_RANKS];
  MPI_Status statuses[2 * MOST_RANKS];
  int open = 0;
  int error = MPI_SUCCESS;
  for (int step = 2; step < size; ++step) {
    const int from = (comm->rank + step) % size;
    open += succeeded(
        MPIC_Irecv(in + from * bytes, bytes, MPI_BYTE, from, tag, comm, &requests[open]), &error);
  }
  for (int step = 1; step < size; ++step) {
    const int to = (comm->rank + size - step) % size;
    const char* block = out + to * bytes;
    if (sent_at_once(block, bytes, MPI_BYTE, to, tag, comm)) continue;
    open += succeeded(MPIC_Isend(block, bytes, MPI_BYTE, to, tag, comm, &requests[open], failed),
                      &error);
  }
  memcpy(in + comm->rank * bytes, out + comm->rank * bytes, bytes);
  const int next = (comm->rank + 1) % size;
  succeeded(MPIC_Recv(in + next * bytes, bytes, MPI_BYTE, next, tag, comm, statuses, failed),
            &error);
  if (open != 0) succeeded(MPIC_Waitall(open, requests, statuses, failed), &error);
  if (error != MPI_SUCCESS && *failed == MPIR_ERR_NONE) {
    *failed =
        MPIR_ERR_GET_CLASS(error) == MPIX_ERR_PROC_FAILED ? MPIR_ERR_PROC_FAILED : MPIR_ERR_OTHER;
  }
  if (*failed != MPIR_ERR_NONE) MPIR_ERR_SET(error, *failed, "**coll_fail");
  return error;
}

/* Once a peer is lost, MPICH's own returns without sending all its blocks. None may wait for them.
 */
int __wrap_MPIR_Alltoall_intra_scattered(const void* sendbuf, MPI_Aint sendcount,
                                         MPI_Datatype sendtype, void* recvbuf, MPI_Aint recvcount,
                                         MPI_Datatype recvtype, MPIR_Comm* comm,
                                         MPIR_Errflag_t* failed) {
  const MPI_Aint bytes = sendcount * MPIR_Datatype_get_basic_size(sendtype);
  const int size = comm->local_size;
  if (*failed == MPIR_ERR_NONE && MPIDI_Failed_vc_count == 0 && size <= MOST_RANKS &&
      sendtype == recvtype && sendcount == recvcount && bytes > 0 && bytes <= LONGEST_BLOCK &&
      ib_small_stream(comm, (comm->rank + 1) % size, sendtype, bytes) != NULL) {
    return exchange_blocks(sendbuf, recvbuf, bytes, comm, failed);
  }
  return __real_MPIR_Alltoall_intra_scattered(sendbuf, sendcount, sendtype, recvbuf, recvcount,
                                              recvtype, comm, failed);
}
