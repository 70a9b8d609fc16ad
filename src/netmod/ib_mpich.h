/* All that the glue assumes of MPICH beyond the netmod interface that TCP's netmod uses too, and
 * all that differs between MPICH's releases. To port ibnem, check each function here against the
 * new release's source: a compiler notices few of the changes that would break them. */
#ifndef IB_MPICH_H_INCLUDED
#define IB_MPICH_H_INCLUDED

#include "mpid_nem_impl.h"
#include "mpid_port.h"
#include "mpidrma.h"

#define IB_SINCE(major, minor) (MPICH_NUMVERSION >= MPICH_CALC_VERSION(major, minor, 0, 0, 0))

/* ---- Hooks ---- */

/* Makefile.mk has MPICH's own definition of the function compiled as stock_NAME, and the glue
 * defines NAME. Should the renaming miss, the link fails with NAME defined twice. */
#define IB_HOOKED(name) __typeof__(name) stock_##name

#if IB_SINCE(4, 1)
typedef const int* ib_partition_list;
typedef MPI_Aint ib_count; /* of a put, a get or a rarer send or receive; a displacement unit */
#else
typedef int* ib_partition_list;
typedef int ib_count;
#endif

/* The attribute of a send or receive. In 4.0 it is the context's offset and no more. */
enum { IB_PT2PT = 0, IB_COLLECTIVE = 1 };

static inline int ib_context_offset(int attribute) {
  return attribute & 1;
}

/* Whether a send is neither synchronous nor the bearer of a collective's error. */
static inline bool ib_is_plain_send(int attribute) {
  return !IB_SINCE(4, 1) || (attribute & 0xe) == 0;
}

/* ---- Collectives ---- */

/* What a collective hands to each of its steps, and a receive's share of that. */
#if IB_SINCE(5, 0)
typedef int ib_coll_state;
#define IB_COLL_HAS_FAILED(state) MPIR_COLL_ATTR_HAS_ERR(state)
#elif IB_SINCE(4, 2)
typedef MPIR_Errflag_t ib_coll_state;
#define IB_COLL_HAS_FAILED(state) ((state) != MPIR_ERR_NONE)
#else
typedef MPIR_Errflag_t* ib_coll_state;
#define IB_COLL_HAS_FAILED(state) (*(state) != MPIR_ERR_NONE)
#endif
#if IB_SINCE(4, 2)
#define IB_AND_FOR_COLL_RECV(argument)
#else
#define IB_AND_FOR_COLL_RECV(argument) , argument
#endif

/* Whether a failed receive in MPICH's own MPIC_Sendrecv ends the job, whatever the error handler.
 */
#define IB_SENDRECV_FAILS_FATALLY IB_SINCE(4, 2)

/* Whether a collective returns at its first error, and leaves the other ranks waiting in it. */
#define IB_COLL_STOPS_AT_ERROR IB_SINCE(4, 3)

/* From 4.2, MPIC_Waitall says only that one of its requests failed, and then frees none of them. */
static inline int ib_error_of_waitall(int mpi_errno, int count, MPIR_Request* requests[]) {
  if (!IB_SINCE(4, 2) || MPIR_ERR_GET_CLASS(mpi_errno) != MPI_ERR_IN_STATUS) return mpi_errno;
  for (int i = 0; i < count; ++i) {
    if (requests[i]->status.MPI_ERROR != MPI_SUCCESS) return requests[i]->status.MPI_ERROR;
  }
  return mpi_errno;
}

/* Before 4.2, three of the allreduce algorithms note a failed step in the state, and succeed. */
static inline int ib_error_of_allreduce(int mpi_errno, ib_coll_state state) {
#if !IB_SINCE(4, 2)
  if (mpi_errno == MPI_SUCCESS && IB_COLL_HAS_FAILED(state)) {
    MPIR_ERR_SET(mpi_errno, *state, "**coll_fail");
  }
#endif
  (void)state;
  return mpi_errno;
}

/* Whether the ranks of a collective are processes. In a thread communicator they are not. */
static inline bool ib_ranks_are_processes(const MPIR_Comm* comm) {
#if IB_SINCE(4, 2)
  return comm->threadcomm == NULL;
#else
  (void)comm;
  return true;
#endif
}

/* ---- Ranks, contexts and VCs ---- */

