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

/* For a message that is unexpected or truncated, or is to be scattered. */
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

/* Where the message can simply be copied to, or null. */
static inline void* plain_room(const MPIR_Request* receive, intptr_t bytes) {
  const MPI_Datatype type = receive->dev.datatype;
  void* start = receive->dev.user_buf;
  const MPI_Aint room =
      likely(ib_is_builtin(type))
          ? receive->dev.user_count * MPIR_Datatype_get_basic_size(type)
          : ib_measure(start, receive->dev.user_count, receive->dev.datatype_ptr, &start);
  return bytes <= room && ib_can_complete_in_place(receive) ? start : NULL;
}

/* Messages mostly come in the order of their receives. Nemesis need not hear of one that no peer of
 * its own could match, and has no use for a wildcard under this netmod. */
static inline MPIR_Request* take_first_posted(MPIDI_Message_match_parts_t message) {
  MPIR_Request* first = MPID_nem_ib_posted;
  if (IB_QUEUES_ARE_COUNTED || first == NULL || !ib_takes(first->dev.match.parts, message) ||
      ib_has_index(&MPID_nem_ib_posted_index)) {
    return NULL;
  }
  MPID_nem_ib_posted = first->next;
  if (first->next == NULL) MPID_nem_ib_posted_tail = NULL;
  return first;
}

static inline MPIDI_Message_match_parts_t envelope(uint64_t word, uint64_t rank) {
  return (MPIDI_Message_match_parts_t){.tag = (int32_t)((word & ~IB_SMALL_SHORT) >> 32),
                                       .rank = (MPIDI_Rank_t)rank,
                                       .context_id = (uint16_t)word};
}

/* For when no receive is posted at all. Returns false if the message is for ch3 to queue. */
static __attribute__((noinline, flatten)) bool queue_unexpected(MPIDI_VC_t* vc,
                                                                MPIDI_Message_match_parts_t parts,
                                                                MPI_Request sender,
                                                                const char* data, intptr_t bytes) {
  if (IB_QUEUES_ARE_COUNTED || bytes == 0 || ib_is_revoked(parts.context_id)) return false;
  void* buffer = MPL_malloc(bytes, MPL_MEM_BUFFER);
  if (buffer == NULL) return false;
  ibnem_copy(buffer, data, bytes);
  MPIR_Request* message = ib_create_unexpected(parts, sender, buffer, bytes);
  ib_append(&MPID_nem_ib_unexpected, &MPID_nem_ib_unexpected_tail, &MPID_nem_ib_unexpected_index,
            message);
  MPID_nem_ib_count_unexpected(vc, message);
  return true;
}

