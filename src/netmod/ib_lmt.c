/* Large messages. The RTS carries the rkeys of the sender's buffer. The receiver reads it, and
 * libibnem tells the sender so; or else it says CTS, and gets the data as one of ch3's own
 * rendezvous packets, by copy. */
#include "ib_impl.h"

/* Returns the size of the request's buffer, and its start if it is contiguous. */
static MPI_Aint describe_buffer(const MPIR_Request* request, bool* contiguous, void** start) {
  int is_contiguous = 0;
  MPI_Aint size = 0;
  MPI_Aint lower_bound = 0;
  MPIR_Datatype* type = NULL;
  MPIDI_Datatype_get_info(request->dev.user_count, request->dev.datatype, is_contiguous, size, type,
                          lower_bound);
  *contiguous = is_contiguous;
  *start = (void*)((uintptr_t)request->dev.user_buf + lower_bound);
  return size;
}

int MPID_nem_ib_lmt_initiate(MPIDI_VC_t* vc, MPIDI_CH3_Pkt_t* packet, MPIR_Request* request) {
  if (vc->state == MPIDI_VC_STATE_MORIBUND) return MPID_nem_ib_fail_request(vc, request);
  int mpi_errno = ib_vc(vc)->stream == NULL ? MPID_nem_ib_open(vc) : MPI_SUCCESS;
  if (mpi_errno != MPI_SUCCESS) return mpi_errno;

  bool contiguous = false;
  void* start = NULL;
  const MPI_Aint size = describe_buffer(request, &contiguous, &start);
  ibnem_remote_buffer remote = {0};
  MPID_nem_ib_start_waiting(
      vc, request,
      contiguous ? ibnem_register(MPID_nem_ib_endpoint, ib_vc(vc)->stream, start, size, &remote)
                 : NULL);
  remote.token = (uint32_t)request->handle;
  ((MPID_nem_pkt_lmt_rts_t*)packet)->cookie_len = sizeof remote;
  mpi_errno = MPID_nem_ib_send_own(vc, packet, &remote);
  if (mpi_errno != MPI_SUCCESS) MPID_nem_ib_stop_waiting(request);
  return mpi_errno;
}

int MPID_nem_ib_lmt_start_recv(MPIDI_VC_t* vc, MPIR_Request* request, struct iovec cookie) {
  if (ib_vc(vc)->stream == NULL) return MPID_nem_ib_fail_request(vc, request);
  bool contiguous = false;
  void* start = NULL;
  describe_buffer(request, &contiguous, &start);
  request->ch.vc = vc;
  ib_request(request)->gets = true;
  ib_request(request)->op = (ibnem_op){0};

  ibnem_status status = request->ch.lmt_data_sz == 0 ? IBNEM_OK : IBNEM_USE_COPY;
  if (status != IBNEM_OK && contiguous && cookie.iov_len == sizeof(ibnem_remote_buffer)) {
    status = ibnem_get(MPID_nem_ib_endpoint, ib_vc(vc)->stream, &ib_request(request)->op,
                       cookie.iov_base, start, request->ch.lmt_data_sz);
  }
  if (status == IBNEM_PENDING) return MPI_SUCCESS;
  /* Nemesis would free the cookie afterwards, through a request that may be gone by then. */
  if (cookie.iov_len != 0) MPL_free(cookie.iov_base);
  request->ch.lmt_tmp_cookie.iov_len = 0;
  return MPID_nem_ib_get_done(request, status);
}

