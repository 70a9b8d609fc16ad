/* ch3's send hooks. They are also called from inside delivery, so they never poll or block, and a
 * peer's failure goes into the request, never into their result. */
#include "ib_impl.h"

/* Nemesis reads every header at the size of the largest. */
#define HEADER_SIZE sizeof(MPIDI_CH3_Pkt_t)

static inline MPIDI_CH3_Pkt_type_t type_of(const void* header) {
  return ((const MPIDI_CH3_Pkt_t*)header)->type;
}

static bool has_operand(const void* header) {
  const MPIDI_CH3_Pkt_type_t type = type_of(header);
  return type == MPIDI_CH3_PKT_ACCUMULATE || type == MPIDI_CH3_PKT_GET_ACCUM ||
         type == MPIDI_CH3_PKT_FOP;
}

static inline bool try_send(MPIDI_VC_t* vc, void* header, const void* data, intptr_t data_size) {
  ibnem_stream* stream = ib_vc(vc)->stream;
  return stream != NULL && ibnem_try_send(stream, header, HEADER_SIZE, data, data_size);
}

int MPID_nem_ib_send_done(MPIR_Request* request, ibnem_status status) {
  int complete = 0;
  if (status != IBNEM_OK) return MPID_nem_ib_fail_request(request->ch.vc, request);
  if (request->dev.OnDataAvail == NULL) return MPID_Request_complete(request);
  return request->dev.OnDataAvail(request->ch.vc, request, &complete);
}

static void set_order(ibnem_op* op, const MPIDI_CH3_Pkt_t* packet) {
  if (packet->type == MPIDI_CH3_PKT_CLOSE) {
    op->order = IBNEM_AFTER_ALL;
  } else if (ib_is_message(packet) || packet->type == MPIDI_CH3_PKT_CANCEL_SEND_REQ) {
    op->order = ib_is_message(packet) ? IBNEM_MESSAGE : IBNEM_AFTER_CONTEXT;
    op->context = ib_envelope(packet).context_id;
    op->tag = MPIR_TAG_MASK_ERROR_BITS(ib_envelope(packet).tag);
  }
}

/* Programs rewrite a small operand before its accumulate is complete, and get away with it where
 * nothing is sent behind their backs. So it is copied, to the spare entries of the request's iov.
 */
static void keep_small_operand(MPIR_Request* request, ibnem_op* op) {
  char operand[(MPL_IOV_LIMIT - 1) * sizeof(struct iovec)];
  size_t bytes = 0;
  for (const struct iovec* part = op->iov; part < op->iov + op->iov_count; ++part) {
    if (part->iov_len > sizeof operand - bytes) return;
    if (part->iov_len != 0) memcpy(operand + bytes, part->iov_base, part->iov_len);
    bytes += part->iov_len;
  }
  const size_t packed = op->packed_bytes;
  if (packed > sizeof operand - bytes) return;
  if (packed != 0 && MPID_nem_ib_pack(op, 0, operand + bytes, packed) != packed) return;
  bytes += packed;
  request->dev.iov[0] = (struct iovec){memcpy(&request->dev.iov[1], operand, bytes), bytes};
  op->iov_count = 1;
  op->packed_bytes = 0;
}

/* The header and the iov array may be on the caller's stack, so the request keeps copies. */
static int submit(MPIDI_VC_t* vc, MPIR_Request* request, void* header, intptr_t header_size,
                  const struct iovec* iov, int iov_count, size_t packed_bytes) {
  /* Nemesis looks before most kinds of send, but not before all. */
  if (vc->state == MPIDI_VC_STATE_MORIBUND) {
    ib_expect_one_completion(request);
    return MPID_nem_ib_fail_request(vc, request);
  }
  if (ib_vc(vc)->stream == NULL) {
    const int mpi_errno = MPID_nem_ib_open(vc);
    if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  }
  if (type_of(header) == MPIDI_CH3_PKT_EAGER_SYNC_SEND) {
    MPID_nem_ib_start_waiting(vc, request, NULL);
  }
  memmove(&request->dev.pending_pkt, header, header_size);
  memset((char*)&request->dev.pending_pkt + header_size, 0, HEADER_SIZE - header_size);
  if (iov_count > 0) memmove(request->dev.iov, iov, iov_count * sizeof *iov);
  request->ch.vc = vc;
  ib_request(request)->gets = false;
  ibnem_op* op = &ib_request(request)->op;
  *op = (ibnem_op){.header = &request->dev.pending_pkt,
                   .header_bytes = HEADER_SIZE,
                   .iov = request->dev.iov,
                   .iov_count = iov_count,
                   .packed_bytes = packed_bytes};
  set_order(op, op->header);
  if (has_operand(op->header)) keep_small_operand(request, op);
  const ibnem_status status = ibnem_send(ib_vc(vc)->stream, op);
  if (status != IBNEM_PENDING) return MPID_nem_ib_send_done(request, status);
  MPID_nem_ib_list(vc);
  return MPI_SUCCESS;
}

