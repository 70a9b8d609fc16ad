/* ch3's operations on its queues, with ib_index.c's search in place of its own. ch3 is shown a
 * queue that begins at what was found, or an empty one, and so still does all of its bookkeeping.
 */
#include "ib_impl.h"

typedef struct {
  MPIR_Request **head, **tail;
  MPID_nem_ib_index_t* index;
} queue;

static const queue posted = {&MPID_nem_ib_posted, &MPID_nem_ib_posted_tail,
                             &MPID_nem_ib_posted_index};
static const queue unexpected = {&MPID_nem_ib_unexpected, &MPID_nem_ib_unexpected_tail,
                                 &MPID_nem_ib_unexpected_index};

/* Returns the true head. */
static inline MPIR_Request* narrow(queue which, MPID_nem_ib_found_t found) {
  MPIR_Request* head = *which.head;
  *which.head = found.entry;
  return head;
}

/* After ch3 has taken out what was found. */
static inline void widen(queue which, MPID_nem_ib_found_t found, MPIR_Request* head) {
  if (found.entry != NULL && ib_has_index(which.index)) {
    MPID_nem_ib_unindex(which.index, found.entry);
  }
  if (found.entry != NULL && found.previous == NULL) return;
  if (found.entry != NULL) {
    found.previous->next = *which.head;
    if (*which.head == NULL) *which.tail = found.previous;
  }
  *which.head = head;
}

static inline void index_if_grown(queue which, MPIR_Request* former_tail) {
  if (ib_has_index(which.index) && *which.tail != former_tail) {
    MPID_nem_ib_index_last(which.index, *which.tail, former_tail);
  }
}

IB_HOOKED(MPIDI_CH3U_Recvq_FDP_or_AEU);
IB_HOOKED(MPIDI_CH3U_Recvq_FDU_or_AEP);
IB_HOOKED(MPIDI_CH3U_Recvq_FDU_matchonly);
IB_HOOKED(MPIDI_CH3U_Recvq_FU);
IB_HOOKED(MPIDI_CH3U_Recvq_DP);

/* Another netmod may match a posted receive itself, and have ch3 pass over it. */
MPIR_Request* MPID_nem_ib_take_receive_or_queue(MPIDI_Message_match* match, int* was_posted) {
  if (MPID_nem_ib_endpoint == NULL) return stock_MPIDI_CH3U_Recvq_FDP_or_AEU(match, was_posted);
  const MPID_nem_ib_found_t found = ib_find_receive(match->parts);
  MPIR_Request* tail = MPID_nem_ib_unexpected_tail;
  MPIR_Request* head = narrow(posted, found);
  MPIR_Request* receive = stock_MPIDI_CH3U_Recvq_FDP_or_AEU(match, was_posted);
  widen(posted, found, head);
  index_if_grown(unexpected, tail);
  return receive;
}

MPIR_Request* MPID_nem_ib_take_message_or_post(int source, int tag, int context, MPIR_Comm* comm,
                                               void* buffer, MPI_Aint count, MPI_Datatype datatype,
                                               int* was_there) {
  const MPID_nem_ib_found_t found = ib_find_message(ib_sought(source, tag, context));
  MPIR_Request* tail = MPID_nem_ib_posted_tail;
  MPIR_Request* head = narrow(unexpected, found);
  MPIR_Request* receive = stock_MPIDI_CH3U_Recvq_FDU_or_AEP(source, tag, context, comm, buffer,
                                                            count, datatype, was_there);
  widen(unexpected, found, head);
  index_if_grown(posted, tail);
  return receive;
}

MPIR_Request* MPID_nem_ib_take_message(int source, int tag, int context, MPIR_Comm* comm,
                                       int* was_there) {
  const MPID_nem_ib_found_t found = ib_find_message(ib_sought(source, tag, context));
  MPIR_Request* head = narrow(unexpected, found);
  MPIR_Request* message =
      stock_MPIDI_CH3U_Recvq_FDU_matchonly(source, tag, context, comm, was_there);
  widen(unexpected, found, head);
  return message;
}

int MPIDI_CH3U_Recvq_FU(int source, int tag, int context, MPI_Status* status) {
  const MPID_nem_ib_found_t found = ib_find_message(ib_sought(source, tag, context));
  if (found.entry == NULL) return FALSE;
  MPIR_Request* head = narrow(unexpected, found);
  const int is_there = stock_MPIDI_CH3U_Recvq_FU(source, tag, context, status);
  MPID_nem_ib_unexpected = head;
  return is_there;
}

/* Takes a cancelled receive off the posted queue. */
int MPIDI_CH3U_Recvq_DP(MPIR_Request* receive) {
  const int was_posted = stock_MPIDI_CH3U_Recvq_DP(receive);
  if (was_posted && ib_has_index(posted.index)) MPID_nem_ib_unindex(posted.index, receive);
  return was_posted;
}
