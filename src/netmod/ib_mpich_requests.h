/* The part of ib_mpich.h about matching and requests. */
#ifndef IB_MPICH_REQUESTS_H_INCLUDED
#define IB_MPICH_REQUESTS_H_INCLUDED

#include "ib_mpich_types.h"

/* ---- Matching ---- */

static inline MPIDI_Message_match_parts_t ib_sought(int source, int tag, int context) {
  return (MPIDI_Message_match_parts_t){.tag = tag, .rank = source, .context_id = context};
}

/* A collective that has failed marks the tags of its messages. */
static inline MPIDI_Message_match_parts_t ib_unmarked(MPIDI_Message_match_parts_t message) {
  message.tag = MPIR_TAG_MASK_ERROR_BITS(message.tag);
  return message;
}

static inline bool ib_takes(MPIDI_Message_match_parts_t receive,
                            MPIDI_Message_match_parts_t message) {
  return receive.context_id == message.context_id &&
         (receive.tag == message.tag || receive.tag == MPI_ANY_TAG) &&
         (receive.rank == message.rank || receive.rank == MPI_ANY_SOURCE);
}

/* Then only ch3 may change its queues, since it counts what it does for MPI_T. */
#define IB_QUEUES_ARE_COUNTED ENABLE_PVAR_RECVQ

/* ---- Requests ---- */

#if IB_SINCE(4, 3)
#define IB_ALL_REQUESTS (REQUEST_NUM_BLOCKS0 * REQUEST_NUM_INDICES)
#else
#define IB_ALL_REQUESTS (REQUEST_NUM_BLOCKS * REQUEST_NUM_INDICES)
#endif

/* ch3 takes all requests from the first pool. */
static inline int64_t ib_requests_in_use(void) {
  return MPIR_Request_mem[0].num_allocated - MPIR_Request_mem[0].num_avail;
}

static inline int64_t ib_requests_left(void) {
  return IB_ALL_REQUESTS - ib_requests_in_use();
}

/* The allocator's blocks, from 0 until the result is null. Free requests are among them. */
static inline MPIR_Request* ib_request_block(int block, int* size) {
  const MPIR_Object_alloc_t* pool = &MPIR_Request_mem[0];
  *size = block == 0 ? pool->direct_size : REQUEST_NUM_INDICES;
  if (block == 0) return pool->direct;
  return block <= pool->indirect_size ? pool->indirect[block - 1] : NULL;
}

/* A receive gets its communicator only once the application has asked for it. */
static inline bool ib_is_unexpected(const MPIR_Request* request) {
  return request->kind == MPIR_REQUEST_KIND__RECV && request->comm == NULL &&
         MPIDI_Request_get_msg_type(request) != MPIDI_REQUEST_NO_MSG;
}

/* A send or a receive that the application or a collective has started, and that is not complete.
 */
static inline bool ib_is_open_message(const MPIR_Request* request) {
  return (request->kind == MPIR_REQUEST_KIND__SEND || request->kind == MPIR_REQUEST_KIND__RECV) &&
         request->comm != NULL && MPIR_cc_get(request->cc) != 0;
}

/* The `now` of the first call for this message. ch3 clears the field, and uses it only for RMA. */
static inline int ib_first_seen(MPIR_Request* message, int now) {
  if (message->dev.resp_request_handle == MPI_REQUEST_NULL) message->dev.resp_request_handle = now;
  return message->dev.resp_request_handle;
}

static inline int64_t ib_buffered_bytes(const MPIR_Request* unexpected) {
  const bool eager = MPIDI_Request_get_msg_type(unexpected) == MPIDI_REQUEST_EAGER_MSG;
  return eager ? unexpected->dev.recv_data_sz : 0;
}

/* For a message that ch3 has put in neither queue, because its communicator is revoked. */
static inline bool ib_was_dropped(const MPIR_Request* unexpected) {
  return MPIR_cc_get(unexpected->cc) == 0;
}

/* One reference is the owner's, and MPID_Request_complete drops the other. */
static inline MPIR_Request* ib_create_pending_send(void) {
  MPIR_Request* send = MPIR_Request_create(MPIR_REQUEST_KIND__SEND);
  if (send == NULL) return NULL;
  MPIR_Object_set_ref(send, 2);
  send->dev.OnDataAvail = NULL;
  return send;
}

