/* The part of ib_mpich.h about windows and their operations. */
#ifndef IB_MPICH_WINDOWS_H_INCLUDED
#define IB_MPICH_WINDOWS_H_INCLUDED

#include "ib_mpich_requests.h"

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

#endif