static inline __attribute__((always_inline)) void receive_one(MPIDI_VC_t* vc,
                                                              MPIDI_Message_match_parts_t parts,
                                                              MPI_Request sender, char* data,
                                                              intptr_t bytes) {
  MPIR_Request* receive = take_first_posted(parts);
  bool posted = true;
  if (unlikely(receive == NULL)) {
    if (MPID_nem_ib_posted == NULL && queue_unexpected(vc, parts, sender, data, bytes)) return;
    MPIDI_Message_match match = {.parts = parts};
    int found = FALSE;
    receive = MPID_nem_ib_take_receive_or_queue(&match, &found);
    posted = found;
    if (!posted && ib_was_dropped(receive)) return;
  }
  receive->status.MPI_SOURCE = parts.rank;
  receive->status.MPI_TAG = parts.tag;
  MPIR_STATUS_SET_COUNT(receive->status, bytes);
  receive->dev.recv_data_sz = bytes;
  MPIDI_Request_set_msg_type(receive, MPIDI_REQUEST_EAGER_MSG);
  void* room = posted ? plain_room(receive, bytes) : NULL;
  if (likely(room != NULL)) {
    ibnem_copy(room, data, bytes);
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

/* Whether the next message that matches is this receive's, and none has come yet. */
static __attribute__((noinline)) bool is_first_in_line(MPIDI_Message_match_parts_t wanted) {
  return !MPID_nem_ib_crowded && ib_find_message(wanted).entry == NULL &&
         (MPID_nem_ib_posted == NULL ||
          (wanted.tag != MPI_ANY_TAG && ib_find_receive(wanted).entry == NULL)) &&
         !MPID_nem_ib_engine_has_work();
}

/* Such a receive waits a moment, and is posted only if something else happens first. */
static inline bool may_receive_directly(const MPIR_Comm* comm, MPIDI_Message_match_parts_t wanted,
                                        MPI_Datatype datatype, MPI_Aint room) {
  static unsigned tries;
  return wanted.rank >= 0 && room <= LONGEST_DIRECT && !MPIR_IS_THREADED &&
         ib_small_stream(comm, wanted.rank, datatype, room) != NULL &&
         (ib_requests_in_use() == 0 || is_first_in_line(wanted)) &&
         ++tries % IB_DIRECT_IN_A_ROW != 0;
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
  if (!may_receive_directly(comm, receive.wanted, datatype, receive.bytes)) return false;
  MPID_nem_ib_direct = &receive;
  ibnem_spin(MPID_nem_ib_endpoint);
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

/* For a receive whose message is the oldest of the unexpected ones, as it is after most probes. */
static __attribute__((noinline, flatten)) bool receive_oldest(void* buf, MPI_Aint count,
                                                              MPI_Datatype datatype,
                                                              MPIDI_Message_match_parts_t wanted,
                                                              MPI_Status* status) {
  MPIR_Request* message = MPID_nem_ib_unexpected;
  const intptr_t bytes = message->dev.recv_data_sz;
  if (IB_QUEUES_ARE_COUNTED || !ib_takes(wanted, message->dev.match.parts) ||
      !HANDLE_IS_BUILTIN(datatype) || !ib_is_whole_and_plain(message) ||
      bytes > count * MPIR_Datatype_get_basic_size(datatype) ||
      ib_has_index(&MPID_nem_ib_unexpected_index)) {
    return false;
  }
  MPID_nem_ib_unexpected = message->next;
  if (message->next == NULL) MPID_nem_ib_unexpected_tail = NULL;
  ib_hide_message_from_debugger(message);
  MPID_nem_ib_uncount_unexpected(message);
  if (bytes != 0) {
    ibnem_copy(buf, message->dev.tmpbuf, bytes);
    MPL_free(message->dev.tmpbuf);
  }
  MPIR_Request_extract_status(message, status);
  MPIR_Request_free(message);
  return true;
}

IB_HOOKED(MPID_Recv);

/* A collective's receive has had its chance before it gets here. */
int MPID_Recv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
              int attribute, MPI_Status* status, MPIR_Request** request) {
  if (ib_context_offset(attribute) == IB_PT2PT &&
      ((MPID_nem_ib_unexpected != NULL && !comm->revoked &&
        receive_oldest(buf, count, datatype, ib_sought(rank, tag, comm->recvcontext_id), status)) ||
       receive_small(buf, count, datatype, rank, tag, comm, IB_PT2PT, status))) {
    *request = NULL;
    return MPI_SUCCESS;
  }
  return stock_MPID_Recv(buf, count, ib_type_for_ch3(datatype), rank, tag, comm, attribute, status,
                         request);
}

/* Otherwise nemesis must hear of the receive, or ch3 fail it. */
static inline bool needs_only_queue(const MPIR_Comm* comm, int rank) {
  MPIDI_VC_t* vc = NULL;
  if (IB_QUEUES_ARE_COUNTED || comm->revoked || MPID_nem_ib_unexpected != NULL) return false;
  if (unlikely(rank < 0)) return rank == MPI_ANY_SOURCE && MPID_nem_ib_endpoint != NULL;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  return ib_is_ours(vc) && vc->state != MPIDI_VC_STATE_MORIBUND;
}

/* A small receive that no unexpected message can match has only to be posted. MPICH's collectives
 * and MPI_Sendrecv call ch3's own. */
__attribute__((flatten)) int MPID_Irecv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                                        int tag, MPIR_Comm* comm, int attribute,
                                        MPIR_Request** request) {
  MPIR_Datatype* derived = NULL;
  if (unlikely(!ib_is_builtin(datatype))) MPIR_Datatype_get_ptr(datatype, derived);
  const MPI_Aint size = derived != NULL ? derived->size : MPIR_Datatype_get_basic_size(datatype);
  if (unlikely(count * size > MPID_nem_ib_largest_eager || MPID_nem_ib_crowded ||
               !needs_only_queue(comm, rank))) {
    return MPID_nem_ib_irecv(buf, count, datatype, rank, tag, comm, attribute, request);
  }
  *request =
      ib_create_receive(ib_sought(rank, tag, comm->recvcontext_id + ib_context_offset(attribute)),
                        comm, buf, count, datatype, derived);
  ib_append(&MPID_nem_ib_posted, &MPID_nem_ib_posted_tail, &MPID_nem_ib_posted_index, *request);
  return MPI_SUCCESS;
}