static inline void ib_discard_pending_send(MPIR_Request* send) {
  MPIR_Object_set_ref(send, 1);
  MPIR_Request_free(send);
}

/* It has what a cancel needs, and no more. */
static inline MPIR_Request* ib_create_complete_send(MPIR_Comm* comm, int offset, int rank,
                                                    int tag) {
  MPIR_Request* send = MPIR_Request_create(MPIR_REQUEST_KIND__SEND);
  MPIR_cc_set(&send->cc, 0);
  send->comm = comm;
  MPIR_Comm_add_ref(comm);
  send->dev.partner_request = NULL;
  send->dev.match.parts.rank = rank;
  send->dev.match.parts.tag = tag;
  send->dev.match.parts.context_id = comm->context_id + offset;
  MPIDI_Request_set_type(send, MPIDI_REQUEST_TYPE_SEND);
  MPIDI_Request_set_msg_type(send, MPIDI_REQUEST_EAGER_MSG);
  return send;
}

/* Makes a complete request pending again. */
static inline void ib_reopen(MPIR_Request* request) {
  MPIR_cc_set(&request->cc, 1);
  MPIR_Request_add_ref(request);
}

/* So that one MPID_Request_complete ends it, though a cancel may be waiting for an answer too. */
static inline void ib_expect_one_completion(MPIR_Request* request) {
  MPIR_cc_set(&request->cc, 1);
}

/* In 4.0 the MPI layer does this, and from 4.1 the device. */
static inline void ib_show_send_to_debugger(MPIR_Request* send, const void* buf, MPI_Aint count) {
#if IB_SINCE(4, 1)
  MPII_SENDQ_REMEMBER(send, send->dev.match.parts.rank, send->dev.match.parts.tag,
                      send->comm->recvcontext_id, buf, count);
#endif
  (void)send, (void)buf, (void)count;
}

/* What ch3 makes of a whole eager message that finds no receive, but for its place in the queue. It
 * owns the buffer, which is from MPL_malloc unless the message is empty. */
static inline MPIR_Request* ib_create_unexpected(MPIDI_Message_match_parts_t envelope,
                                                 MPI_Request sender, void* buffer, intptr_t bytes) {
  MPIR_Request* message = MPIR_Request_create(MPIR_REQUEST_KIND__RECV);
  MPIR_cc_set(&message->cc, 0);
  message->next = message->dev.partner_request = NULL;
  message->status.MPI_SOURCE = envelope.rank;
  message->status.MPI_TAG = envelope.tag;
  MPIR_STATUS_SET_COUNT(message->status, bytes);
  message->dev.match.parts = envelope;
  message->dev.sender_req_id = sender;
  message->dev.tmpbuf = buffer;
  message->dev.tmpbuf_sz = message->dev.recv_data_sz = bytes;
  message->dev.recv_pending_count = 1;
  MPIDI_Request_set_msg_type(message, MPIDI_REQUEST_EAGER_MSG);
#if IB_SINCE(4, 1)
  MPII_UNEXPQ_REMEMBER(message, envelope.rank, envelope.tag, envelope.context_id);
#endif
  return message;
}

static inline bool ib_is_revoked(int context) {
  MPIR_Comm* comm = NULL;
  MPIDI_CH3I_Comm_find(context, &comm);
  return comm != NULL && comm->revoked;
}

static inline void ib_hide_message_from_debugger(MPIR_Request* unexpected) {
#if IB_SINCE(4, 1)
  MPII_UNEXPQ_FORGET(unexpected);
#endif
  (void)unexpected;
}