/* ch3 cuts a higher rank short, and checks nothing. */
static inline int64_t ib_most_ranks(void) {
  return INT64_C(1) << (8 * sizeof(MPIDI_Rank_t) - 1);
}

static inline bool ib_context_fits_16_bits(const MPIR_Comm* comm) {
#ifdef HAVE_EXTENDED_CONTEXT_BITS
  return comm->context_id <= UINT16_MAX;
#else
  (void)comm;
  return true;
#endif
}

/* A context has two bits that name a communicator's node or leader part, and ch3 never sets both.
 * So messages between these two calls match none of the application's or of a collective. ch3 reads
 * the contexts only on entry to a send or receive, and the calls may nest. */
typedef struct {
  int send, receive;
} ib_contexts;

static inline ib_contexts ib_enter_spare_contexts(MPIR_Comm* comm) {
  const ib_contexts usual = {comm->context_id, comm->recvcontext_id};
  comm->context_id |= MPIR_CONTEXT_SUBCOMM_MASK;
  comm->recvcontext_id |= MPIR_CONTEXT_SUBCOMM_MASK;
  return usual;
}

static inline void ib_leave_spare_contexts(MPIR_Comm* comm, ib_contexts usual) {
  comm->context_id = usual.send;
  comm->recvcontext_id = usual.receive;
}

/* Nemesis does not even initialize its part of a process's VC to itself. */
static inline bool ib_serves(const MPIDI_VC_t* vc) {
  const bool is_self = vc->pg == MPIDI_Process.my_pg && vc->pg_rank == MPIDI_Process.my_pg_rank;
  return !is_self && !vc->ch.is_local;
}

/* Makes a connect fail as it does on a closed port. Left alone, it would wait out its timeout. */
static inline void ib_fail_connect(MPIDI_VC_t* vc) {
  MPIDI_CH3I_Port_connreq_t* request = vc->connreq_obj;
  if (request->stat == MPIDI_CH3I_PORT_CONNREQ_REVOKE) {
    request->stat = MPIDI_CH3I_PORT_CONNREQ_FREE;
    MPIDI_CHANGE_VC_STATE(vc, INACTIVE);
  } else {
    request->stat = MPIDI_CH3I_PORT_CONNREQ_ERR_CLOSE;
  }
}

/* Whether ch3 has let go of it. Told of its end again, ch3 would release its group twice. */
static inline bool ib_vc_is_released(MPIDI_VC_t* vc) {
  return vc->state == MPIDI_VC_STATE_MORIBUND || vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED ||
         (vc->state == MPIDI_VC_STATE_INACTIVE && MPIR_Object_get_ref(vc) == 0);
}

/* MPI_Finalize frees it before it closes the VCs, and a job of sessions alone never has it. */
static inline bool ib_world_exists(void) {
  return MPIR_Process.comm_world != NULL;
}

static inline int ib_node_of(int world_rank) {
  return MPIR_Process.node_map[world_rank];
}

/* ---- Packets ---- */

/* Whether it is to be matched with a receive. */
static inline bool ib_is_message(const MPIDI_CH3_Pkt_t* packet) {
  switch ((int)packet->type) {
    case MPIDI_CH3_PKT_EAGER_SEND:
    case MPIDI_CH3_PKT_EAGERSHORT_SEND:
    case MPIDI_CH3_PKT_EAGER_SYNC_SEND:
    case MPIDI_CH3_PKT_READY_SEND:
    case MPIDI_CH3_PKT_RNDV_REQ_TO_SEND:
    case MPIDI_NEM_PKT_LMT_RTS:
      return true;
    default:
      return false;
  }
}

/* All of those begin alike, and so does a request to cancel one. */
static inline MPIDI_Message_match_parts_t ib_envelope(const MPIDI_CH3_Pkt_t* packet) {
  return packet->eager_send.match.parts;
}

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

/* ---- Datatypes ---- */

#if IB_SINCE(5, 0)
#define IB_BYTE MPIR_BYTE_INTERNAL
#else
#define IB_BYTE MPI_BYTE
#endif
#if IB_SINCE(4, 1)
#define IB_AND_PACK_FLAGS , MPIR_TYPEREP_FLAG_NONE
#else
#define IB_AND_PACK_FLAGS
#endif

