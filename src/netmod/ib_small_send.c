/* Standard sends of small messages. */
#include "ib_small.h"

static inline ibnem_eager_header encode(const MPIR_Comm* comm, int context_offset, int tag,
                                        MPI_Aint bytes, MPI_Request request) {
  return (ibnem_eager_header){{ib_first_word(comm, context_offset, tag, bytes),
                               (uint32_t)comm->rank | (uint64_t)(uint32_t)request << 32}};
}

static inline __attribute__((always_inline)) bool send_small(const void* buf, MPI_Aint count,
                                                             MPI_Datatype datatype, int rank,
                                                             int tag, MPIR_Comm* comm, int offset,
                                                             MPIR_Request** request) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = ib_small_stream(comm, rank, datatype, bytes);
  *request = NULL;
  if (stream == NULL) return false;
  return ib_send_short(stream, comm, offset, tag, buf, bytes) ||
         ibnem_send_eager(stream, encode(comm, offset, tag, bytes, MPI_REQUEST_NULL), buf, bytes) !=
             IBNEM_NOT_SENT;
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
  if (collective && ib_send_short(stream, comm, offset, tag, buf, bytes)) return true;
  const ibnem_sent sent =
      ibnem_send_eager(stream, encode(comm, offset, tag, bytes, send->handle), buf, bytes);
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

int __wrap_MPID_Send(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                     MPIR_Comm* comm, int offset, MPIR_Request** request) {
  if (likely(send_small(buf, count, datatype, rank, tag, comm, offset, request))) {
    return MPI_SUCCESS;
  }
  return __real_MPID_Send(buf, count, ib_type_for_ch3(datatype), rank, tag, comm, offset, request);
}

__attribute__((flatten)) int __wrap_MPID_Isend(const void* buf, MPI_Aint count,
                                               MPI_Datatype datatype, int rank, int tag,
                                               MPIR_Comm* comm, int offset,
                                               MPIR_Request** request) {
  if (likely(isend_small(buf, count, datatype, rank, tag, comm, offset, false, request))) {
    return MPI_SUCCESS;
  }
  return __real_MPID_Isend(buf, count, ib_type_for_ch3(datatype), rank, tag, comm, offset, request);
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
