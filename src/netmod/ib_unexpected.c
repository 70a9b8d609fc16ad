/* The budget for unexpected messages from other nodes. They are counted as they enter and leave
 * ch3's queue, and while there are too many, ib_hold.c is told of each. */
#include "ib_impl.h"

/* With fewer requests left than this, the budget counts as exceeded, whatever it is. */
#define SPARE_REQUESTS 32768

uintptr_t MPID_nem_ib_crowded;
MPIR_Request* MPID_nem_ib_last_unexpected;

ibnem_amount MPID_nem_ib_queued;

static void warn_once(void) {
  static bool warned;
  if (warned) return;
  warned = true;
  char text[IBNEM_MESSAGE_SIZE];
  snprintf(text, sizeof text,
           "has %" PRIu64 " unexpected messages, of %" PRIu64
           " bytes, and holds back the senders that add to them. If that slows the job, post "
           "receives sooner, or raise MPIR_CVAR_NEMESIS_IB_UNEXPECTED_MAX_COUNT and "
           "UNEXPECTED_MAX_SIZE.",
           MPID_nem_ib_queued.messages, MPID_nem_ib_queued.bytes);
  ibnem_say(MPID_nem_ib_endpoint, text);
}

static bool exceeds(unsigned quarters_of_budget) {
  const ibnem_amount budget = ibnem_unexpected_budget(MPID_nem_ib_endpoint);
  return MPID_nem_ib_queued.messages * 4 > budget.messages * quarters_of_budget ||
         MPID_nem_ib_queued.bytes * 4 > budget.bytes * quarters_of_budget ||
         (MPID_nem_ib_queued.messages != 0 && ib_requests_left() < SPARE_REQUESTS);
}

void MPID_nem_ib_count_unexpected(MPIDI_VC_t* vc, MPIR_Request* unexpected) {
  ib_request(unexpected)->sender = vc;
  ++MPID_nem_ib_queued.messages;
  MPID_nem_ib_queued.bytes += ib_buffered_bytes(unexpected);
  if (!MPID_nem_ib_crowded && exceeds(4)) {
    MPID_nem_ib_crowded = true;
    warn_once();
  }
  if (MPID_nem_ib_crowded) MPID_nem_ib_charge(vc, unexpected);
}

void MPID_nem_ib_uncount_unexpected(MPIR_Request* unexpected) {
  if (MPID_nem_ib_queued.messages == 0 || ib_request(unexpected)->sender == NULL) return;
  --MPID_nem_ib_queued.messages;
  MPID_nem_ib_queued.bytes -= ib_buffered_bytes(unexpected);
  if (MPID_nem_ib_crowded) MPID_nem_ib_refund(ib_request(unexpected)->sender, unexpected);
}

MPIR_Request* MPIDI_CH3U_Recvq_FDP_or_AEU(MPIDI_Message_match* match, int* posted) {
  MPIR_Request* receive = MPID_nem_ib_take_receive_or_queue(match, posted);
  if (!*posted && receive != NULL && !ib_was_dropped(receive)) {
    /* ch3's shortest packet sets none, and a cancel would go by that of the request's last use. */
    receive->dev.sender_req_id = MPI_REQUEST_NULL;
    ib_request(receive)->sender = NULL;
    MPID_nem_ib_last_unexpected = receive;
  }
  return receive;
}

MPIR_Request* MPIDI_CH3U_Recvq_FDU_or_AEP(int source, int tag, int context, MPIR_Comm* comm,
                                          void* buffer, MPI_Aint count, MPI_Datatype datatype,
                                          int* found) {
  MPIR_Request* receive =
      MPID_nem_ib_take_message_or_post(source, tag, context, comm, buffer, count, datatype, found);
  if (*found) {
    MPID_nem_ib_uncount_unexpected(receive);
  } else if (MPID_nem_ib_crowded) {
    MPID_nem_ib_want((MPID_nem_ib_wanted_t){comm, source, tag, context, NULL, 0});
  }
  return receive;
}

MPIR_Request* MPIDI_CH3U_Recvq_FDU_matchonly(int source, int tag, int context, MPIR_Comm* comm,
                                             int* found) {
  MPIR_Request* message = MPID_nem_ib_take_message(source, tag, context, comm, found);
  if (*found) MPID_nem_ib_uncount_unexpected(message);
  return message;
}

static int overflow(void) {
  char message[IBNEM_MESSAGE_SIZE];
  snprintf(message, sizeof message,
           "ibnem: %s has %" PRIu64
           " unexpected messages and waits for one that may lie behind more, but MPICH has only %d "
           "requests. Receive the earlier messages first, or send them with MPI_Ssend.",
           ibnem_who(MPID_nem_ib_endpoint), MPID_nem_ib_queued.messages, IB_ALL_REQUESTS);
  return MPID_nem_ib_report(MPI_ERR_NO_MEM, message);
}

int MPID_nem_ib_review_budget(bool blocking, bool spilled) {
  static int error;
  if (!spilled && !exceeds(3)) {
    MPID_nem_ib_drop_holds(NULL);
    MPID_nem_ib_crowded = false;
    return MPI_SUCCESS;
  }
  const bool stuck = MPID_nem_ib_review_holds(blocking, MPID_nem_ib_queued.messages) && spilled;
  if (stuck && error == MPI_SUCCESS) error = overflow();
  if (!spilled) error = MPI_SUCCESS;
  return stuck ? error : MPI_SUCCESS;
}

void MPID_nem_ib_reset_budget(void) {
  MPID_nem_ib_drop_holds(NULL);
  MPID_nem_ib_crowded = false;
  MPID_nem_ib_queued = (ibnem_amount){0, 0};
}
