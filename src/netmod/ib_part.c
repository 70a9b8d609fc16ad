/* Partitioned communication, which ch3 lacks. It is built on ch3's own sends and receives, so it
 * works within a node too.
 *
 * At its creation a send request sends a layout, which the matching receive request takes. From
 * then on each chunk of partitions is one message, with a tag that the layout has given it. */
#include "ib_impl.h"

/* Within the communicator's spare contexts. */
#define LAYOUT_CONTEXT 0
#define DATA_CONTEXT 1
/* Each chunk is a request in ch3's queues, which it searches one by one. Up to this many
 * partitions, each is a chunk. */
#define MOST_CHUNKS 1024

typedef struct {
  int64_t bytes;
  int64_t chunk_bytes; /* of all but the last */
  int32_t chunks;
  int32_t first_tag;
} layout;

typedef struct partitioned {
  layout layout;
  MPIR_Request* layout_message; /* while it is under way */
  int layout_error;             /* it fails every round */
  int open_chunks;              /* of this round */
  MPI_Aint count;               /* elements in a partition */
  MPI_Aint extent;              /* of an element */
  MPI_Aint type_size;           /* likewise */
  char* staging; /* for a round whose chunks cannot go straight into the receive buffer */
  struct partitioned* next_sender;
  struct partitioned** sender_link; /* what points to this sender */
  int missing[]; /* by chunk: partitions that are not ready, or 1 until it has arrived */
} partitioned;

static partitioned* senders;

static partitioned* state_of(MPIR_Request* request) {
  return *ib_attachment(request);
}

static int partitions_per_chunk(const MPIR_Request* send) {
  return (send->u.part.partitions - 1) / MOST_CHUNKS + 1;
}

static MPI_Aint buffer_bytes(MPIR_Request* request) {
  return request->dev.user_count * state_of(request)->type_size;
}

static MPI_Aint bytes_of_chunk(const layout* sent, int chunk) {
  return MPL_MIN(sent->chunk_bytes, sent->bytes - chunk * sent->chunk_bytes);
}

static int no_memory(void) {
  return MPID_nem_ib_error(MPI_ERR_NO_MEM, "no memory for a partitioned request");
}

static void note_error(MPIR_Request* request, int mpi_errno) {
  if (request->status.MPI_ERROR == MPI_SUCCESS) request->status.MPI_ERROR = mpi_errno;
}

static void end_round(MPIR_Request* request) {
  partitioned* state = state_of(request);
  MPL_free(state->staging);
  state->staging = NULL;
  note_error(request, state->layout_error);
  ib_set_round_open(request, false);
  MPID_nem_ib_end_work(IBNEM_EVERYTHING);
  MPIDI_CH3_Progress_signal_completion();
}

static void close_chunk(MPIR_Request* request, int mpi_errno) {
  note_error(request, mpi_errno);
  if (--state_of(request)->open_chunks == 0) end_round(request);
}

/* Starts a send or a receive, as the partitioned request is one, to or from its peer. A round's
 * first chunk is synchronous, or a sender could bury its receiver in rounds that it has not begun.
 */
static int start_message(MPIR_Request* request, void* buf, MPI_Aint count, MPI_Datatype datatype,
                         int tag, int context, MPIR_Request** message) {
  MPIR_Comm* comm = request->comm;
  const int peer = request->dev.match.parts.rank;
  const ib_contexts usual = ib_enter_spare_contexts(comm);
  int mpi_errno = MPI_SUCCESS;
  if (request->kind == MPIR_REQUEST_KIND__PART_RECV) {
    mpi_errno = MPID_Irecv(buf, count, datatype, peer, tag, comm, context, message);
  } else if (context == DATA_CONTEXT && tag == state_of(request)->layout.first_tag) {
    mpi_errno = MPID_Issend(buf, count, datatype, peer, tag, comm, context, message);
  } else {
    mpi_errno = MPID_Isend(buf, count, datatype, peer, tag, comm, context, message);
  }
  ib_leave_spare_contexts(comm, usual);
  if (mpi_errno == MPI_SUCCESS) (*message)->dev.request_handle = request->handle;
  return mpi_errno;
}

/* Has `done` called once the message is complete, which it may be already. */
static void follow(MPIR_Request* message, int (*done)(MPIR_Request*)) {
  if (MPIR_Request_is_complete(message)) {
    done(message);
  } else {
    /* Its round is work for the progress thread already. */
    if (message->dev.request_completed_cb != NULL) message->dev.request_completed_cb(message);
    message->dev.request_completed_cb = done;
  }
  MPIR_Request_free(message);
}

