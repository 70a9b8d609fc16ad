/* Puts and gets by RDMA. One waits here until its epoch has begun at the target and the keys have
 * come. ch3 copies those that have small blocks, or no keys. */
#include "ib_impl.h"

/* Smaller blocks are packed faster than a work request is made for each. */
#define LEAST_BLOCK 2048
/* Fresh keys may be stale again before they are used, but hardly so often. */
#define MOST_REFUSALS 4
/* A window with so many open operations waits for some, which bounds their memory. */
#define MOST_OPEN 16384
/* With more, some may wait for room on a queue pair, and so for a poll. */
#define FEW 8

#define INLINE inline __attribute__((always_inline))

/* The arguments of MPI_Rput or MPI_Rget. */
typedef struct {
  ibnem_direction direction;
  void* buffer;
  ib_count count;
  MPI_Datatype datatype;
  int rank;
  MPI_Aint displacement;
  ib_count target_count;
  MPI_Datatype target_datatype;
  MPIR_Request* request; /* null for MPI_Put or MPI_Get */
} arguments;

typedef struct MPID_nem_ib_rma_op {
  ibnem_op transfer; /* first, so that it leads back here */
  arguments given;
  MPID_nem_ib_target_t* target;
  struct MPID_nem_ib_rma_op *prev, *next;
  uint64_t address, span; /* what it touches at the target */
  ibnem_remote_buffer keys;
  MPI_Aint bytes;
  int refusals;
  bool needs_polls; /* and is counted as work for the progress thread */
  size_t block_count;
  ibnem_block* blocks; /* the first is the next member, and any others follow it */
  ibnem_block first_block;
} rma_op;

MPID_nem_ib_target_t* MPID_nem_ib_deferred_targets;

/* Most programs have few operations open, each of one block, and so need no allocation. */
static rma_op spares[FEW];
static unsigned spares_in_use; /* a bit for each */

static rma_op* new_op(MPI_Aint blocks) {
  const int spare = __builtin_ctz(~spares_in_use);
  if (blocks == 1 && spare < FEW) {
    spares_in_use |= 1U << spare;
    return &spares[spare];
  }
  return MPL_malloc(sizeof(rma_op) + (blocks - 1) * sizeof(ibnem_block), MPL_MEM_RMA);
}

static void delete_op(rma_op* op) {
  if ((uintptr_t)op - (uintptr_t)spares < sizeof spares) {
    spares_in_use &= ~(1U << (op - spares));
  } else {
    MPL_free(op);
  }
}

IB_HOOKED(MPIDI_CH3I_Put);
IB_HOOKED(MPIDI_CH3I_Get);

static int leave_to_ch3(arguments op, MPIR_Win* window) {
  if (op.direction == IBNEM_PUT) {
    return stock_MPIDI_CH3I_Put(op.buffer, op.count, op.datatype, op.rank, op.displacement,
                                op.target_count, op.target_datatype, window, op.request);
  }
  MPID_nem_ib_window_t* ours = MPID_nem_ib_find_window(window->handle);
  if (ours != NULL) ours->copies_gets = true;
  return stock_MPIDI_CH3I_Get(op.buffer, op.count, op.datatype, op.rank, op.displacement,
                              op.target_count, op.target_datatype, window, op.request);
}

static int copy(arguments op, MPIR_Win* window, MPI_Aint bytes) {
  ibnem_count_copied(MPID_nem_ib_endpoint, bytes);
  return leave_to_ch3(op, window);
}

/* Returns the number of entries, or 0 if they do not hold all the bytes. */
static MPI_Aint list_blocks(const void* buffer, MPI_Aint count, MPI_Datatype datatype,
                            MPI_Aint bytes, struct iovec* iov, MPI_Aint room) {
  MPI_Aint entries = 0;
  MPI_Aint listed = 0;
  const int mpi_errno =
      MPIR_Typerep_to_iov(buffer, count, datatype, 0, iov, room, bytes, &entries, &listed);
  return mpi_errno == MPI_SUCCESS && listed == bytes ? entries : 0;
}

