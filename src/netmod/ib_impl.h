/* The glue between nemesis and libibnem. A VC is a stream, and ch3's packets are its bytes.
 * MPICH's global lock, or its single thread, keeps calls into libibnem from overlapping.
 *
 * The files are listed from the bottom up: each uses only those before it. The last is ib_init.c.
 */
#ifndef IB_IMPL_H_INCLUDED
#define IB_IMPL_H_INCLUDED

#include "ib_mpich_progress.h"
#include "ib_mpich_windows.h"

#include <ibnem/ibnem.h>

/* So often a wait that could poll libibnem alone goes through ch3's progress engine, which shared
 * memory depends on. */
#define IB_DIRECT_IN_A_ROW 64

typedef struct {
  ibnem_stream* stream;     /* null until first use, and again after it has ended */
  MPIR_Request* waiting;    /* requests that only a word from the peer can complete */
  bool by_connect;          /* the connecting side's temporary VC */
  unsigned expected_in;     /* the latest look that found a receive or a window for it */
  int keys_asked;           /* requests that have had no answer */
  MPIDI_VC_t* next_listed;  /* among those that may be waited for */
  MPIDI_VC_t** listed_link; /* what points to it there, or null */
  int flows_held;
  unsigned awaited_in;                 /* the latest review that found a receive for it */
  struct MPID_nem_ib_spilled* spilled; /* the oldest first */
  MPIDI_VC_t* next_spilled;
  bool spill_is_awaited;
} MPID_nem_ib_vc_t;

/* Of a receive: with or without a wildcard for the source, and for the tag. */
#define IB_SHAPES 4

/* What the index of one of ch3's queues keeps in each request. */
typedef struct {
  MPIR_Request* previous; /* in the queue */
  uint64_t place;
  MPIR_Request *earlier[IB_SHAPES], *later[IB_SHAPES]; /* in its buckets */
} MPID_nem_ib_entry_t;

typedef struct {
  union {
    ibnem_op op;               /* first, so that an op leads back to its request */
    MPID_nem_ib_entry_t entry; /* until it is matched */
  };
  bool gets;
  bool only_cancels; /* it waits for no other answer */
  ibnem_registration* registration;
  ibnem_remote_buffer remote;
  MPIR_Request* next_waiting;
  MPIR_Request** waiting_link; /* what points to this request */
  /* Of an unexpected message, unless it came from this node. It may have been freed. */
  const MPIDI_VC_t* sender;
} MPID_nem_ib_request_t;

_Static_assert(sizeof(MPIDI_CH3_Pkt_t) + sizeof(ibnem_remote_buffer) <= IBNEM_UNSPLIT, "RTS");
_Static_assert(sizeof(MPID_nem_ib_vc_t) <= MPIDI_NEM_VC_NETMOD_AREA_LEN, "VC area");
_Static_assert(sizeof(MPID_nem_ib_request_t) <= MPIDI_NEM_REQ_NETMOD_AREA_LEN, "request area");

static inline MPID_nem_ib_vc_t* ib_vc(MPIDI_VC_t* vc) {
  return (MPID_nem_ib_vc_t*)&vc->ch.netmod_area;
}

static inline MPID_nem_ib_request_t* ib_request(MPIR_Request* request) {
  return (MPID_nem_ib_request_t*)&request->ch.netmod_area;
}

static inline MPIR_Request* ib_request_of(ibnem_op* op) {
  return (MPIR_Request*)((char*)op - offsetof(MPIR_Request, ch.netmod_area));
}

/* Spares each use of a variable a look into the table of addresses. */
#pragma GCC visibility push(hidden)

/* ib_error.c */
int MPID_nem_ib_error(int error_class, const char* text);
int MPID_nem_ib_peer_error(const MPIDI_VC_t* lost);
/* Prints a message, which MPICH's error stack would cut short, and returns an error code. */
int MPID_nem_ib_report(int error_class, const char* message);
/* The first error of an upcall, for the poll to return. */
extern int MPID_nem_ib_deferred_error;
void MPID_nem_ib_defer_error(int mpi_errno);

/* ib_seek.c */
#if IB_HAS_DATALOOPS
/* Returns the block that holds the byte `skip` of a list with `lengths`, and leaves in `skip` its
 * offset there. Needs MPICH's lock. */
MPI_Aint MPID_nem_ib_seek(const ib_blocks* list, MPI_Aint* skip);
#endif

/* ib_pack.c */