/* The message holds a reference to its partitioned request, which `done` drops. */
static void start_chunk(MPIR_Request* request, int chunk, void* buf, MPI_Aint count,
                        MPI_Datatype datatype, int (*done)(MPIR_Request*)) {
  MPIR_Request* message = NULL;
  const int tag = state_of(request)->layout.first_tag + chunk;
  const int mpi_errno = start_message(request, buf, count, datatype, tag, DATA_CONTEXT, &message);
  if (mpi_errno == MPI_SUCCESS) {
    MPIR_Request_add_ref(request);
    follow(message, done);
  } else {
    close_chunk(request, mpi_errno);
  }
}

static MPIR_Request* owner_of(const MPIR_Request* message) {
  MPIR_Request* request = NULL;
  MPIR_Request_get_ptr(message->dev.request_handle, request);
  return request;
}

static int chunk_sent(MPIR_Request* message) {
  MPIR_Request* send = owner_of(message);
  close_chunk(send, message->status.MPI_ERROR);
  MPIR_Request_free(send);
  return MPI_SUCCESS;
}

static int unpack_chunk(MPIR_Request* receive, int chunk) {
  const partitioned* state = state_of(receive);
  const MPI_Aint offset = chunk * state->layout.chunk_bytes;
  const MPI_Aint bytes =
      MPL_MIN(bytes_of_chunk(&state->layout, chunk), buffer_bytes(receive) - offset);
  MPI_Aint unpacked = 0;
  if (bytes <= 0) return MPI_SUCCESS;
  const int mpi_errno = ib_unpack(receive, offset, state->staging + offset, bytes, &unpacked);
  if (mpi_errno != MPI_SUCCESS || unpacked == bytes) return mpi_errno;
  return MPID_nem_ib_error(MPI_ERR_TYPE,
                           "the two ends of a partitioned message have different types");
}

static int chunk_arrived(MPIR_Request* message) {
  MPIR_Request* receive = owner_of(message);
  partitioned* state = state_of(receive);
  const int chunk = message->dev.match.parts.tag - state->layout.first_tag;
  int mpi_errno = message->status.MPI_ERROR;
  if (mpi_errno == MPI_SUCCESS && state->staging != NULL) mpi_errno = unpack_chunk(receive, chunk);
  state->missing[chunk] = 0;
  close_chunk(receive, mpi_errno);
  MPIR_Request_free(receive);
  return MPI_SUCCESS;
}

static void receive_chunk(MPIR_Request* receive, int chunk) {
  const partitioned* state = state_of(receive);
  const MPI_Aint offset = chunk * state->layout.chunk_bytes;
  MPI_Aint count = bytes_of_chunk(&state->layout, chunk);
  MPI_Datatype datatype = IB_BYTE;
  char* buffer = state->staging != NULL ? state->staging + offset : NULL;
  if (buffer == NULL && count != 0) {
    buffer = (char*)receive->dev.user_buf + offset / state->type_size * state->extent;
    count = (count - 1) / state->type_size + 1;
    datatype = receive->dev.datatype;
  }
  start_chunk(receive, chunk, buffer, count, datatype, chunk_arrived);
}

/* Once the round has been started and the layout has come, in either order. */
static void receive_round(MPIR_Request* receive) {
  partitioned* state = state_of(receive);
  const layout* sent = &state->layout;
  const MPI_Aint room = buffer_bytes(receive);
  if (state->layout_error != MPI_SUCCESS) {
    end_round(receive);
    return;
  }
  MPIR_STATUS_SET_COUNT(receive->status, MPL_MIN(sent->bytes, room));
  if (sent->bytes > room) {
    note_error(receive, MPID_nem_ib_error(MPI_ERR_TRUNCATE,
                                          "the partitioned message is longer than its receive"));
  }
  if (sent->bytes > room || (sent->bytes != 0 && sent->chunk_bytes % state->type_size != 0)) {
    state->staging = MPL_malloc(sent->bytes, MPL_MEM_BUFFER);
    if (state->staging == NULL) {
      state->layout_error =
          MPID_nem_ib_error(MPI_ERR_NO_MEM, "no memory to unpack a partitioned message");
      end_round(receive);
      return;
    }
  }
  state->open_chunks = sent->chunks;
  for (int chunk = 0; chunk < sent->chunks; ++chunk) state->missing[chunk] = 1;
  for (int chunk = 0; chunk < sent->chunks; ++chunk) receive_chunk(receive, chunk);
}