static int no_request(void) {
  return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, MPI_ERR_OTHER,
                              "**nomemreq", NULL);
}

int MPID_nem_ib_start_contig(MPIDI_VC_t* vc, void* header, intptr_t header_size, void* data,
                             intptr_t data_size, MPIR_Request** request) {
  *request = NULL;
  if (type_of(header) == MPIDI_CH3_PKT_CANCEL_SEND_REQ) MPID_nem_ib_notice_cancel(vc, header);
  if (type_of(header) == MPIDI_CH3_PKT_CLOSE) MPID_nem_ib_list(vc);
  if (try_send(vc, header, data, data_size)) return MPI_SUCCESS;
  if (type_of(header) == MPIDI_CH3_PKT_CLOSE &&
      (ib_vc(vc)->stream == NULL || !ibnem_carried(ib_vc(vc)->stream))) {
    MPID_nem_ib_close_locally(vc);
    return MPI_SUCCESS;
  }

  MPIR_Request* queued = ib_create_pending_send();
  if (queued == NULL) return no_request();
  const struct iovec iov = {data, data_size};
  const int mpi_errno = submit(vc, queued, header, header_size, &iov, 1, 0);
  if (mpi_errno == MPI_SUCCESS) {
    *request = queued;
  } else {
    ib_discard_pending_send(queued);
  }
  return mpi_errno;
}

int MPID_nem_ib_send_own(MPIDI_VC_t* vc, MPIDI_CH3_Pkt_t* packet,
                         const ibnem_remote_buffer* remote) {
  const size_t bytes = remote != NULL ? sizeof *remote : 0;
  if (try_send(vc, packet, remote, (intptr_t)bytes)) return MPI_SUCCESS;
  MPIR_Request* queued = ib_create_pending_send();
  if (queued == NULL) return no_request();
  if (remote != NULL) ib_request(queued)->remote = *remote;
  const struct iovec iov = {&ib_request(queued)->remote, bytes};
  const int mpi_errno = submit(vc, queued, packet, sizeof *packet, &iov, 1, 0);
  if (mpi_errno == MPI_SUCCESS) {
    MPIR_Request_free(queued);
  } else {
    ib_discard_pending_send(queued);
  }
  return mpi_errno;
}

int MPID_nem_ib_send_contig(MPIDI_VC_t* vc, MPIR_Request* request, void* header,
                            intptr_t header_size, void* data, intptr_t data_size) {
  if (type_of(header) != MPIDI_CH3_PKT_EAGER_SYNC_SEND && try_send(vc, header, data, data_size)) {
    request->ch.vc = vc;
    return MPID_nem_ib_send_done(request, IBNEM_OK);
  }
  const struct iovec iov = {data, data_size};
  return submit(vc, request, header, header_size, &iov, 1, 0);
}

/* To a lost peer, nemesis would fail the send and leave it waiting for its answer. */
int MPID_nem_ib_send_empty_sync(MPIDI_VC_t* vc, MPIR_Request* request, void* header,
                                intptr_t header_size) {
  if (vc->state == MPIDI_VC_STATE_MORIBUND) ib_expect_one_completion(request);
  return MPIDI_CH3_iSend(vc, request, header, header_size);
}

int MPID_nem_ib_send_iov(MPIDI_VC_t* vc, MPIR_Request* request, void* header, intptr_t header_size,
                         struct iovec* iov, int iov_count) {
  return submit(vc, request, header, header_size, iov, iov_count, 0);
}

/* ch3 leaves the request's handle out of a scattered message. Its cancel would then take an earlier
 * message whose request had the same handle. */
int MPID_nem_ib_send_noncontig(MPIDI_VC_t* vc, MPIR_Request* request, void* header,
                               intptr_t header_size, struct iovec* iov, int iov_count) {
  if (type_of(header) == MPIDI_CH3_PKT_EAGER_SEND) {
    ((MPIDI_CH3_Pkt_eager_send_t*)header)->sender_req_id = request->handle;
  }
  return submit(vc, request, header, header_size, iov, iov_count,
                request->dev.msgsize - request->dev.msg_offset);
}

static size_t pack_whole_elements(const MPIR_Request* send, size_t offset, void* to, size_t most) {
  MPI_Aint packed = 0;
  const int mpi_errno = ib_pack(send, send->dev.msg_offset + offset, to, most, &packed);
  return mpi_errno == MPI_SUCCESS ? packed : 0;
}

size_t MPID_nem_ib_pack(ibnem_op* op, size_t offset, void* to, size_t most) {
  const MPIR_Request* send = ib_request_of(op);
  const size_t packed = pack_whole_elements(send, offset, to, most);
  if (packed != 0 || offset + most < op->packed_bytes) return packed;
  /* The receiver has truncated the message in the middle of an element. */
  char element[2 * sizeof(long double _Complex)];
  const size_t whole = pack_whole_elements(send, offset, element, sizeof element);
  const size_t part = MPL_MIN(whole, most);
  memcpy(to, element, part);
  return part;
}