/* ib_endpoint.c */
/* Null in a single-node job on a node with no adapter. */
extern ibnem_endpoint* MPID_nem_ib_endpoint;
/* Creates the endpoint, and adds its card to the business card. */
int MPID_nem_ib_start(MPIDI_PG_t* group, int rank, ibnem_upcalls upcalls, char** card, int* room);
int MPID_nem_ib_get_business_card(int rank, char** card, int* room);
/* Copies libibnem's card out of a business card or port name. */
int MPID_nem_ib_read_card(const char* business_card, int error_class, char* card, int size);

/* ib_mpit.c */
void MPID_nem_ib_register_variables(void);
/* Call before the endpoint goes, so that MPI_T can still read its counters. */
void MPID_nem_ib_keep_last_counts(void);

/* ib_lock.c */
/* Whether MPICH's lock is on only for the sake of the progress thread. */
extern bool MPID_nem_ib_lock_is_ours;
/* Whether that thread is the one that has it. */
extern bool MPID_nem_ib_on_progress_thread;
void MPID_nem_ib_allow_progress_thread(void);
/* Counts work that must go on outside MPI. Only for a call that takes MPICH's lock if it is on. */
void MPID_nem_ib_begin_work(ibnem_demand kind);
void MPID_nem_ib_end_work(ibnem_demand kind);
void MPID_nem_ib_drop_needless_lock(void);
/* For code that may call MPI while MPICH has the lock, which is not recursive. Pass the result on.
 */
bool MPID_nem_ib_suspend_lock(void);
void MPID_nem_ib_resume_lock(bool was_held);
void MPID_nem_ib_stop_progress_thread(void);
int MPID_nem_ib_enter(void);
void MPID_nem_ib_leave(void);

/* ib_callbacks.c */
/* Objects whose last reference the progress thread has dropped. */
extern struct MPID_nem_ib_kept* MPID_nem_ib_kept;
int MPID_nem_ib_keep_object(int handle, MPIR_Attribute** attributes);
void MPID_nem_ib_release_kept_objects(void);
/* How many generalized requests exist. */
extern int MPID_nem_ib_generalized;
/* Generalized requests are made with this in place of MPID_Request_create_hook. */
void MPID_nem_ib_generalized_created(MPIR_Request* request);

/* ib_nonblocking.c */
/* The largest message that needs no progress thread. */
extern MPI_Aint MPID_nem_ib_largest_eager;
void MPID_nem_ib_advance_send(MPIR_Request* send, MPI_Aint count, MPI_Datatype datatype);
/* MPID_Irecv for a message of any size. */
__typeof__(MPID_Irecv) MPID_nem_ib_irecv;

/* ib_watch.c */
/* It has no hooks, and marks a VC as ours. */
extern MPIDI_Comm_ops_t MPID_nem_ib_comm_ops;

/* Faster than ib_serves, and false if another netmod runs. */
static inline bool ib_is_ours(const MPIDI_VC_t* vc) {
  return vc->comm_ops == &MPID_nem_ib_comm_ops;
}

/* The VCs that may be waited for. */
extern MPIDI_VC_t* MPID_nem_ib_listed;
void MPID_nem_ib_list(MPIDI_VC_t* vc);
void MPID_nem_ib_unlist(MPIDI_VC_t* vc);

/* ib_index.c */
/* The ends of ch3's queues, by ib_queue_ends.h. */
extern MPIR_Request *MPID_nem_ib_posted, *MPID_nem_ib_posted_tail;
extern MPIR_Request *MPID_nem_ib_unexpected, *MPID_nem_ib_unexpected_tail;

typedef struct {
  unsigned bits; /* of a bucket's number; 0 while the queue has no index */
  size_t length;
  uint64_t places;
  MPIR_Request** tables[IB_SHAPES];
} MPID_nem_ib_index_t;

typedef struct {
  MPIR_Request* entry;    /* null if nothing matches */
  MPIR_Request* previous; /* in the queue */
} MPID_nem_ib_found_t;

extern MPID_nem_ib_index_t MPID_nem_ib_posted_index, MPID_nem_ib_unexpected_index;
/* While there is an index, these two must follow each change of its queue, or else the third. */
void MPID_nem_ib_index_last(MPID_nem_ib_index_t* index, MPIR_Request* request,
                            MPIR_Request* previous);
void MPID_nem_ib_unindex(MPID_nem_ib_index_t* index, MPIR_Request* request);
void MPID_nem_ib_drop_index(MPID_nem_ib_index_t* index);
MPID_nem_ib_found_t MPID_nem_ib_find_receive(MPIDI_Message_match_parts_t message);
MPID_nem_ib_found_t MPID_nem_ib_find_message(MPIDI_Message_match_parts_t receive);

