/* Small messages arrive: straight into a blocking receive, into a posted one, or through ch3. */
#include "ib_small.h"

#include <ibnem/copy.h>

/* A longer message comes in ch3's packets, and would be copied twice if it found no request. */
#define LONGEST_DIRECT 8192

struct MPID_nem_ib_direct {
  MPIDI_Message_match_parts_t wanted;
  void* buffer;
  intptr_t bytes; /* the room, and then the message's length */
  bool done;
};

struct MPID_nem_ib_direct* MPID_nem_ib_direct;

/* For a message that is unexpected or truncated, or goes into a derived datatype. */
static __attribute__((noinline)) int receive_through_ch3(MPIDI_VC_t* vc, MPIR_Request* receive,
                                                         bool posted, char* data, intptr_t bytes) {
  intptr_t taken = bytes;
  int complete = TRUE;
  int mpi_errno = MPI_SUCCESS;
  if (!posted) MPID_nem_ib_count_unexpected(vc, receive);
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

static inline bool takes_plain_copy(const MPIR_Request* receive, intptr_t bytes) {
  const MPI_Datatype type = receive->dev.datatype;
  return HANDLE_IS_BUILTIN(type) &&
         bytes <= receive->dev.user_count * MPIR_Datatype_get_basic_size(type) &&
         ib_can_complete_in_place(receive);
}

static inline MPIDI_Message_match_parts_t envelope(uint64_t word, uint64_t rank) {
  return (MPIDI_Message_match_parts_t){.tag = (int32_t)((word & ~IB_SMALL_SHORT) >> 32),
                                       .rank = (MPIDI_Rank_t)rank,
                                       .context_id = (uint16_t)word};
}

static inline __attribute__((always_inline)) void receive_one(MPIDI_VC_t* vc,
                                                              MPIDI_Message_match_parts_t parts,
                                                              MPI_Request sender, char* data,
                                                              intptr_t bytes) {
  MPIDI_Message_match match = {.parts = parts};
  int posted = FALSE;
  MPIR_Request* receive = stock_MPIDI_CH3U_Recvq_FDP_or_AEU(&match, &posted);
  if (!posted && ib_was_dropped(receive)) return;
  receive->status.MPI_SOURCE = match.parts.rank;
  receive->status.MPI_TAG = match.parts.tag;
  MPIR_STATUS_SET_COUNT(receive->status, bytes);
  receive->dev.recv_data_sz = bytes;
  MPIDI_Request_set_msg_type(receive, MPIDI_REQUEST_EAGER_MSG);
  if (likely(posted && takes_plain_copy(receive, bytes))) {
    ibnem_copy(receive->dev.user_buf, data, bytes);
    ib_complete_in_place(receive);
  } else {
    receive->dev.sender_req_id = sender;
    MPID_nem_ib_defer_error(receive_through_ch3(vc, receive, posted, data, bytes));
  }
}

/* A direct receive gets one chance, since a later message must not overtake an earlier one. */
static inline bool receive_directly(MPIDI_Message_match_parts_t parts, const char* data,
                                    intptr_t bytes) {
  struct MPID_nem_ib_direct* receive = MPID_nem_ib_direct;
  if (receive == NULL) return false;
  MPID_nem_ib_direct = NULL;
  if (parts.context_id != receive->wanted.context_id || parts.rank != receive->wanted.rank ||
      (parts.tag != receive->wanted.tag && receive->wanted.tag != MPI_ANY_TAG) ||
      bytes > receive->bytes) {
    return false;
  }
  ibnem_copy(receive->buffer, data, bytes);
  receive->wanted.tag = parts.tag;
  receive->bytes = bytes;
  receive->done = true;
  return true;
}

static inline size_t length_of(ibnem_eager_header header) {
  return header.words[0] >> 16 & IB_SMALL_FIELD;
}

/* Returns the bytes that the first message took up, or 0 if it is still to be delivered. */
static __attribute__((noinline)) size_t receive_first_directly(const char* data, size_t bytes) {
  ibnem_eager_header header;
  if (bytes < sizeof header) return 0;
  memcpy(&header, data, sizeof header);
  const size_t size = sizeof header + length_of(header);
  const bool taken =
      size <= bytes && receive_directly(envelope(header.words[0], header.words[1]),
                                        data + sizeof header, (intptr_t)length_of(header));
  return taken ? size : 0;
}

static __attribute__((noinline)) void deliver_messages(MPIDI_VC_t* vc, char* data, size_t bytes) {
  ibnem_eager_header header;
  const size_t taken = MPID_nem_ib_direct != NULL ? receive_first_directly(data, bytes) : 0;
  data += taken;
  bytes -= taken;
  while (bytes >= sizeof header) {
    memcpy(&header, data, sizeof header);
    const size_t length = length_of(header);
    if (length > bytes - sizeof header) break;
    receive_one(vc, envelope(header.words[0], header.words[1]),
                (MPI_Request)(header.words[1] >> 32), data + sizeof header, (intptr_t)length);
    data += sizeof header + length;
    bytes -= sizeof header + length;
  }
  MPIDI_CH3_Progress_signal_completion();
  if (unlikely(bytes != 0)) {
    char text[80];
    snprintf(text, sizeof text, "gives up on rank %d, which sent a malformed message.",
             vc->pg_rank);
    ibnem_say(MPID_nem_ib_endpoint, text);
    if (ib_vc(vc)->stream != NULL) ibnem_close(ib_vc(vc)->stream, IBNEM_ABANDON);
  }
}

static __attribute__((noinline)) void deliver_short(MPIDI_VC_t* vc,
                                                    MPIDI_Message_match_parts_t parts, char* data,
                                                    intptr_t bytes) {
  receive_one(vc, parts, MPI_REQUEST_NULL, data, bytes);
  MPIDI_CH3_Progress_signal_completion();
}

void MPID_nem_ib_deliver_small(MPIDI_VC_t* vc, char* data, size_t bytes) {
  uint64_t word = 0;
  if (bytes >= sizeof word) memcpy(&word, data, sizeof word);
  if ((word & IB_SMALL_SHORT) == 0) {
    deliver_messages(vc, data, bytes);
    return;
  }
  const MPIDI_Message_match_parts_t parts = envelope(word, word >> 16 & IB_SMALL_FIELD);
  const intptr_t length = (intptr_t)(bytes - sizeof word);
  if (!receive_directly(parts, data + sizeof word, length)) {
    deliver_short(vc, parts, data + sizeof word, length);
  }
}

/* With no request in use, ch3's queues are empty, and the next message that matches is this
 * receive's. So it waits a moment for that, and is posted only if something else happens first. */
static inline bool may_receive_directly(const MPIR_Comm* comm, int rank, MPI_Datatype datatype,
                                        MPI_Aint room) {
  static unsigned tries;
  return ib_no_request_in_use() && rank >= 0 && room <= LONGEST_DIRECT && !MPIR_IS_THREADED &&
         ib_small_stream(comm, rank, datatype, room) != NULL && ++tries % IB_DIRECT_IN_A_ROW != 0;
}

static inline __attribute__((always_inline)) bool receive_small(void* buf, MPI_Aint count,
                                                                MPI_Datatype datatype, int rank,
                                                                int tag, const MPIR_Comm* comm,
                                                                int offset, MPI_Status* status) {
  struct MPID_nem_ib_direct receive = {.wanted = {.tag = tag,
                                                  .rank = (MPIDI_Rank_t)rank,
                                                  .context_id = comm->recvcontext_id + offset},
                                       .buffer = buf,
                                       .bytes = count * MPIR_Datatype_get_basic_size(datatype)};
  if (!may_receive_directly(comm, rank, datatype, receive.bytes)) return false;
  MPID_nem_ib_direct = &receive;
  ib_spin();
  MPID_nem_ib_direct = NULL;
  if (!receive.done || status == MPI_STATUS_IGNORE) return receive.done;
  status->MPI_SOURCE = rank;
  status->MPI_TAG = receive.wanted.tag;
  status->count_hi_and_cancelled = 0;
  MPIR_STATUS_SET_COUNT(*status, receive.bytes);
  /* MPI_Recv must leave this field alone, and collectives read it. */
  if (offset == IB_COLLECTIVE) status->MPI_ERROR = MPI_SUCCESS;
  return true;
}

bool MPID_nem_ib_receive_small(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                               MPIR_Comm* comm, MPI_Status* status) {
  return receive_small(buf, count, datatype, rank, tag, comm, IB_COLLECTIVE, status);
}

IB_HOOKED(MPID_Recv);

/* A collective's receive has had its chance before it gets here. */
int MPID_Recv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
              int attribute, MPI_Status* status, MPIR_Request** request) {
  if (ib_context_offset(attribute) == IB_PT2PT &&
      receive_small(buf, count, datatype, rank, tag, comm, IB_PT2PT, status)) {
    *request = NULL;
    return MPI_SUCCESS;
  }
  return stock_MPID_Recv(buf, count, ib_type_for_ch3(datatype), rank, tag, comm, attribute, status,
                         request);
}

static inline bool is_from_another_node(const MPIR_Comm* comm, int rank) {
  MPIDI_VC_t* vc = NULL;
  if (rank < 0) return false;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  return ib_is_ours(vc);
}

/* A small receive that no unexpected message can match has only to be posted. MPICH's collectives
 * and MPI_Sendrecv call ch3's own. */
int MPID_Irecv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
               int attribute, MPIR_Request** request) {
  if (unlikely(!ib_is_builtin(datatype) ||
               count * MPIR_Datatype_get_basic_size(datatype) > MPID_nem_ib_largest_eager ||
               MPID_nem_ib_queued.messages != 0 || comm->revoked ||
               !is_from_another_node(comm, rank))) {
    return MPID_nem_ib_irecv(buf, count, datatype, rank, tag, comm, attribute, request);
  }
  int found;
  MPIR_Request* receive = *request = stock_MPIDI_CH3U_Recvq_FDU_or_AEP(
      rank, tag, comm->recvcontext_id + ib_context_offset(attribute), comm, buf, count, datatype,
      &found);
  if (receive == NULL) return MPID_nem_ib_error(MPI_ERR_NO_MEM, "MPICH has no request left");
  ib_finish_posting(receive);
  return MPI_SUCCESS;
}