/* For a valid handle. Those of the other kinds have their top bit set. */
static inline bool ib_is_builtin(MPI_Datatype datatype) {
  _Static_assert(HANDLE_KIND_DIRECT >= 2 && HANDLE_KIND_INDIRECT >= 2 && HANDLE_KIND_SHIFT == 30,
                 "kinds");
  return (int32_t)datatype >= 0;
}

/* MPICH lets an empty message have MPI_DATATYPE_NULL, on which ch3 asserts. */
static inline MPI_Datatype ib_type_for_ch3(MPI_Datatype datatype) {
  return datatype == MPI_DATATYPE_NULL ? IB_BYTE : datatype;
}

/* Its bytes, and where they start if they are contiguous. For a derived type. */
static inline MPI_Aint ib_measure(const void* buf, MPI_Aint count, const MPIR_Datatype* type,
                                  void** start) {
  *start = type->is_contig ? (void*)((uintptr_t)buf + type->true_lb) : NULL;
  return count * type->size;
}

static inline bool ib_pack_all(const void* buf, MPI_Aint count, MPI_Datatype datatype, void* to,
                               MPI_Aint bytes) {
  MPI_Aint packed = 0;
  return MPIR_Typerep_pack(buf, count, datatype, 0, to, bytes, &packed IB_AND_PACK_FLAGS) ==
             MPI_SUCCESS &&
         packed == bytes;
}

/* These two move a range of the bytes that a request's buffer holds. */
static inline int ib_pack(const MPIR_Request* send, MPI_Aint offset, void* to, MPI_Aint most,
                          MPI_Aint* packed) {
  return MPIR_Typerep_pack(send->dev.user_buf, send->dev.user_count, send->dev.datatype, offset, to,
                           most, packed IB_AND_PACK_FLAGS);
}

static inline int ib_unpack(MPIR_Request* receive, MPI_Aint offset, const void* from,
                            MPI_Aint bytes, MPI_Aint* unpacked) {
  return MPIR_Typerep_unpack(from, bytes, receive->dev.user_buf, receive->dev.user_count,
                             receive->dev.datatype, offset, unpacked IB_AND_PACK_FLAGS);
}

/* At most so many, since MPICH does not look whether neighbours adjoin. */
static inline MPI_Aint ib_blocks_of(MPI_Aint count, MPI_Datatype datatype) {
  int contiguous = 0;
  MPIR_Datatype* type = NULL;
  if (ib_is_builtin(datatype)) return 1;
  MPIR_Datatype_is_contig(datatype, &contiguous);
  if (contiguous) return 1;
  MPIR_Datatype_get_ptr(datatype, type);
  return count * type->typerep.num_contig_blocks;
}

/* An object's attributes are deleted, by the application's callbacks, when its last reference goes.
 * If that fails, MPICH keeps the object: a communicator with one reference, a datatype with none.
 */
static inline void ib_release_kept_object(int handle) {
  if (HANDLE_GET_MPI_KIND(handle) == MPIR_COMM) {
    MPIR_Comm* comm = NULL;
    MPIR_Comm_get_ptr(handle, comm);
    MPIR_Comm_release(comm);
  } else {
    MPIR_Datatype_add_ref_if_not_builtin(handle);
    MPIR_Datatype_release_if_not_builtin(handle);
  }
}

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

/* ---- Progress ---- */

static inline int ib_completions_so_far(void) {
  return MPL_atomic_relaxed_load_int(&MPIDI_CH3I_progress_completion_count);
}

/* Whether there have been any since the wait began, or since it last asked. */
static inline bool ib_notice_completions(MPID_Progress_state* wait) {
  const int seen = wait->ch.completion_count;
  wait->ch.completion_count = ib_completions_so_far();
  return wait->ch.completion_count != seen;
}

/* It is in the middle of nemesis's loop, and has only let go of the lock. */
static inline bool ib_another_thread_polls(void) {
#ifdef MPICH_IS_THREADED
  return MPIDI_CH3I_progress_blocked;
#else
  return false;
#endif
}

static inline bool ib_shared_memory_has_arrivals(void) {
  return !MPID_nem_queue_empty(MPID_nem_mem_region.my_recvQ);
}