static inline bool ib_has_index(const MPID_nem_ib_index_t* index) {
  return index->bits != 0;
}

static inline void ib_append(MPIR_Request** head, MPIR_Request** tail, MPID_nem_ib_index_t* index,
                             MPIR_Request* request) {
  MPIR_Request* last = *tail;
  *tail = *(last != NULL ? &last->next : head) = request;
  if (unlikely(ib_has_index(index))) MPID_nem_ib_index_last(index, request, last);
}

static inline MPID_nem_ib_found_t ib_find_receive(MPIDI_Message_match_parts_t message) {
  return MPID_nem_ib_posted == NULL ? (MPID_nem_ib_found_t){0} : MPID_nem_ib_find_receive(message);
}

static inline MPID_nem_ib_found_t ib_find_message(MPIDI_Message_match_parts_t receive) {
  return MPID_nem_ib_unexpected == NULL ? (MPID_nem_ib_found_t){0}
                                        : MPID_nem_ib_find_message(receive);
}

/* ib_queues.c */
/* ch3's own, but for their search. */
__typeof__(MPIDI_CH3U_Recvq_FDP_or_AEU) MPID_nem_ib_take_receive_or_queue;
__typeof__(MPIDI_CH3U_Recvq_FDU_or_AEP) MPID_nem_ib_take_message_or_post;
__typeof__(MPIDI_CH3U_Recvq_FDU_matchonly) MPID_nem_ib_take_message;

/* ib_stream.c */
int MPID_nem_ib_open(MPIDI_VC_t* vc);
int MPID_nem_ib_connect_to_root(const char* port_name, MPIDI_VC_t* vc);
void MPID_nem_ib_forget(MPIDI_VC_t* vc);
extern MPIDI_VC_t* MPID_nem_ib_local_closes;
void MPID_nem_ib_close_locally(MPIDI_VC_t* vc);
void MPID_nem_ib_cancel_local_close(MPIDI_VC_t* vc);
void MPID_nem_ib_finish_local_closes(void);

/* ib_waiting.c */
void MPID_nem_ib_start_waiting(MPIDI_VC_t* vc, MPIR_Request* request,
                               ibnem_registration* registration);
void MPID_nem_ib_stop_waiting(MPIR_Request* request);
void MPID_nem_ib_notice_cancel(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_t* packet);
void MPID_nem_ib_notice_answer(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_t* packet);
int MPID_nem_ib_fail_request(MPIDI_VC_t* vc, MPIR_Request* request);
int MPID_nem_ib_fail_waiting(MPIDI_VC_t* vc);

/* ib_hold.c */
/* The requests that a held sender leaves to the application and to other senders. With fewer left,
 * every sender of an unexpected message is held. */
#define IB_LEFT_BY_HELD 8192
/* What a receive or a probe is looking for. */
typedef struct MPID_nem_ib_wanted {
  MPIR_Comm* comm;
  int rank, tag, context;
  struct MPID_nem_ib_wanted* next;
  int first_seen; /* by ib_pending.c */
} MPID_nem_ib_wanted_t;

/* The blocking probes under way. */
extern MPID_nem_ib_wanted_t* MPID_nem_ib_probes;
/* These two are for while the budget is exceeded. */
void MPID_nem_ib_charge(MPIDI_VC_t* vc, const MPIR_Request* unexpected);
void MPID_nem_ib_refund(const MPIDI_VC_t* vc, const MPIR_Request* unexpected);
void MPID_nem_ib_want(MPID_nem_ib_wanted_t wanted);
/* Returns whether the rank waits only for senders whose bytes are spilled. */
bool MPID_nem_ib_review_holds(bool blocking, uint64_t unexpected);
/* Resumes one sender, or all if it is null. */
void MPID_nem_ib_drop_holds(MPIDI_VC_t* vc);

/* ib_unexpected.c */
/* Whether the budget is exceeded, or MPICH's requests run short. A word, for the poll to test. */
extern uintptr_t MPID_nem_ib_crowded;
/* The latest that ch3 has queued, for the delivery to count. */
extern MPIR_Request* MPID_nem_ib_last_unexpected;
/* The unexpected messages from other nodes. */
extern ibnem_amount MPID_nem_ib_queued;
void MPID_nem_ib_count_unexpected(MPIDI_VC_t* vc, MPIR_Request* unexpected);
void MPID_nem_ib_uncount_unexpected(MPIR_Request* unexpected);
/* Returns an error if the rank waits for what it has no request for. */
int MPID_nem_ib_review_budget(bool blocking, bool spilled);
void MPID_nem_ib_reset_budget(void);