/* What MPID_Irecv makes of a receive that has found no message, but for its place in the queue. */
static inline MPIR_Request* ib_create_receive(MPIDI_Message_match_parts_t sought, MPIR_Comm* comm,
                                              void* buf, MPI_Aint count, MPI_Datatype datatype,
                                              MPIR_Datatype* derived) {
  MPIR_Request* receive = MPIR_Request_create(MPIR_REQUEST_KIND__RECV);
  MPIR_Object_set_ref(receive, 2);
  receive->comm = comm;
  MPIR_Comm_add_ref(comm);
  receive->next = receive->dev.partner_request = NULL;
  receive->dev.match.parts = sought;
  receive->dev.mask.parts =
      ib_sought(sought.rank == MPI_ANY_SOURCE ? 0 : ~0, sought.tag == MPI_ANY_TAG ? 0 : ~0, ~0);
  receive->dev.user_buf = buf;
  receive->dev.user_count = count;
  receive->dev.datatype = datatype;
  receive->dev.recv_pending_count = 1;
  if (derived != NULL) {
    receive->dev.datatype_ptr = derived;
    MPIR_Datatype_ptr_add_ref(derived);
  }
#if IB_SINCE(4, 1)
  MPII_RECVQ_REMEMBER(receive, receive->dev.match.parts.rank, receive->dev.match.parts.tag,
                      receive->comm->recvcontext_id, receive->dev.user_buf,
                      receive->dev.user_count);
#endif
  return receive;
}

/* Whether all of an unexpected message is in its buffer, and its sender wants no answer. */
static inline bool ib_is_whole_and_plain(const MPIR_Request* message) {
  return MPIDI_Request_get_msg_type(message) == MPIDI_REQUEST_EAGER_MSG &&
         !MPIDI_Request_get_sync_send_flag(message) && MPIR_cc_get(message->cc) == 0 &&
         message->status.MPI_ERROR == MPI_SUCCESS;
}

/* Whether its owner still holds it, and nothing but its counts waits for its completion. */
static inline bool ib_can_complete_in_place(const MPIR_Request* receive) {
#if !IB_SINCE(4, 1)
  if (receive->completion_notification != NULL) return false;
#endif
  return MPIR_Object_get_ref(receive) == 2 && receive->dev.request_completed_cb == NULL &&
         !receive->dev.drop_data;
}

static inline void ib_complete_in_place(MPIR_Request* receive) {
  MPIR_Object_set_ref(receive, 1);
  MPIR_cc_set(&receive->cc, 0);
}

/* If not, all that MPID_Request_free_hook does is to signal a completion. */
static inline bool ib_needs_free_hook(const MPIR_Request* request) {
#if IB_SINCE(5, 0)
  if (request->dev.iov != request->dev.iov_static) return true;
#endif
  return request->dev.request_completed_cb != NULL;
}

/* If not, MPID_Request_destroy_hook does nothing. */
static inline bool ib_needs_destroy_hook(const MPIR_Request* request) {
  const uintptr_t owned = (uintptr_t)request->dev.datatype_ptr |
                          (uintptr_t)request->dev.ext_hdr_ptr |
                          (uintptr_t)request->dev.flattened_type;
  return owned != 0 || MPIDI_Request_get_srbuf_flag(request);
}

/* Memory from MPL_malloc, which ch3 frees with the request. Only RMA has its own use for it. */
static inline void** ib_attachment(MPIR_Request* request) {
  return &request->dev.ext_hdr_ptr;
}

static inline bool ib_is_send_or_receive(const MPIR_Request* request) {
  return request->kind == MPIR_REQUEST_KIND__SEND || request->kind == MPIR_REQUEST_KIND__RECV;
}

/* The send or receive that a request is, or that a persistent one has started. Null for any other.
 */
static inline MPIR_Request* ib_message_of(MPIR_Request* request) {
  if (likely(ib_is_send_or_receive(request))) return request;
  if (request->kind != MPIR_REQUEST_KIND__PREQUEST_SEND &&
      request->kind != MPIR_REQUEST_KIND__PREQUEST_RECV) {
    return NULL;
  }
  MPIR_Request* started = request->u.persist.real_request;
  return started != NULL && ib_is_send_or_receive(started) ? started : NULL;
}

/* Makes a persistent request inactive. What it had started is the caller's to free. */
static inline void ib_end_round(MPIR_Request* persistent) {
  MPIR_cc_set(&persistent->cc, 0);
  persistent->cc_ptr = &persistent->cc;
  persistent->u.persist.real_request = NULL;
}