static int layout_done(MPIR_Request* message) {
  if (message->dev.request_handle == MPI_REQUEST_NULL) return MPI_SUCCESS;
  MPIR_Request* request = owner_of(message);
  partitioned* state = state_of(request);
  state->layout_message = NULL;
  state->layout = *(const layout*)*ib_attachment(message);
  state->layout_error = message->status.MPI_ERROR;
  if (request->kind == MPIR_REQUEST_KIND__PART_RECV && !MPIR_Request_is_complete(request)) {
    receive_round(request);
  }
  return MPI_SUCCESS;
}

/* Tags are used again only after all others, so that messages of a freed request are long gone. */
static void take_tags(partitioned* sender) {
  static int next;
  static bool wrapped;
  const int chunks = sender->layout.chunks;
  for (bool clash = true; clash;) {
    clash = false;
    if (next > MPIR_Process.attrs.tag_ub - chunks) {
      next = 0;
      wrapped = true;
    }
    for (const partitioned* other = senders; wrapped && other != NULL; other = other->next_sender) {
      const int end = other->layout.first_tag + other->layout.chunks;
      if (next >= end || next + chunks <= other->layout.first_tag) continue;
      next = end;
      clash = true;
    }
  }
  sender->layout.first_tag = next;
  next += chunks;
  sender->next_sender = senders;
  sender->sender_link = &senders;
  if (senders != NULL) senders->sender_link = &sender->next_sender;
  senders = sender;
}

void MPID_nem_ib_release_partitioned(MPIR_Request* request) {
  const partitioned* state = state_of(request);
  if (state->layout_message != NULL) state->layout_message->dev.request_handle = MPI_REQUEST_NULL;
  if (request->kind != MPIR_REQUEST_KIND__PART_SEND) return;
  *state->sender_link = state->next_sender;
  if (state->next_sender != NULL) state->next_sender->sender_link = state->sender_link;
}

/* Returns null if there is no memory. */
static MPIR_Request* create(MPIR_Request_kind_t kind, const void* buf, int partitions,
                            MPI_Count count, MPI_Datatype datatype, int peer, int tag,
                            MPIR_Comm* comm) {
  const int chunks =
      kind == MPIR_REQUEST_KIND__PART_SEND ? MPL_MIN(partitions, MOST_CHUNKS) : MOST_CHUNKS;
  partitioned* state = MPL_calloc(1, sizeof *state + chunks * sizeof(int), MPL_MEM_OTHER);
  if (state == NULL) return NULL;
  state->count = count;
  MPIR_Datatype_get_extent_macro(datatype, state->extent);
  MPIR_Datatype_get_size_macro(datatype, state->type_size);

  MPIR_Request* request = ib_create_partitioned(kind, comm, partitions);
  *ib_attachment(request) = state;
  request->dev.match.parts.rank = peer;
  request->dev.match.parts.tag = tag;
  request->dev.user_buf = (void*)buf;
  request->dev.user_count = partitions * count;
  request->dev.datatype = datatype;
  if (!HANDLE_IS_BUILTIN(datatype)) {
    MPIR_Datatype_get_ptr(datatype, request->dev.datatype_ptr);
    MPIR_Datatype_ptr_add_ref(request->dev.datatype_ptr);
  }
  return request;
}

/* The message has its own copy of the layout, since the request may be freed before it is done. */
static int exchange_layout(MPIR_Request** created) {
  MPIR_Request* request = *created;
  partitioned* state = state_of(request);
  if (request->dev.match.parts.rank == MPI_PROC_NULL) return MPI_SUCCESS;
  layout* copy = MPL_malloc(sizeof *copy, MPL_MEM_OTHER);
  if (copy != NULL) *copy = state->layout;
  const int mpi_errno = copy == NULL ? no_memory()
                                     : start_message(request, copy, sizeof *copy, IB_BYTE,
                                                     request->dev.match.parts.tag, LAYOUT_CONTEXT,
                                                     &state->layout_message);
  if (mpi_errno == MPI_SUCCESS) {
    *ib_attachment(state->layout_message) = copy;
    follow(state->layout_message, layout_done);
  } else {
    state->layout_message = NULL;
    MPL_free(copy);
    MPIR_Request_free(request);
    *created = NULL;
  }
  return mpi_errno;
}

static void start(MPIR_Request* request) {
  partitioned* state = state_of(request);
  const bool has_peer = request->dev.match.parts.rank != MPI_PROC_NULL;
  request->status.MPI_ERROR = MPI_SUCCESS;
  request->status.MPI_SOURCE = request->dev.match.parts.rank;
  request->status.MPI_TAG = has_peer ? request->dev.match.parts.tag : MPI_ANY_TAG;
  MPIR_STATUS_SET_COUNT(request->status, 0);
  MPIR_Part_request_activate(request);
  if (!has_peer) return;
  ib_set_round_open(request, true);
  MPID_nem_ib_begin_work(IBNEM_EVERYTHING);
  if (request->kind == MPIR_REQUEST_KIND__PART_RECV) {
    if (state->layout_message == NULL) receive_round(request);
    return;
  }
  const int each = partitions_per_chunk(request);
  state->open_chunks = state->layout.chunks;
  for (int chunk = 0; chunk < state->layout.chunks; ++chunk) {
    state->missing[chunk] = MPL_MIN(each, request->u.part.partitions - chunk * each);
  }
}

