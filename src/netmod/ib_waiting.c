/* Requests that wait for a word from the peer: rendezvous, synchronous and cancelled sends, and
 * receives that have asked for a copy. ch3 keeps no list of them, so it cannot fail them when the
 * peer is lost, nor tell us when one is cancelled and its registration can go. */
#include "ib_impl.h"

void MPID_nem_ib_start_waiting(MPIDI_VC_t* vc, MPIR_Request* request,
                               ibnem_registration* registration) {
  MPID_nem_ib_request_t* entry = ib_request(request);
  entry->registration = registration;
  entry->only_cancels = false;
  entry->next_waiting = ib_vc(vc)->waiting;
  entry->waiting_link = &ib_vc(vc)->waiting;
  if (entry->next_waiting != NULL) {
    ib_request(entry->next_waiting)->waiting_link = &entry->next_waiting;
  }
  ib_vc(vc)->waiting = request;
  MPID_nem_ib_list(vc);
}

void MPID_nem_ib_stop_waiting(MPIR_Request* request) {
  MPID_nem_ib_request_t* entry = ib_request(request);
  ibnem_deregister(entry->registration);
  *entry->waiting_link = entry->next_waiting;
  if (entry->next_waiting != NULL) {
    ib_request(entry->next_waiting)->waiting_link = entry->waiting_link;
  }
}

static MPIR_Request* find_waiting(MPIDI_VC_t* vc, MPI_Request handle) {
  MPIR_Request* request = ib_vc(vc)->waiting;
  while (request != NULL && request->handle != handle) request = ib_request(request)->next_waiting;
  return request;
}

void MPID_nem_ib_notice_cancel(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_t* packet) {
  MPIR_Request* send = NULL;
  if (find_waiting(vc, packet->cancel_send_req.sender_req_id) != NULL) return;
  MPIR_Request_get_ptr(packet->cancel_send_req.sender_req_id, send);
  MPID_nem_ib_start_waiting(vc, send, NULL);
  ib_request(send)->only_cancels = true;
}

/* Looks at a packet before ch3 does, for the answers that have no netmod hook. */
void MPID_nem_ib_notice_answer(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_t* packet) {
  MPIR_Request* request = NULL;
  if (packet->type == MPIDI_CH3_PKT_EAGER_SYNC_ACK) {
    MPIR_Request_get_ptr(packet->eager_sync_ack.sender_req_id, request);
  } else if (packet->type == MPIDI_CH3_PKT_RNDV_SEND) {
    MPIR_Request_get_ptr(packet->rndv_send.receiver_req_id, request);
  } else if (packet->type == MPIDI_CH3_PKT_CANCEL_SEND_RESP) {
    request = find_waiting(vc, packet->cancel_send_resp.sender_req_id);
    if (request != NULL && !packet->cancel_send_resp.ack && !ib_request(request)->only_cancels)
      return;
  }
  if (request != NULL) MPID_nem_ib_stop_waiting(request);
}

static void mark_failed(MPIDI_VC_t* vc, MPIR_Request* request) {
  request->status.MPI_ERROR = MPID_nem_ib_peer_error(vc);
  MPIR_Request* users = ib_rma_user_request(request);
  if (users != NULL) users->status.MPI_ERROR = request->status.MPI_ERROR;
}

int MPID_nem_ib_fail_request(MPIDI_VC_t* vc, MPIR_Request* request) {
  mark_failed(vc, request);
  return MPID_Request_complete(request);
}

/* The message that was arriving, unless it was for RMA, whose requests ib_rma.c fails. */
static int fail_arriving(MPIDI_VC_t* vc) {
  MPIR_Request* request = vc->ch.recv_active;
  int complete = 0;
  vc->ch.recv_active = NULL;
  if (request == NULL || MPIDI_Request_get_msg_type(request) == MPIDI_REQUEST_NO_MSG) {
    return MPI_SUCCESS;
  }
  if (request->dev.OnDataAvail != MPIDI_CH3_ReqHandler_UnpackUEBufComplete) {
    return MPID_nem_ib_fail_request(vc, request);
  }
  mark_failed(vc, request);
  return request->dev.OnDataAvail(vc, request, &complete);
}

int MPID_nem_ib_fail_waiting(MPIDI_VC_t* vc) {
  int mpi_errno = fail_arriving(vc);
  while (mpi_errno == MPI_SUCCESS && ib_vc(vc)->waiting != NULL) {
    MPIR_Request* request = ib_vc(vc)->waiting;
    MPID_nem_ib_stop_waiting(request);
    ib_expect_one_completion(request);
    mpi_errno = MPID_nem_ib_fail_request(vc, request);
  }
  return mpi_errno;
}