/* ib_spill.c */
extern MPIDI_VC_t* MPID_nem_ib_spilling;
/* Returns false if the bytes are to be delivered now. */
bool MPID_nem_ib_spill(MPIDI_VC_t* vc, const char* data, size_t bytes);
void MPID_nem_ib_unspill(void (*deliver)(MPIDI_VC_t* vc, char* data, size_t bytes));
void MPID_nem_ib_drop_spill(MPIDI_VC_t* vc);

/* ib_send.c */
int MPID_nem_ib_start_contig(MPIDI_VC_t* vc, void* header, intptr_t header_size, void* data,
                             intptr_t data_size, MPIR_Request** request);
/* For a packet whose loss is reported through another request. It keeps its own copy of the data.
 */
int MPID_nem_ib_send_own(MPIDI_VC_t* vc, MPIDI_CH3_Pkt_t* packet,
                         const ibnem_remote_buffer* remote);
int MPID_nem_ib_send_contig(MPIDI_VC_t* vc, MPIR_Request* request, void* header,
                            intptr_t header_size, void* data, intptr_t data_size);
int MPID_nem_ib_send_empty_sync(MPIDI_VC_t* vc, MPIR_Request* request, void* header,
                                intptr_t header_size);
int MPID_nem_ib_send_iov(MPIDI_VC_t* vc, MPIR_Request* request, void* header, intptr_t header_size,
                         struct iovec* iov, int iov_count);
int MPID_nem_ib_send_noncontig(MPIDI_VC_t* vc, MPIR_Request* request, void* header,
                               intptr_t header_size, struct iovec* iov, int iov_count);
size_t MPID_nem_ib_pack(ibnem_op* op, size_t offset, void* to, size_t most);
int MPID_nem_ib_send_done(MPIR_Request* request, ibnem_status status);

/* ib_lmt.c */
int MPID_nem_ib_lmt_initiate(MPIDI_VC_t* vc, MPIDI_CH3_Pkt_t* packet, MPIR_Request* request);
int MPID_nem_ib_lmt_start_recv(MPIDI_VC_t* vc, MPIR_Request* request, struct iovec cookie);
int MPID_nem_ib_lmt_start_send(MPIDI_VC_t* vc, MPIR_Request* request, struct iovec cookie);
int MPID_nem_ib_lmt_done_send(MPIDI_VC_t* vc, MPIR_Request* request);
void MPID_nem_ib_read_done(void* context, uint32_t token);
int MPID_nem_ib_get_done(MPIR_Request* request, ibnem_status status);

/* ib_memory.c */
/* Returns false if the memory is not part of a shared huge page, and so is for MPL_free. */
bool MPID_nem_ib_free_shared(void* memory);
void MPID_nem_ib_free_spare_page(void);

/* ib_window.c */
/* A member of a window, as this rank's puts and gets see it. */
typedef struct MPID_nem_ib_target {
  struct MPID_nem_ib_window* window;
  MPIDI_VC_t* vc;
  int rank;
  int open;                            /* operations that are not complete */
  struct MPID_nem_ib_rma_op* deferred; /* those that wait for access or for keys */
  struct MPID_nem_ib_target* next_deferred;
  bool listed;
  bool asked;             /* for keys, which have yet to come */
  bool failed;            /* one of them, because the peer is lost */
  unsigned short_of_keys; /* transfers that were copied, or left out a rail, for want of a key */
  int key_count;
  ibnem_remote_buffer* keys; /* the latest first. One with no adapters stands for a copy */
} MPID_nem_ib_target_t;

typedef struct MPID_nem_ib_window {
  MPIR_Win* mpich;
  MPI_Win handle;
  int size;
  int open;
  MPIDI_VC_t* lost;               /* a target that has failed, until a call has reported it */
  MPID_nem_ib_target_t** targets; /* by rank; each is made on first use */
  bool stalled;                   /* it was found waiting, and no call has synchronized it since */
  bool copies_gets;               /* ch3 has been left a get on it */
  void* regions;                  /* what peers may reach here, as a tsearch tree */
  UT_hash_handle hh;
} MPID_nem_ib_window_t;

/* Null if there is nothing for this netmod to do on it. */
MPID_nem_ib_window_t* MPID_nem_ib_find_window(MPI_Win handle);
/* ch3 calls this in place of MPID_Win_set_info while it makes a window. */
int MPID_nem_ib_window_created(MPIR_Win* window, MPIR_Info* info);
/* Null if there is no memory. */
MPID_nem_ib_target_t* MPID_nem_ib_add_target(MPID_nem_ib_window_t* window, int rank);
/* Null if there are none yet. They are valid until the next call of this file's. */
ibnem_remote_buffer* MPID_nem_ib_find_keys(const MPID_nem_ib_target_t* target, uint64_t address,
                                           uint64_t bytes);
