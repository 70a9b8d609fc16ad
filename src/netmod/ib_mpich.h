/* All that the glue assumes of MPICH beyond the netmod interface that TCP's netmod uses too, and
 * all that differs between MPICH's releases. It goes on in ib_mpich_*.h. To port ibnem, check each
 * function against the new release's source: a compiler notices few of the changes that would break
 * them. */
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

/* ---- MPI_T ---- */

/* MPICH forgets all variables when its last session ends, unless a tool holds MPI_T open. */
static inline bool ib_mpit_has_category(const char* name) {
  name2index_hash_t* entry = NULL;
  HASH_FIND_STR(cat_hash, name, entry);
  return entry != NULL;
}

#endif