/* Cuts both sides wherever either has a gap. Returns false if ch3 is to do it. */
static bool pair_blocks(rma_op* op, char* target, MPI_Aint local_room, MPI_Aint remote_room) {
  const arguments* given = &op->given;
  struct iovec* iov = MPL_malloc((local_room + remote_room) * sizeof *iov, MPL_MEM_RMA);
  struct iovec* local = iov;
  struct iovec* remote = iov + local_room;
  const bool listed =
      iov != NULL &&
      list_blocks(given->buffer, given->count, given->datatype, op->bytes, local, local_room) &&
      list_blocks(target, given->target_count, given->target_datatype, op->bytes, remote,
                  remote_room);
  uint64_t end = 0;
  op->address = UINT64_MAX;
  for (MPI_Aint left = listed ? op->bytes : 0; left > 0;) {
    while (local->iov_len == 0) ++local;
    while (remote->iov_len == 0) ++remote;
    const ibnem_block block = {local->iov_base, (uintptr_t)remote->iov_base,
                               MPL_MIN(local->iov_len, remote->iov_len)};
    op->blocks[op->block_count++] = block;
    op->address = MPL_MIN(op->address, block.remote);
    end = MPL_MAX(end, block.remote + block.bytes);
    *local = (struct iovec){block.local + block.bytes, local->iov_len - block.bytes};
    *remote = (struct iovec){(void*)(block.remote + block.bytes), remote->iov_len - block.bytes};
    left -= (MPI_Aint)block.bytes;
  }
  op->span = end - op->address;
  MPL_free(iov);
  return listed;
}

static uintptr_t first_byte(const void* buffer, MPI_Datatype datatype) {
  MPIR_Datatype* type = NULL;
  if (ib_is_builtin(datatype)) return (uintptr_t)buffer;
  MPIR_Datatype_get_ptr(datatype, type);
  return (uintptr_t)buffer + type->true_lb;
}

static inline MPI_Aint bytes_of(MPI_Aint count, MPI_Datatype datatype) {
  MPI_Aint size = 0;
  if (ib_is_builtin(datatype)) return count * MPIR_Datatype_get_basic_size(datatype);
  if (count != 0) MPIR_Datatype_get_size_macro(datatype, size);
  return count * size;
}

/* Returns null if ch3 is to copy it. */
static INLINE rma_op* describe(const arguments* given, const MPIR_Win* window, MPI_Aint bytes,
                               bool plain) {
  if (!plain && bytes != bytes_of(given->target_count, given->target_datatype)) return NULL;
  const MPI_Aint local = plain ? 1 : ib_blocks_of(given->count, given->datatype);
  const MPI_Aint remote = plain ? 1 : ib_blocks_of(given->target_count, given->target_datatype);
  const MPI_Aint most = local + remote - 1;
  if (most > 1 && bytes / MPL_MAX(local, remote) < LEAST_BLOCK) return NULL;
  rma_op* op = new_op(most);
  if (op == NULL) return NULL;
  op->transfer.is_transfer = true;
  op->given = *given;
  op->bytes = bytes;
  op->refusals = 0;
  op->needs_polls = false;
  op->block_count = 0;
  op->blocks = (ibnem_block*)((char*)op + offsetof(rma_op, first_block));

  const MPIDI_Win_basic_info_t* member = &window->basic_info_table[given->rank];
  char* target = (char*)((uintptr_t)member->base_addr + member->disp_unit * given->displacement);
  if (most == 1) {
    op->address = first_byte(target, given->target_datatype);
    op->span = bytes;
    op->blocks[op->block_count++] =
        (ibnem_block){(char*)first_byte(given->buffer, given->datatype), op->address, bytes};
  } else if (!pair_blocks(op, target, local, remote)) {
    delete_op(op);
    return NULL;
  }
  return op;
}

static void need_polls(rma_op* op) {
  if (!op->needs_polls) MPID_nem_ib_begin_work(IBNEM_EVERYTHING);
  op->needs_polls = true;
}

static INLINE void release(rma_op* op) {
  --op->target->open;
  --op->target->window->open;
  if (op->needs_polls) MPID_nem_ib_end_work(IBNEM_EVERYTHING);
  MPIR_Datatype_release_if_not_builtin(op->given.datatype);
  MPIR_Datatype_release_if_not_builtin(op->given.target_datatype);
  delete_op(op);
  MPIDI_CH3_Progress_signal_completion();
}

/* `lost` is null if it has succeeded. */
static INLINE void finish(rma_op* op, MPIDI_VC_t* lost) {
  MPID_nem_ib_target_t* target = op->target;
  MPIR_Request* request = op->given.request;
  if (lost != NULL) {
    if (lost == target->vc) target->failed = true;
    target->window->lost = lost;
  }
  if (request != NULL) {
    MPID_nem_ib_defer_error(lost == NULL ? MPID_Request_complete(request)
                                         : MPID_nem_ib_fail_request(lost, request));
  }
  release(op);
}

static void defer(rma_op* op) {
  MPID_nem_ib_target_t* target = op->target;
  DL_APPEND(target->deferred, op);
  if (!target->listed) {
    target->listed = true;
    target->next_deferred = MPID_nem_ib_deferred_targets;
    MPID_nem_ib_deferred_targets = target;
  }
  MPIDI_CH3_Progress_signal_completion();
}

/* A target may have had no key for some adapter, or none at all, only for the moment. As it may
 * also never have more, they are sought ever more seldom. */