int MPID_nem_ib_ask_for_keys(MPID_nem_ib_target_t* target, uint64_t address, uint64_t bytes);
void MPID_nem_ib_forget_keys(MPID_nem_ib_target_t* target, ibnem_remote_buffer* keys);
void MPID_nem_ib_on_key_packet(MPIDI_VC_t* vc, const char* data, size_t bytes);
/* For windows that the application has not freed: before the endpoint goes, and after. */
void MPID_nem_ib_close_windows(void);
void MPID_nem_ib_free_windows(void);

/* ib_put_get.c */
extern MPID_nem_ib_target_t* MPID_nem_ib_deferred_targets;
int MPID_nem_ib_issue_deferred(void);
/* The lost member may hold the lock that they wait for, or never join the fence. Returns whether
 * there were any. */
bool MPID_nem_ib_fail_ops_without_access(MPID_nem_ib_window_t* window, MPIDI_VC_t* lost);
void MPID_nem_ib_transfer_done(ibnem_op* op, ibnem_status status);

/* ib_rma.c */
typedef struct {
  MPIR_Win* window; /* null outside a call that completes one-sided operations */
  int whom;         /* a rank, or negative for several */
  int first_seen;   /* by ib_pending.c */
} MPID_nem_ib_epoch_wait_t;
/* The calling thread's. */
MPID_nem_ib_epoch_wait_t* MPID_nem_ib_epoch_wait(void);
/* For when ch3 has been told that a peer is lost. */
void MPID_nem_ib_fail_lost_targets(void);
/* ch3's RMA calls this in place of its progress engine. */
int MPID_nem_ib_rma_progress(MPID_Progress_state* state, int blocking);

/* ib_hooks.c */
/* Whether ch3's engine has more to do than to poll the network. */
bool MPID_nem_ib_engine_has_work(void);
/* The progress thread's turn. */
int MPID_nem_ib_advance(void);

/* ib_probe.c */

/* ib_small_send.c */
/* MPI_Sendrecv calls this in place of MPID_Isend, since it waits for the send itself. */
__typeof__(MPID_Isend) MPID_nem_ib_isend_and_stay;
extern MPIR_Request* MPID_nem_ib_burst_request;
void MPID_nem_ib_end_burst(void);
/* For a collective's step. Returns false if the message is for ch3 to send. */
bool MPID_nem_ib_isend_small(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                             int tag, MPIR_Comm* comm, MPIR_Request** request);

/* ib_small_recv.c */
/* The blocking receive that waits with no request. Any other message must end its wait. */
extern struct MPID_nem_ib_direct* MPID_nem_ib_direct;
/* ch3's packets start with a small number, and ours with this bit. */
#define IB_SMALL_MARK 0x80000000U
void MPID_nem_ib_deliver_small(MPIDI_VC_t* vc, char* data, size_t bytes);
/* For a collective's step. Returns false if the receive is still to be posted. */
bool MPID_nem_ib_receive_small(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                               MPIR_Comm* comm, MPI_Status* status);

/* ib_coll.c */

/* ib_part.c */
/* For a partitioned request that is being destroyed. */
void MPID_nem_ib_release_partitioned(MPIR_Request* request);

/* ib_request.c */
int MPID_nem_ib_complete_dequeued(MPIR_Request* receive);

/* ib_vc.c */
int MPID_nem_ib_vc_init(MPIDI_VC_t* vc);
int MPID_nem_ib_vc_destroy(MPIDI_VC_t* vc);
int MPID_nem_ib_vc_terminate(MPIDI_VC_t* vc);
ibnem_binding MPID_nem_ib_bind(void* user, ibnem_stream* stream, const ibnem_caller* caller,
                               void** context);
void MPID_nem_ib_ended(void* context, const char* cause);

/* ib_awaited.c */
/* Cheap enough to call often. */
void MPID_nem_ib_watch_awaited(void);

/* ib_pending.c */
/* So is this. */
void MPID_nem_ib_show_pending(void);

/* ib_poll.c */
int MPID_nem_ib_poll(int blocking);
void MPID_nem_ib_deliver(void* context, char* data, size_t bytes);
void MPID_nem_ib_complete(ibnem_op* op, ibnem_status status);

/* ib_init.c */

#pragma GCC visibility pop

#endif