/* From 4.2 MPIR_Wait and MPIR_Waitall take pointers, and their callers free the requests. */
#define IB_WAITS_TAKE_HANDLES (!IB_SINCE(4, 2))

#if IB_WAITS_TAKE_HANDLES
typedef MPI_Request ib_awaited;

/* Null for a handle that is null, predefined or of another pool, which is for MPICH to look at. */
static inline MPIR_Request* ib_request_with(MPI_Request handle) {
  const unsigned kind = (unsigned)MPIR_REQUEST << HANDLE_MPI_KIND_SHIFT;
  const unsigned direct =
      (unsigned)handle - (kind | (unsigned)HANDLE_KIND_DIRECT << HANDLE_KIND_SHIFT);
  const unsigned indirect =
      (unsigned)handle - (kind | (unsigned)HANDLE_KIND_INDIRECT << HANDLE_KIND_SHIFT);
  const unsigned block = indirect >> REQUEST_BLOCK_SHIFT;
  if (direct < MPIR_REQUEST_PREALLOC) return &MPIR_Request_direct[direct];
  if (block >= (unsigned)MPIR_Request_mem[0].indirect_size) return NULL;
  return (MPIR_Request*)MPIR_Request_mem[0].indirect[block] + (indirect & REQUEST_OBJECT_MASK);
}

/* Most requests have their owner's reference alone by then, and own nothing but one to their
 * communicator, which is not the last. Finer locks than the global one guard the allocator. */
static inline void ib_free_complete(MPIR_Request* request) {
  MPIR_Comm* comm = request->comm;
  if (unlikely(MPICH_THREAD_GRANULARITY > MPICH_THREAD_GRANULARITY__GLOBAL ||
               MPIR_Object_get_ref(request) != 1 || comm == NULL ||
               MPIR_Object_get_ref(comm) <= 1 || ib_needs_free_hook(request) ||
               ib_needs_destroy_hook(request))) {
    MPIR_Request_free(request);
    return;
  }
  MPIR_Object_set_ref(request, 0);
  MPIR_Object_set_ref(comm, MPIR_Object_get_ref(comm) - 1);
  MPIR_Handle_obj_free_unsafe(&MPIR_Request_mem[0], request, FALSE);
}

/* What a wait does last with a request, and with its message if that is another request. */
static inline void ib_release_awaited(ib_awaited* entry, const MPIR_Request* request,
                                      MPIR_Request* message) {
  if (message->kind == MPIR_REQUEST_KIND__SEND) {
    MPII_SENDQ_FORGET(message); /* empty in a build without the debugger interface */
  }
  if (likely(message == request)) *entry = MPI_REQUEST_NULL;
  ib_free_complete(message);
}
#else
typedef MPIR_Request* ib_awaited;

static inline MPIR_Request* ib_request_with(ib_awaited entry) {
  return entry;
}

static inline void ib_release_awaited(ib_awaited* entry, const MPIR_Request* request,
                                      MPIR_Request* message) {
  (void)entry;
  if (unlikely(message != request)) MPIR_Request_free(message);
}
#endif

static inline bool ib_is_partitioned(const MPIR_Request* request) {
  return request->kind == MPIR_REQUEST_KIND__PART_SEND ||
         request->kind == MPIR_REQUEST_KIND__PART_RECV;
}

static inline MPIR_Request* ib_create_partitioned(MPIR_Request_kind_t kind, MPIR_Comm* comm,
                                                  int partitions) {
  MPIR_Request* request = MPIR_Request_create(kind);
  MPIR_cc_set(&request->cc, 0);
  MPIR_Part_request_inactivate(request);
  request->u.part.partitions = partitions;
  request->comm = comm;
  MPIR_Comm_add_ref(comm);
#if IB_SINCE(4, 2)
  MPIR_Comm_save_inactive_request(comm, request); /* freeing it takes it off this list */
#endif
  return request;
}

/* A partitioned request has its owner's reference alone, so MPID_Request_complete is not for it. */
static inline void ib_set_round_open(MPIR_Request* partitioned, bool open) {
  MPIR_cc_set(&partitioned->cc, open);
}

#endif