static bool time_to_seek_more_keys(MPID_nem_ib_target_t* target) {
  ++target->short_of_keys;
  return (target->short_of_keys & (target->short_of_keys - 1)) == 0;
}

/* Keys die with their adapter or their region, and a rail may come up on an adapter that has none.
 */
void MPID_nem_ib_transfer_done(ibnem_op* transfer, ibnem_status status) {
  rma_op* op = (rma_op*)transfer;
  MPID_nem_ib_target_t* target = op->target;
  const bool renew = status == IBNEM_USE_COPY || (status == IBNEM_OK && transfer->lacked_keys &&
                                                  time_to_seek_more_keys(target));
  ibnem_remote_buffer* keys = renew ? MPID_nem_ib_find_keys(target, op->address, op->span) : NULL;
  if (keys != NULL && memcmp(keys, &op->keys, sizeof *keys) == 0) {
    MPID_nem_ib_forget_keys(target, keys);
  }
  if (status == IBNEM_USE_COPY) {
    ++op->refusals;
    defer(op);
  } else {
    finish(op, status == IBNEM_OK ? NULL : target->vc);
  }
}

static INLINE void issue(rma_op* op, const ibnem_remote_buffer* keys) {
  ibnem_stream* stream = ib_vc(op->target->vc)->stream;
  op->keys = *keys;
  const ibnem_status status =
      stream == NULL ? IBNEM_FAILED
                     : ibnem_transfer(MPID_nem_ib_endpoint, stream, &op->transfer,
                                      op->given.direction, keys, op->blocks, op->block_count);
  if (status != IBNEM_PENDING) MPID_nem_ib_transfer_done(&op->transfer, status);
}

/* With no keys yet: a stream that runs on datagrams has no use for any. One that is not open may.
 */
static INLINE bool must_copy(const rma_op* op, const ibnem_remote_buffer* keys, MPIDI_VC_t* vc) {
  if (keys != NULL) return keys->adapters == 0;
  return ib_vc(vc)->stream != NULL && !ibnem_offers_rdma(ib_vc(vc)->stream, op->bytes);
}

/* Returns false if the first of the target's deferred operations must go on waiting. */
static bool issue_first(MPID_nem_ib_target_t* target, int* mpi_errno) {
  rma_op* op = target->deferred;
  MPIR_Win* window = target->window->mpich;
  if (target->vc->state == MPIDI_VC_STATE_MORIBUND) {
    DL_DELETE(target->deferred, op);
    finish(op, target->vc);
    return true;
  }
  const ibnem_remote_buffer* keys = MPID_nem_ib_find_keys(target, op->address, op->span);
  if (op->refusals >= MOST_REFUSALS || must_copy(op, keys, target->vc)) {
    if (!ib_can_queue_op(window)) return false;
    DL_DELETE(target->deferred, op);
    *mpi_errno = copy(op->given, window, op->bytes);
    release(op);
    return true;
  }
  const bool granted = ib_access_is_granted(window, target->rank);
  if (granted && keys != NULL) {
    DL_DELETE(target->deferred, op);
    issue(op, keys);
    return true;
  }
  if (keys == NULL) *mpi_errno = MPID_nem_ib_ask_for_keys(target, op->address, op->span);
  if (!granted && *mpi_errno == MPI_SUCCESS) *mpi_errno = ib_ask_for_access(window, target->rank);
  return false;
}

/* ch3 may poll, and so come here again, or defer more. A target is off the list while it is served.
 */
int MPID_nem_ib_issue_deferred(void) {
  int mpi_errno = MPI_SUCCESS;
  MPID_nem_ib_target_t* rest = MPID_nem_ib_deferred_targets;
  MPID_nem_ib_deferred_targets = NULL;
  while (rest != NULL) {
    MPID_nem_ib_target_t* target = rest;
    rest = target->next_deferred;
    ++target->window->open; /* or another thread could free it meanwhile */
    while (mpi_errno == MPI_SUCCESS && target->deferred != NULL &&
           issue_first(target, &mpi_errno)) {
    }
    --target->window->open;
    target->listed = target->deferred != NULL;
    if (!target->listed) continue;
    target->next_deferred = MPID_nem_ib_deferred_targets;
    MPID_nem_ib_deferred_targets = target;
  }
  return mpi_errno;
}

bool MPID_nem_ib_fail_ops_without_access(MPID_nem_ib_window_t* window, MPIDI_VC_t* lost) {
  const int open = window->open;
  for (MPID_nem_ib_target_t* target = MPID_nem_ib_deferred_targets; target != NULL;
       target = target->next_deferred) {
    if (target->window != window || ib_access_is_granted(window->mpich, target->rank)) continue;
    while (target->deferred != NULL) {
      rma_op* op = target->deferred;
      DL_DELETE(target->deferred, op);
      finish(op, lost);
    }
  }
  if (window->open == open) return false;
  MPID_nem_ib_defer_error(MPID_nem_ib_issue_deferred()); /* takes those targets off the list */
  return true;
}

