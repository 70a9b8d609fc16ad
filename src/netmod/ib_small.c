/* Standard sends of predefined types that fit one packet. They skip ch3's packet and handlers: a
 * 16-byte header goes with the data, which the receiver copies straight into the matching receive.
 */
#include "ib_impl.h"

#include <ibnem/copy.h>

#define LONGEST 0x7fff

/* Word 0 holds, from its low end, the context (16 bits), the length (15), the mark and the tag.
 * Word 1 holds the rank and the sender's request, which a cancel names. */
static inline ibnem_record encode(const MPIR_Comm* comm, int context_offset, int tag,
                                  MPI_Aint bytes, MPI_Request request) {
  return (ibnem_record){{(uint16_t)(comm->context_id + context_offset) | (uint64_t)bytes << 16 |
                             IB_SMALL_MARK | (uint64_t)(uint32_t)tag << 32,
                         (uint32_t)comm->rank | (uint64_t)(uint32_t)request << 32}};
}

/* Returns null if ch3 must send the message. Only our VCs have comm_ops. */
static inline ibnem_stream* stream_for(const MPIR_Comm* comm, int rank, MPI_Datatype datatype,
                                       MPI_Aint bytes) {
  MPIDI_VC_t* vc = NULL;
  int threshold = 0;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  if (vc->comm_ops == NULL || vc->state != MPIDI_VC_STATE_ACTIVE || comm->revoked) return NULL;
  MPIDI_CH3_GET_EAGER_THRESHOLD(&threshold, comm, vc);
  const bool eager = bytes + (MPI_Aint)sizeof(MPIDI_CH3_Pkt_eager_send_t) <= threshold;
  return HANDLE_IS_BUILTIN(datatype) && bytes <= LONGEST && eager ? ib_vc(vc)->stream : NULL;
}

static inline __attribute__((always_inline)) bool send_small(const void* buf, MPI_Aint count,
                                                             MPI_Datatype datatype, int rank,
                                                             int tag, MPIR_Comm* comm, int offset,
                                                             MPIR_Request** request) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = stream_for(comm, rank, datatype, bytes);
  *request = NULL;
  return stream != NULL &&
         ibnem_send_record(stream, encode(comm, offset, tag, bytes, MPI_REQUEST_NULL), buf,
                           bytes) != IBNEM_NOT_SENT;
}

MPIR_Request* MPID_nem_ib_burst_request;

/* The request is born complete, with what a cancel needs and no more. One request of a burst is
 * left for the next poll to complete, so that waiting for the burst sends off its last packet. */
static inline __attribute__((always_inline)) bool isend_small(const void* buf, MPI_Aint count,
                                                              MPI_Datatype datatype, int rank,
                                                              int tag, MPIR_Comm* comm, int offset,
                                                              MPIR_Request** request) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = stream_for(comm, rank, datatype, bytes);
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

int __wrap_MPID_Send(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                     MPIR_Comm* comm, int offset, MPIR_Request** request) {
  if (likely(send_small(buf, count, datatype, rank, tag, comm, offset, request)))
    return MPI_SUCCESS;
  return __real_MPID_Send(buf, count, datatype, rank, tag, comm, offset, request);
}

int __wrap_MPID_Isend(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                      MPIR_Comm* comm, int offset, MPIR_Request** request) {
  if (likely(isend_small(buf, count, datatype, rank, tag, comm, offset, request)))
    return MPI_SUCCESS;
  return __real_MPID_Isend(buf, count, datatype, rank, tag, comm, offset, request);
}

/* A collective that has failed marks its tags, which is left to ch3. */
int __wrap_MPID_Send_coll(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                          MPIR_Comm* comm, int offset, MPIR_Request** request,
                          MPIR_Errflag_t* failed) {
  if (*failed == MPIR_ERR_NONE)
    return __wrap_MPID_Send(buf, count, datatype, rank, tag, comm, offset, request);
  return __real_MPID_Send_coll(buf, count, datatype, rank, tag, comm, offset, request, failed);
}

