/* The steps of MPICH's collectives, which need no request when their message is small. They send
 * what MPICH's own would, so each rank chooses alone. A lost peer fails them as it does a receive.
 */
#include "ib_small.h"

IB_HOOKED(MPIC_Send);
IB_HOOKED(MPIC_Isend);
IB_HOOKED(MPIC_Recv);
IB_HOOKED(MPIC_Sendrecv);
IB_HOOKED(MPIC_Waitall);

static inline bool is_message(MPI_Aint count, int rank, const MPIR_Comm* comm) {
  return rank >= 0 && count >= 0 && ib_ranks_are_processes(comm);
}

/* A collective that has failed marks its tags, which is left to ch3. */
static inline bool sent_at_once(const void* buf, MPI_Aint count, MPI_Datatype datatype, int dest,
                                int tag, const MPIR_Comm* comm, ib_coll_state state) {
  return !IB_COLL_HAS_FAILED(state) && is_message(count, dest, comm) &&
         ib_send_small(buf, count, datatype, dest, tag, comm, IB_COLLECTIVE);
}

int MPIC_Send(const void* buf, MPI_Aint count, MPI_Datatype datatype, int dest, int tag,
              MPIR_Comm* comm, ib_coll_state state) {
  if (sent_at_once(buf, count, datatype, dest, tag, comm, state)) return MPI_SUCCESS;
  return stock_MPIC_Send(buf, count, ib_type_for_ch3(datatype), dest, tag, comm, state);
}

int MPIC_Isend(const void* buf, MPI_Aint count, MPI_Datatype datatype, int dest, int tag,
               MPIR_Comm* comm, MPIR_Request** request, ib_coll_state state) {
  if (!IB_COLL_HAS_FAILED(state) && is_message(count, dest, comm) &&
      MPID_nem_ib_isend_small(buf, count, datatype, dest, tag, comm, request)) {
    return MPI_SUCCESS;
  }
  return stock_MPIC_Isend(buf, count, datatype, dest, tag, comm, request, state);
}

int MPIC_Recv(void* buf, MPI_Aint count, MPI_Datatype datatype, int source, int tag,
              MPIR_Comm* comm, MPI_Status* status IB_AND_FOR_COLL_RECV(ib_coll_state state)) {
  if (is_message(count, source, comm) &&
      MPID_nem_ib_receive_small(buf, count, datatype, source, tag, comm, status)) {
    return MPI_SUCCESS;
  }
  return stock_MPIC_Recv(buf, count, datatype, source, tag, comm,
                         status IB_AND_FOR_COLL_RECV(state));
}

/* A send that is done at once cannot deadlock, so the receive may follow it. */
int MPIC_Sendrecv(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, int dest,
                  int sendtag, void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype, int source,
                  int recvtag, MPIR_Comm* comm, MPI_Status* status, ib_coll_state state) {
  if (recvcount >= 0 && sent_at_once(sendbuf, sendcount, sendtype, dest, sendtag, comm, state)) {
    return MPIC_Recv(recvbuf, recvcount, recvtype, source, recvtag, comm,
                     status IB_AND_FOR_COLL_RECV(state));
  }
  if (!IB_SENDRECV_FAILS_FATALLY) {
    return stock_MPIC_Sendrecv(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount,
                               recvtype, source, recvtag, comm, status, state);
  }
  MPIR_Request* send = NULL;
  int send_error = MPIC_Isend(sendbuf, sendcount, sendtype, dest, sendtag, comm, &send, state);
  const int receive_error = MPIC_Recv(recvbuf, recvcount, recvtype, source, recvtag, comm,
                                      status IB_AND_FOR_COLL_RECV(state));
  if (send_error == MPI_SUCCESS) {
    send_error = MPIC_Wait(send IB_AND_FOR_COLL_RECV(state));
    MPIR_Request_free(send);
  }
  return receive_error != MPI_SUCCESS ? receive_error : send_error;
}

int MPIC_Waitall(int count, MPIR_Request* requests[],
                 MPI_Status* statuses IB_AND_FOR_COLL_RECV(ib_coll_state state)) {
  const int mpi_errno = stock_MPIC_Waitall(count, requests, statuses IB_AND_FOR_COLL_RECV(state));
  return ib_error_of_waitall(mpi_errno, count, requests);
}

#define CHECKED_ALLREDUCE(name)                                                                    \
  IB_HOOKED(name);                                                                                 \
  int name(const void* sendbuf, void* recvbuf, MPI_Aint count, MPI_Datatype datatype, MPI_Op op,   \
           MPIR_Comm* comm, ib_coll_state state) {                                                 \
    return ib_error_of_allreduce(stock_##name(sendbuf, recvbuf, count, datatype, op, comm, state), \
                                 state);                                                           \
  }

CHECKED_ALLREDUCE(MPIR_Allreduce_intra_smp)
CHECKED_ALLREDUCE(MPIR_Allreduce_intra_recursive_doubling)
CHECKED_ALLREDUCE(MPIR_Allreduce_intra_reduce_scatter_allgather)