static int keep_pace(const MPID_nem_ib_target_t* target) {
  int mpi_errno = target->open % FEW == 0 ? poke_progress_engine() : MPI_SUCCESS;
  while (mpi_errno == MPI_SUCCESS && target->window->open >= MOST_OPEN) {
    mpi_errno = wait_progress_engine();
  }
  return mpi_errno;
}

static INLINE int start_as(bool plain, const arguments* given, MPIR_Win* mpich) {
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(mpich->handle);
  const MPI_Aint bytes = bytes_of(given->count, given->datatype);
  if (window == NULL || bytes == 0 || mpich->states.access_state == MPIDI_RMA_NONE) {
    return leave_to_ch3(*given, mpich);
  }
  MPID_nem_ib_target_t* target = window->targets != NULL ? window->targets[given->rank] : NULL;
  MPIDI_VC_t* vc = target != NULL ? target->vc : NULL;
  if (target == NULL) MPIDI_Comm_get_vc(mpich->comm_ptr, given->rank, &vc);
  if ((target == NULL && !ib_is_ours(vc)) || vc->state == MPIDI_VC_STATE_MORIBUND) {
    return leave_to_ch3(*given, mpich);
  }
  const bool granted = ib_access_is_granted(mpich, given->rank);
  if (target == NULL) target = MPID_nem_ib_add_target(window, given->rank);
  rma_op* op = target != NULL && (granted || !ib_delays_locks())
                   ? describe(given, mpich, bytes, plain)
                   : NULL;
  ibnem_remote_buffer* keys =
      op != NULL ? MPID_nem_ib_find_keys(target, op->address, op->span) : NULL;
  if (op == NULL || must_copy(op, keys, vc)) {
    if (keys != NULL && time_to_seek_more_keys(target)) MPID_nem_ib_forget_keys(target, keys);
    delete_op(op);
    return copy(*given, mpich, bytes);
  }

  op->target = target;
  ++target->open;
  ++window->open;
  if (!plain) {
    MPIR_Datatype_add_ref_if_not_builtin(given->datatype);
    MPIR_Datatype_add_ref_if_not_builtin(given->target_datatype);
  }
  if (granted && keys != NULL) {
    if (op->block_count > FEW || target->open > FEW) need_polls(op);
    issue(op, keys);
  } else {
    const bool first = target->deferred == NULL;
    need_polls(op);
    defer(op);
    const int mpi_errno = first ? MPID_nem_ib_issue_deferred() : MPI_SUCCESS;
    if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  }
  return target->open < FEW && window->open < MOST_OPEN ? MPI_SUCCESS : keep_pace(target);
}

static __attribute__((noinline)) int start_any(arguments given, MPIR_Win* window) {
  return start_as(false, &given, window);
}

/* A plain one has the same number of one predefined type on both sides. */
static INLINE int start(arguments given, MPIR_Win* window) {
  const bool plain = ib_is_builtin(given.datatype) && given.datatype == given.target_datatype &&
                     given.count == given.target_count;
  return likely(plain) ? start_as(true, &given, window) : start_any(given, window);
}

/* MPI_Rput and MPI_Rget come to these two. */
int MPIDI_CH3I_Put(const void* buffer, ib_count count, MPI_Datatype datatype, int rank,
                   MPI_Aint displacement, ib_count target_count, MPI_Datatype target_datatype,
                   MPIR_Win* window, MPIR_Request* request) {
  return start((arguments){IBNEM_PUT, (void*)buffer, count, datatype, rank, displacement,
                           target_count, target_datatype, request},
               window);
}

int MPIDI_CH3I_Get(void* buffer, ib_count count, MPI_Datatype datatype, int rank,
                   MPI_Aint displacement, ib_count target_count, MPI_Datatype target_datatype,
                   MPIR_Win* window, MPIR_Request* request) {
  return start((arguments){IBNEM_GET, buffer, count, datatype, rank, displacement, target_count,
                           target_datatype, request},
               window);
}

int MPID_Put(const void* buffer, ib_count count, MPI_Datatype datatype, int rank,
             MPI_Aint displacement, ib_count target_count, MPI_Datatype target_datatype,
             MPIR_Win* window) {
  return start((arguments){IBNEM_PUT, (void*)buffer, count, datatype, rank, displacement,
                           target_count, target_datatype, NULL},
               window);
}

int MPID_Get(void* buffer, ib_count count, MPI_Datatype datatype, int rank, MPI_Aint displacement,
             ib_count target_count, MPI_Datatype target_datatype, MPIR_Win* window) {
  return start((arguments){IBNEM_GET, buffer, count, datatype, rank, displacement, target_count,
                           target_datatype, NULL},
               window);
}