int __wrap_MPID_Isend_coll(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                           int tag, MPIR_Comm* comm, int offset, MPIR_Request** request,
                           MPIR_Errflag_t* failed) {
  if (*failed == MPIR_ERR_NONE)
    return __wrap_MPID_Isend(buf, count, datatype, rank, tag, comm, offset, request);
  return __real_MPID_Isend_coll(buf, count, datatype, rank, tag, comm, offset, request, failed);
}

/* For a message that is unexpected or truncated, or goes into a derived datatype. */
static __attribute__((noinline)) int receive_through_ch3(MPIDI_VC_t* vc, MPIR_Request* receive,
                                                         bool posted, char* data, intptr_t bytes) {
  intptr_t taken = bytes;
  int complete = TRUE;
  int mpi_errno = MPI_SUCCESS;
  if (!posted) ib_count_arrival(bytes);
  if (bytes != 0) {
    mpi_errno = posted ? MPIDI_CH3U_Receive_data_found(receive, data, &taken, &complete)
                       : MPIDI_CH3U_Receive_data_unexpected(receive, data, &taken, &complete);
  }
  if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  if (complete) return MPID_Request_complete(receive);
  receive->dev.iov_offset = 0;
  vc->ch.recv_active = receive;
  return MPID_nem_handle_pkt(vc, data + taken, bytes - taken);
}

/* Whether a copy is all that the receive needs, and its owner still holds it. */
static inline bool takes_plain_copy(const MPIR_Request* receive, intptr_t bytes) {
  const MPI_Datatype type = receive->dev.datatype;
  return HANDLE_IS_BUILTIN(type) &&
         bytes <= receive->dev.user_count * MPIR_Datatype_get_basic_size(type) &&
         MPIR_Object_get_ref(receive) == 2 && receive->completion_notification == NULL &&
         receive->dev.request_completed_cb == NULL && !receive->dev.drop_data;
}

static inline void receive_one(MPIDI_VC_t* vc, ibnem_record record, char* data, intptr_t bytes) {
  MPIDI_Message_match match = {.parts = {.tag = (int32_t)(record.words[0] >> 32),
                                         .rank = (MPIDI_Rank_t)record.words[1],
                                         .context_id = (uint16_t)record.words[0]}};
  int posted = FALSE;
  MPIR_Request* receive = MPIDI_CH3U_Recvq_FDP_or_AEU(&match, &posted);
  if (!posted && MPIR_cc_get(receive->cc) == 0) return; /* its communicator is revoked */
  receive->status.MPI_SOURCE = match.parts.rank;
  receive->status.MPI_TAG = match.parts.tag;
  MPIR_STATUS_SET_COUNT(receive->status, bytes);
  receive->dev.recv_data_sz = bytes;
  MPIDI_Request_set_msg_type(receive, MPIDI_REQUEST_EAGER_MSG);
  if (likely(posted && takes_plain_copy(receive, bytes))) {
    ibnem_copy(receive->dev.user_buf, data, bytes);
    MPIR_Object_set_ref(receive, 1);
    MPIR_cc_set(&receive->cc, 0);
  } else {
    receive->dev.sender_req_id = (MPI_Request)(record.words[1] >> 32);
    MPID_nem_ib_defer_error(receive_through_ch3(vc, receive, posted, data, bytes));
  }
}

void MPID_nem_ib_deliver_small(MPIDI_VC_t* vc, char* data, size_t bytes) {
  ibnem_record record;
  while (bytes >= sizeof record) {
    memcpy(&record, data, sizeof record);
    const size_t length = record.words[0] >> 16 & LONGEST;
    if (length > bytes - sizeof record) break;
    receive_one(vc, record, data + sizeof record, (intptr_t)length);
    data += sizeof record + length;
    bytes -= sizeof record + length;
  }
  MPIDI_CH3_Progress_signal_completion();
  if (unlikely(bytes != 0)) {
    fprintf(stderr, "ibnem: %s gives up on rank %d, which sent a malformed message.\n",
            ibnem_who(MPID_nem_ib_endpoint), vc->pg_rank);
    if (ib_vc(vc)->stream != NULL) ibnem_close(ib_vc(vc)->stream, IBNEM_ABANDON);
  }
}
