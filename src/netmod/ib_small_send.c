/* Standard sends of small messages. */
#include "ib_small.h"

static inline uint64_t first_word(const MPIR_Comm* comm, int context_offset, int tag,
                                  uint64_t length_or_rank) {
  return (uint16_t)(comm->context_id + context_offset) | length_or_rank << 16 | IB_SMALL_MARK |
         (uint64_t)(uint32_t)tag << 32;
}

static inline ibnem_record encode(const MPIR_Comm* comm, int context_offset, int tag,
                                  MPI_Aint bytes, MPI_Request request) {
  return (ibnem_record){{first_word(comm, context_offset, tag, bytes),
                         (uint32_t)comm->rank | (uint64_t)(uint32_t)request << 32}};
}

/* For a message that cannot be cancelled. */
static inline bool send_lone(ibnem_stream* stream, const MPIR_Comm* comm, int context_offset,
                             int tag, const void* buf, MPI_Aint bytes) {
  return comm->rank <= IB_SMALL_FIELD &&
         ibnem_send_lone(stream, first_word(comm, context_offset, tag, comm->rank) | IB_SMALL_LONE,
                         buf, bytes);
}

static inline __attribute__((always_inline)) bool send_small(const void* buf, MPI_Aint count,
                                                             MPI_Datatype datatype, int rank,
                                                             int tag, MPIR_Comm* comm, int offset,
                                                             MPIR_Request** request) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = ib_small_stream(comm, rank, datatype, bytes);
  *request = NULL;
  if (stream == NULL) return false;
  return send_lone(stream, comm, offset, tag, buf, bytes) ||
         ibnem_send_record(stream, encode(comm, offset, tag, bytes, MPI_REQUEST_NULL), buf,
                           bytes) != IBNEM_NOT_SENT;
}

MPIR_Request* MPID_nem_ib_burst_request;

/* The request is born complete, with what a cancel needs and no more. One request of a burst is
 * left for the next poll to complete, so that waiting for the burst sends off its last packet. */
static inline __attribute__((always_inline)) bool isend_small(const void* buf, MPI_Aint count,
                                                              MPI_Datatype datatype, int rank,
                                                              int tag, MPIR_Comm* comm, int offset,
                                                              bool collective,
                                                              MPIR_Request** request) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = ib_small_stream(comm, rank, datatype, bytes);
  if (stream == NULL) return false;
  MPIR_Request* send = *request = MPIR_Request_create(MPIR_REQUEST_KIND__SEND);
  MPIR_cc_set(&send->cc, 0);
  send->comm = comm;
  MPIR_Comm_add_ref(comm);
  send->dev.partner_request = NULL;
  send->dev.match.parts.rank = rank;
  send->dev.match.parts.tag = tag;
  send->dev.match.parts.context_id = comm->context_id + offset;
  MPIDI_Request_set_type(send, MPIDI_REQUEST_TYPE_SEND);
  MPIDI_Request_set_msg_type(send, MPIDI_REQUEST_EAGER_MSG);
  if (collective && send_lone(stream, comm, offset, tag, buf, bytes)) return true;
  const ibnem_sent sent =
      ibnem_send_record(stream, encode(comm, offset, tag, bytes, send->handle), buf, bytes);
  if (likely(sent == IBNEM_SENT)) return true;
  if (sent == IBNEM_NOT_SENT) {
    MPIR_Request_free(send);
    return false;
  }
  if (MPID_nem_ib_burst_request == NULL) {
    MPID_nem_ib_burst_request = send;
    MPIR_cc_set(&send->cc, 1);
    MPIR_Request_add_ref(send);
  }
  return true;
}

/* The linker sends ch3's standard sends through here (--wrap, in Makefile.mk). Its own comm_ops
 * hooks cost 50 instructions more, and cannot decline a message. */
__typeof__(MPID_Send) __real_MPID_Send, __wrap_MPID_Send;
__typeof__(MPID_Isend) __real_MPID_Isend, __wrap_MPID_Isend;
__typeof__(MPID_Send_coll) __real_MPID_Send_coll, __wrap_MPID_Send_coll;
__typeof__(MPID_Isend_coll) __real_MPID_Isend_coll, __wrap_MPID_Isend_coll;
__typeof__(MPIC_Sendrecv) __real_MPIC_Sendrecv, __wrap_MPIC_Sendrecv;

int __wrap_MPID_Send(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                     MPIR_Comm* comm, int offset, MPIR_Request** request) {
  if (likely(send_small(buf, count, datatype, rank, tag, comm, offset, request))) {
    return MPI_SUCCESS;
  }
  return __real_MPID_Send(buf, count, datatype, rank, tag, comm, offset, request);
}

__attribute__((flatten)) int __wrap_MPID_Isend(const void* buf, MPI_Aint count,
                                               MPI_Datatype datatype, int rank, int tag,
                                               MPIR_Comm* comm, int offset,
                                               MPIR_Request** request) {
  if (likely(isend_small(buf, count, datatype, rank, tag, comm, offset, false, request))) {
    return MPI_SUCCESS;
  }
  return __real_MPID_Isend(buf, count, datatype, rank, tag, comm, offset, request);
}

/* A collective that has failed marks its tags, which is left to ch3. */
int __wrap_MPID_Send_coll(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                          MPIR_Comm* comm, int offset, MPIR_Request** request,
                          MPIR_Errflag_t* failed) {
  if (*failed == MPIR_ERR_NONE) {
    return __wrap_MPID_Send(buf, count, datatype, rank, tag, comm, offset, request);
  }
  return __real_MPID_Send_coll(buf, count, datatype, rank, tag, comm, offset, request, failed);
}

int __wrap_MPID_Isend_coll(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                           int tag, MPIR_Comm* comm, int offset, MPIR_Request** request,
                           MPIR_Errflag_t* failed) {
  if (*failed == MPIR_ERR_NONE &&
      isend_small(buf, count, datatype, rank, tag, comm, offset, true, request)) {
    return MPI_SUCCESS;
  }
  return __real_MPID_Isend_coll(buf, count, datatype, rank, tag, comm, offset, request, failed);
}

/* The step of most collectives. A send that is done at once cannot deadlock, so the receive may
 * follow it, and neither needs a request. */
int __wrap_MPIC_Sendrecv(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype, int dest,
                         int sendtag, void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                         int source, int recvtag, MPIR_Comm* comm, MPI_Status* status,
                         MPIR_Errflag_t* failed) {
  if (*failed == MPIR_ERR_NONE && comm->comm_kind == MPIR_COMM_KIND__INTRACOMM &&
      dest != MPI_PROC_NULL && sendcount >= 0 && recvcount >= 0) {
    const MPI_Aint bytes = sendcount * MPIR_Datatype_get_basic_size(sendtype);
    ibnem_stream* stream = ib_small_stream(comm, dest, sendtype, bytes);
    if (stream != NULL &&
        send_lone(stream, comm, MPIR_CONTEXT_INTRA_COLL, sendtag, sendbuf, bytes)) {
      return MPIC_Recv(recvbuf, recvcount, recvtype, source, recvtag, comm, status, failed);
    }
  }
  return __real_MPIC_Sendrecv(sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount,
                              recvtype, source, recvtag, comm, status, failed);
}