static void mark_ready(MPIR_Request* send, int partition) {
  partitioned* state = state_of(send);
  const int each = partitions_per_chunk(send);
  const int chunk = partition / each;
  if (send->dev.match.parts.rank == MPI_PROC_NULL || --state->missing[chunk] != 0) return;
  const MPI_Aint first = (MPI_Aint)chunk * each * state->count;
  start_chunk(send, chunk, (char*)send->dev.user_buf + first * state->extent,
              MPL_MIN(each * state->count, send->dev.user_count - first), send->dev.datatype,
              chunk_sent);
}

static bool has_arrived(MPIR_Request* receive, int partition) {
  const partitioned* state = state_of(receive);
  if (MPIR_cc_get(receive->cc) == 0) return true;
  if (state->layout_message != NULL) return false;
  const MPI_Aint bytes = state->count * state->type_size;
  const MPI_Aint end = MPL_MIN((partition + 1) * bytes, state->layout.bytes);
  for (MPI_Aint at = partition * bytes; at < end;) {
    const MPI_Aint chunk = at / state->layout.chunk_bytes;
    if (state->missing[chunk] != 0) return false;
    at = (chunk + 1) * state->layout.chunk_bytes;
  }
  return true;
}

IB_HOOKED(MPID_Startall);

int MPID_Psend_init(const void* buf, int partitions, MPI_Count count, MPI_Datatype datatype,
                    int dest, int tag, MPIR_Comm* comm, MPIR_Info* info, MPIR_Request** request) {
  (void)info;
  *request =
      create(MPIR_REQUEST_KIND__PART_SEND, buf, partitions, count, datatype, dest, tag, comm);
  if (*request == NULL) return no_memory();
  partitioned* state = state_of(*request);
  const int each = partitions_per_chunk(*request);
  state->layout = (layout){buffer_bytes(*request), each * count * state->type_size,
                           (partitions - 1) / each + 1, 0};
  take_tags(state);
  return exchange_layout(request);
}

int MPID_Precv_init(void* buf, int partitions, MPI_Count count, MPI_Datatype datatype, int source,
                    int tag, MPIR_Comm* comm, MPIR_Info* info, MPIR_Request** request) {
  (void)info;
  *request = NULL;
  if (source == MPI_ANY_SOURCE) {
    return MPID_nem_ib_error(MPI_ERR_RANK, "a partitioned receive must name its source");
  }
  if (tag == MPI_ANY_TAG) {
    return MPID_nem_ib_error(MPI_ERR_TAG, "a partitioned receive must name its tag");
  }
  *request =
      create(MPIR_REQUEST_KIND__PART_RECV, buf, partitions, count, datatype, source, tag, comm);
  if (*request == NULL) return no_memory();
  return exchange_layout(request);
}

int MPID_Pready_range(int low, int high, MPIR_Request* send) {
  for (int partition = low; partition <= high; ++partition) mark_ready(send, partition);
  return MPI_SUCCESS;
}

int MPID_Pready_list(int length, ib_partition_list partitions, MPIR_Request* send) {
  for (int i = 0; i < length; ++i) {
    if (partitions[i] >= 0 && partitions[i] < send->u.part.partitions) continue;
    return MPID_nem_ib_error(MPI_ERR_ARG,
                             "the list names a partition that the request does not have");
  }
  for (int i = 0; i < length; ++i) mark_ready(send, partitions[i]);
  return MPI_SUCCESS;
}

int MPID_Parrived(MPIR_Request* receive, int partition, int* flag) {
  const int mpi_errno = has_arrived(receive, partition) ? MPI_SUCCESS : MPID_Progress_poke();
  *flag = has_arrived(receive, partition);
  return mpi_errno;
}

int MPID_Startall(int count, MPIR_Request* requests[]) {
  int mpi_errno = MPI_SUCCESS;
  for (int i = 0; i < count && mpi_errno == MPI_SUCCESS; ++i) {
    if (ib_is_partitioned(requests[i])) {
      start(requests[i]);
    } else {
      mpi_errno = stock_MPID_Startall(1, &requests[i]);
    }
  }
  return mpi_errno;
}