static inline bool ib_shared_memory_is_copying(void) {
  return MPID_nem_local_lmt_pending || MPIDI_CH3I_shm_active_send != NULL ||
         MPIDI_CH3I_Sendq_head(MPIDI_CH3I_shm_sendq) != NULL;
}

/* These two let other threads in, on the terms on which nemesis's own loop yields to them. */
static inline void ib_release_mpich(void) {
#ifdef MPICH_IS_THREADED
  MPIDI_CH3I_progress_blocked = TRUE;
  MPID_THREAD_CS_EXIT(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
#endif
}

static inline void ib_retake_mpich(void) {
#ifdef MPICH_IS_THREADED
  MPID_THREAD_CS_ENTER(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
  MPIDI_CH3I_progress_blocked = FALSE;
  MPIDI_CH3I_progress_wakeup_signalled = FALSE;
#endif
}

static inline bool ib_is_thread_multiple(void) {
  return MPIR_ThreadInfo.thread_provided == MPI_THREAD_MULTIPLE;
}

/* Every MPI call that touches shared state holds the global lock, if and while a flag says so.
 * Below MPI_THREAD_MULTIPLE nemesis never lets go of it. Both changes of the flag are for the
 * inside of such a call, and leave the lock as the call's end expects it. */
#if defined(MPICH_IS_THREADED) && MPICH_THREAD_GRANULARITY == MPICH_THREAD_GRANULARITY__GLOBAL
#define IB_HAS_GLOBAL_LOCK 1

static inline void ib_switch_lock_on(void) {
  MPIR_ThreadInfo.isThreaded = 1;
  MPID_THREAD_CS_ENTER(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
}

static inline void ib_switch_lock_off(void) {
  int error = 0;
  MPIR_ThreadInfo.isThreaded = 0;
  MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.count = 0;
  MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.owner = 0;
  MPL_thread_mutex_unlock(&MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.mutex, &error);
  MPIR_Assert(error == 0);
}

static inline bool ib_holds_lock(void) {
  return pthread_equal(MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX.owner, pthread_self());
}

/* Fails too if another thread is in the middle of nemesis's loop, and has only let go of it. */
static inline bool ib_try_lock(const bool* is_on) {
  MPID_Thread_mutex_t* lock = &MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX;
  if (pthread_mutex_trylock(&lock->mutex) != 0) return false;
  if (!*is_on || MPIDI_CH3I_progress_blocked) {
    pthread_mutex_unlock(&lock->mutex);
    return false;
  }
  lock->owner = pthread_self();
  lock->count = 1;
  return true;
}

static inline void ib_unlock(void) {
  MPID_THREAD_CS_EXIT(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
}
#else
#define IB_HAS_GLOBAL_LOCK 0
#define ib_switch_lock_on() ((void)0)
#define ib_switch_lock_off() ((void)0)
#define ib_holds_lock() false
#define ib_try_lock(is_on) ((void)(is_on), false)
#define ib_unlock() ((void)0)
#endif

/* MPI_Finalize calls this before it switches the lock off, or runs any of the application's code.
 */
int MPII_finalize_async(void);
/* ROMIO's lock. Later releases declare it only to ROMIO. */
void MPIR_Ext_cs_enter(void);
void MPIR_Ext_cs_exit(void);
void MPIR_Ext_cs_yield(void);

#define IB_HAS_THREADCOMMS IB_SINCE(4, 2)
#define IB_HAS_SESSION_HANDLERS IB_SINCE(4, 2)

/* What nemesis's loop runs after each poll. */
#if IB_SINCE(4, 3)
#define IB_HOOK_PARAMETERS int vci, int *progressed
#define IB_HOOK_ARGUMENTS vci, progressed
#else
#define IB_HOOK_PARAMETERS int* progressed
#define IB_HOOK_ARGUMENTS progressed
#endif

/* MPICH has two engines for non-blocking collectives: schedules, and the generic transport. */
int MPII_Genutil_progress_hook(IB_HOOK_PARAMETERS);
extern int MPII_Genutil_progress_hook_id;

static inline bool ib_has_user_op(const struct MPIDU_Sched* schedule) {
  for (int i = 0; i < schedule->num_entries; ++i) {
    const struct MPIDU_Sched_entry* entry = &schedule->entries[i];
    if (entry->type == MPIDU_SCHED_ENTRY_REDUCE && !HANDLE_IS_BUILTIN(entry->u.reduce.op)) {
      return true;
    }
  }
  return false;
}

static inline bool ib_a_user_op_exists(void) {
  return MPIR_Op_mem.num_avail != MPIR_Op_mem.num_allocated;
}

/* ---- Windows ---- */

/* Otherwise ch3 takes an allocated window's memory from MPL_malloc, and frees it with the window.
 */
static inline bool ib_allocates_shared(const MPIR_Win* window) {
  return window->info_args.alloc_shm && window->comm_ptr->node_comm != NULL;
}

/* Epochs open lazily: a lock, a fence or a start may return before the target may be accessed. */
static inline bool ib_access_is_granted(MPIR_Win* window, int rank) {
  const int state = window->states.access_state;
  if (state == MPIDI_RMA_FENCE_GRANTED || state == MPIDI_RMA_PSCW_GRANTED) return true;
  if (state != MPIDI_RMA_PER_TARGET && state != MPIDI_RMA_LOCK_ALL_CALLED &&
      state != MPIDI_RMA_LOCK_ALL_GRANTED) {
    return false;
  }
  MPIDI_RMA_Target_t* target = NULL;
  MPIDI_CH3I_Win_find_target(window, rank, &target);
  if (target == NULL) return state != MPIDI_RMA_LOCK_ALL_CALLED;
  return target->access_state != MPIDI_RMA_LOCK_CALLED &&
         target->access_state != MPIDI_RMA_LOCK_ISSUED;
}

/* Sends the request for a lock, if that is still to be done, as one of ch3's operations would. */
static inline int ib_ask_for_access(MPIR_Win* window, int rank) {
  MPIDI_RMA_Target_t* target = NULL;
  int progressed = 0;
  MPIDI_CH3I_Win_find_target(window, rank, &target);
  if (target == NULL && window->states.access_state == MPIDI_RMA_LOCK_ALL_CALLED) {
    const int mpi_errno = MPIDI_CH3I_Win_create_target(window, rank, &target);
    if (mpi_errno != MPI_SUCCESS) return mpi_errno;
    if (window->states.access_state == MPIDI_RMA_LOCK_ALL_CALLED) {
      target->access_state = MPIDI_RMA_LOCK_CALLED;
      target->lock_type = MPI_LOCK_SHARED;
    }
  }
  if (target == NULL || target->access_state != MPIDI_RMA_LOCK_CALLED) return MPI_SUCCESS;
  return MPIDI_CH3I_RMA_Make_progress_target(window, rank, &progressed);
}

/* Whether a flush is legal, and ch3 has no part in it: it holds the lock, and has issued nothing.
 */
static inline bool ib_has_nothing_to_flush(MPIR_Win* window, int rank) {
  const int state = window->states.access_state;
  MPIDI_RMA_Target_t* target = NULL;
  int locally = FALSE;
  int remotely = FALSE;
  if (state != MPIDI_RMA_PER_TARGET && state != MPIDI_RMA_LOCK_ALL_CALLED &&
      state != MPIDI_RMA_LOCK_ALL_GRANTED) {
    return false;
  }
  MPIDI_CH3I_Win_find_target(window, rank, &target);
  if (target != NULL) MPIDI_CH3I_RMA_ops_completion(window, target, locally, remotely);
  return target == NULL || (locally && remotely);
}

/* Then ch3 may keep a request for a lock to itself until the epoch is flushed. */
static inline bool ib_delays_locks(void) {
  return MPIR_CVAR_CH3_RMA_DELAY_ISSUING_FOR_PIGGYBACKING;
}

/* Otherwise ch3's put and get wait for earlier ones, which a progress hook must not. */
static inline bool ib_can_queue_op(const MPIR_Win* window) {
  const int most = MPIR_CVAR_CH3_RMA_ACTIVE_REQ_THRESHOLD;
  return (window->op_pool_head != NULL || global_rma_op_pool_head != NULL) &&
         (most < 0 || MPIDI_CH3I_RMA_Active_req_cnt == 0 ||
          MPIDI_CH3I_RMA_Active_req_cnt + 1 < most);
}

/* Windows do not say whose answer they lack. */
static inline bool ib_a_window_waits(void) {
  const MPIR_Win* lists[] = {MPIDI_RMA_Win_active_list_head, MPIDI_RMA_Win_inactive_list_head};
  for (int list = 0; list < 2; ++list) {
    for (const MPIR_Win* window = lists[list]; window != NULL; window = window->next) {
      const int access = window->states.access_state;
      if (window->active || window->at_completion_counter != 0 || window->outstanding_acks != 0 ||
          window->current_lock_type != MPID_LOCK_NONE ||
          (access != MPIDI_RMA_NONE && access != MPIDI_RMA_FENCE_GRANTED)) {
        return true;
      }
    }
  }
  return false;
}

/* Whether it lacks a word of members that need not be its targets. */
static inline bool ib_waits_for_members(const MPIR_Win* window) {
  const int access = window->states.access_state;
  return window->at_completion_counter != 0 || window->outstanding_acks != 0 ||
         access == MPIDI_RMA_FENCE_ISSUED || access == MPIDI_RMA_PSCW_ISSUED ||
         access == MPIDI_RMA_LOCK_ALL_ISSUED;
}

/* The ranks that a window has something under way with are in the lists of its slots. */
static inline MPIDI_RMA_Target_t* ib_first_target(const MPIR_Win* window, int slot) {
  return window->slots[slot].target_list_head;
}

/* Null unless the window has something under way with that rank. */
static inline MPIDI_RMA_Target_t* ib_find_target(MPIR_Win* window, int rank) {
  MPIDI_RMA_Target_t* target = NULL;
  MPIDI_CH3I_Win_find_target(window, rank, &target);
  return target;
}

/* MPI_Win_lock_all at first locks only those that become targets. */
static inline bool ib_locks_every_member(const MPIR_Win* window) {
  return window->states.access_state == MPIDI_RMA_LOCK_ALL_ISSUED ||
         window->states.access_state == MPIDI_RMA_LOCK_ALL_GRANTED;
}

/* ch3 sends nothing to a target whose lock it waits for, and never takes it for complete. */
static inline void ib_bar_target(MPIDI_RMA_Target_t* target) {
  target->access_state = MPIDI_RMA_LOCK_ISSUED;
}

/* Returns false if there is none. Sets the request that the application has for it, or null. */
static inline bool ib_drop_unissued_op(MPIR_Win* window, MPIDI_RMA_Target_t* target,
                                       MPIR_Request** users) {
  MPIDI_RMA_Op_t* op = target->pending_net_ops_list_head;
  target->next_op_to_issue = NULL;
  if (op != NULL) {
    DL_DELETE(target->pending_net_ops_list_head, op);
    if (target->pending_net_ops_list_head == NULL &&
        --window->num_targets_with_pending_net_ops == 0) {
      MPIDI_CH3I_Win_set_inactive(window);
    }
  } else if ((op = target->pending_user_ops_list_head) != NULL) {
    DL_DELETE(target->pending_user_ops_list_head, op);
  } else {
    return false;
  }
  *users = op->ureq;
  MPIDI_CH3I_Win_op_free(window, op);
  return true;
}

static inline bool ib_is_rma_op(const MPIR_Request* request) {
  return request->dev.request_completed_cb == MPIDI_CH3_Req_handler_rma_op_complete;
}

/* For any of the allocator's requests. */
static inline bool ib_is_issued_to(const MPIR_Request* request, const MPIDI_RMA_Target_t* target) {
  return MPIR_Object_get_ref(request) != 0 && MPIR_cc_get(request->cc) != 0 &&
         ib_is_rma_op(request) && request->dev.rma_target_ptr == target;
}

/* The request of MPI_Rput and its like that this one is part of, or null. */
static inline MPIR_Request* ib_rma_user_request(const MPIR_Request* request) {
  MPIR_Request* users = NULL;
  if (ib_is_rma_op(request) && request->dev.request_handle != MPI_REQUEST_NULL) {
    MPIR_Request_get_ptr(request->dev.request_handle, users);
  }
  return users;
}

/* ---- MPI_T ---- */

/* MPICH forgets all variables when its last session ends, unless a tool holds MPI_T open. */
static inline bool ib_mpit_has_category(const char* name) {
  name2index_hash_t* entry = NULL;
  HASH_FIND_STR(cat_hash, name, entry);
  return entry != NULL;
}

#endif