int MPID_nem_ib_get_done(MPIR_Request* request, ibnem_status status) {
  MPIDI_VC_t* vc = request->ch.vc;
  union {
    MPIDI_CH3_Pkt_t any;
    MPID_nem_pkt_lmt_cts_t cts;
    MPID_nem_pkt_lmt_done_t done;
  } packet;
  memset(&packet, 0, sizeof packet);
  if (status == IBNEM_FAILED || ib_vc(vc)->stream == NULL) {
    return MPID_nem_ib_fail_request(vc, request);
  }
  MPIR_STATUS_SET_COUNT(request->status, request->ch.lmt_data_sz); /* less, if truncated */
  if (status == IBNEM_USE_COPY) {
    /* Only what fits is sent: ch3 hangs when it truncates into a finely scattered buffer. */
    packet.cts.data_sz = request->dev.recv_data_sz = request->ch.lmt_data_sz;
    packet.cts.type = MPIDI_NEM_PKT_LMT_CTS;
    packet.cts.sender_req_id = request->ch.lmt_req_id;
    packet.cts.receiver_req_id = request->handle;
    MPID_nem_ib_start_waiting(vc, request, NULL);
    return MPID_nem_ib_send_own(vc, &packet.any, NULL);
  }
  if (ib_request(request)->op.sender_told) return MPID_Request_complete(request);
  packet.done.type = MPIDI_NEM_PKT_LMT_DONE;
  packet.done.req_id = request->ch.lmt_req_id;
  const int mpi_errno = MPID_nem_ib_send_own(vc, &packet.any, NULL);
  return mpi_errno != MPI_SUCCESS ? mpi_errno : MPID_Request_complete(request);
}

int MPID_nem_ib_lmt_start_send(MPIDI_VC_t* vc, MPIR_Request* request, struct iovec cookie) {
  (void)cookie;
  MPID_nem_ib_stop_waiting(request);
  MPIDI_CH3_Pkt_t packet;
  memset(&packet, 0, sizeof packet);
  packet.rndv_send.type = MPIDI_CH3_PKT_RNDV_SEND;
  packet.rndv_send.receiver_req_id = request->ch.lmt_req_id;
  request->dev.OnDataAvail = NULL;

  bool contiguous = false;
  void* start = NULL;
  describe_buffer(request, &contiguous, &start);
  const MPI_Aint size = request->ch.lmt_data_sz; /* from the CTS */
  request->dev.msg_offset = 0;
  request->dev.msgsize = size;
  return contiguous ? MPID_nem_ib_send_contig(vc, request, &packet, sizeof packet, start, size)
                    : MPID_nem_ib_send_noncontig(vc, request, &packet, sizeof packet, NULL, 0);
}

int MPID_nem_ib_lmt_done_send(MPIDI_VC_t* vc, MPIR_Request* request) {
  MPID_nem_ib_stop_waiting(request);
  if (MPIR_CVAR_ENABLE_FT) { /* nemesis takes it off this list only for a CTS */
    MPIR_Request* listed = NULL;
    MPID_nem_lmt_rtsq_search_remove(&vc->ch.lmt_rts_queue, request->handle, &listed);
    (void)listed;
  }
  return MPID_Request_complete(request);
}

void MPID_nem_ib_read_done(void* context, uint32_t token) {
  MPIR_Request* request = NULL;
  MPIR_Request_get_ptr((MPI_Request)token, request);
  MPID_nem_ib_defer_error(MPID_nem_ib_lmt_done_send(context, request));
}

IB_HOOKED(MPIDI_CH3U_Recvq_FDU);

/* Takes a cancelled message off the unexpected queue. Nemesis would leak its copy of the cookie. */
MPIR_Request* MPIDI_CH3U_Recvq_FDU(MPI_Request send, MPIDI_Message_match* match) {
  MPIR_Request* request = stock_MPIDI_CH3U_Recvq_FDU(send, match);
  if (request == NULL) return NULL;
  if (ib_has_index(&MPID_nem_ib_unexpected_index)) {
    MPID_nem_ib_unindex(&MPID_nem_ib_unexpected_index, request);
  }
  MPID_nem_ib_uncount_unexpected(request);
  if (MPIDI_Request_get_msg_type(request) == MPIDI_REQUEST_RNDV_MSG &&
      request->ch.lmt_tmp_cookie.iov_len != 0) {
    MPL_free(request->ch.lmt_tmp_cookie.iov_base);
  }
  return request;
}
