/* Ties VCs to streams, from first use to the end. */
#include "ib_impl.h"

#include "mpid_port.h"

#define CARD_SIZE 1024

MPIDI_VC_t* MPID_nem_ib_local_closes;

int MPID_nem_ib_vc_init(MPIDI_VC_t* vc) {
  *ib_vc(vc) = (MPID_nem_ib_vc_t){0};
  MPID_nem_ib_expect_silence(vc);
  vc->ch.iStartContigMsg = MPID_nem_ib_start_contig;
  vc->ch.iSendContig = MPID_nem_ib_send_contig;
  vc->ch.iSendIov = MPID_nem_ib_send_iov;
  vc->sendNoncontig_fn = MPID_nem_ib_send_noncontig;
  /* The hooks for further cookies, and for a sender that says it is done, are never reached. */
  vc->ch.lmt_initiate_lmt = MPID_nem_ib_lmt_initiate;
  vc->ch.lmt_start_recv = MPID_nem_ib_lmt_start_recv;
  vc->ch.lmt_start_send = MPID_nem_ib_lmt_start_send;
  vc->ch.lmt_done_send = MPID_nem_ib_lmt_done_send;
  vc->ch.lmt_rts_queue.head = vc->ch.lmt_rts_queue.tail = NULL;
  if (MPID_nem_ib_endpoint != NULL) {
    /* ch3 counts its header against the threshold. */
    vc->eager_max_msg_sz =
        (int)(ibnem_eager_threshold(MPID_nem_ib_endpoint) + sizeof(MPIDI_CH3_Pkt_eager_send_t));
    vc->ready_eager_max_msg_sz = vc->eager_max_msg_sz;
  }
  return MPI_SUCCESS;
}

int MPID_nem_ib_open(MPIDI_VC_t* vc) {
  char business_card[CARD_SIZE];
  char card[CARD_SIZE];
  char message[IBNEM_MESSAGE_SIZE];
  if (vc->pg == NULL) return MPID_nem_ib_report(MPI_ERR_PORT, "ibnem: the port has gone.");
  int mpi_errno = MPIDI_PG_GetConnString(vc->pg, vc->pg_rank, business_card, CARD_SIZE);
  if (mpi_errno == MPI_SUCCESS) {
    mpi_errno = MPID_nem_ib_read_card(business_card, MPI_ERR_OTHER, card, CARD_SIZE);
  }
  if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  ib_vc(vc)->stream = ibnem_open(MPID_nem_ib_endpoint, card, vc->pg_rank, vc, message);
  return ib_vc(vc)->stream != NULL ? MPI_SUCCESS : MPID_nem_ib_report(MPI_ERR_OTHER, message);
}

int MPID_nem_ib_connect_to_root(const char* port_name, MPIDI_VC_t* vc) {
  char card[CARD_SIZE];
  char message[IBNEM_MESSAGE_SIZE];
  int mpi_errno = MPID_nem_ib_read_card(port_name, MPI_ERR_PORT, card, CARD_SIZE);
  if (mpi_errno == MPI_SUCCESS) mpi_errno = MPIDI_GetTagFromPort(port_name, &vc->port_name_tag);
  if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  ib_vc(vc)->by_connect = true;
  ib_vc(vc)->stream = ibnem_connect(MPID_nem_ib_endpoint, card, vc->port_name_tag, vc, message);
  return ib_vc(vc)->stream != NULL ? MPI_SUCCESS : MPID_nem_ib_report(MPI_ERR_PORT, message);
}

/* ch3 frees this VC when the accept is over. */
static ibnem_binding bind_to_port(ibnem_stream* stream, int tag, void** context) {
  MPIDI_VC_t* vc = MPL_malloc(sizeof *vc, MPL_MEM_ADDRESS);
  if (vc == NULL) return IBNEM_BIND_LATER;
  MPIDI_VC_Init(vc, NULL, 0);
  vc->port_name_tag = tag;
  ib_vc(vc)->stream = stream;
  *context = vc;
  MPID_nem_ib_defer_error(MPIDI_CH3I_Acceptq_enqueue(vc, tag));
  return IBNEM_BOUND;
}

static MPIDI_PG_t* find_group(uint64_t hash) {
  MPIDI_PG_iterator iterator;
  MPIDI_PG_t* group = NULL;
  MPIDI_PG_Get_iterator(&iterator);
  do {
    MPIDI_PG_Get_next(&iterator, &group);
  } while (group != NULL && (group->id == NULL || ibnem_group_hash(group->id) != hash));
  return group;
}

ibnem_binding MPID_nem_ib_bind(void* user, ibnem_stream* stream, const ibnem_caller* caller,
                               void** context) {
  (void)user;
  if (caller->by_connect) return bind_to_port(stream, caller->tag, context);
  /* A peer may finish a connect or accept before we have heard of its group. */
  MPIDI_PG_t* group = find_group(caller->group);
  if (group == NULL) return MPIDI_Process.my_pg->finalize ? IBNEM_REFUSED : IBNEM_BIND_LATER;
  if (caller->rank < 0 || caller->rank >= group->size) return IBNEM_REFUSED;

  MPIDI_VC_t* vc = &group->vct[caller->rank];
  if (!ib_serves(vc) || vc->state == MPIDI_VC_STATE_MORIBUND ||
      vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED || group->finalize) {
    return IBNEM_REFUSED;
  }
  /* Its previous stream has yet to end. */
  if (ib_vc(vc)->stream != NULL || vc->state == MPIDI_VC_STATE_LOCAL_CLOSE) return IBNEM_BIND_LATER;
  ib_vc(vc)->stream = stream;
  *context = vc;
  return IBNEM_BOUND;
}

void MPID_nem_ib_forget(MPIDI_VC_t* vc) {
  if (ib_vc(vc)->stream != NULL) ibnem_close(ib_vc(vc)->stream, IBNEM_FORGET);
  ib_vc(vc)->stream = NULL;
}

/* Nobody connects just to disconnect. */
void MPID_nem_ib_close_locally(MPIDI_VC_t* vc) {
  MPID_nem_ib_forget(vc);
  vc->ch.next = MPID_nem_ib_local_closes;
  MPID_nem_ib_local_closes = vc;
}

void MPID_nem_ib_finish_local_closes(void) {
  while (MPID_nem_ib_local_closes != NULL) {
    MPIDI_VC_t* vc = MPID_nem_ib_local_closes;
    MPID_nem_ib_local_closes = vc->ch.next;
    if (vc->state != MPIDI_VC_STATE_LOCAL_CLOSE) continue;
    MPIDI_CHANGE_VC_STATE(vc, CLOSED);
    MPID_nem_ib_defer_error(MPIDI_CH3U_Handle_connection(vc, MPIDI_VC_EVENT_TERMINATED));
  }
  MPIDI_CH3_Progress_signal_completion();
}

/* Called from inside delivery, so it only marks the stream. */
int MPID_nem_ib_vc_terminate(MPIDI_VC_t* vc) {
  if (ib_vc(vc)->stream == NULL) return MPIDI_CH3U_Handle_connection(vc, MPIDI_VC_EVENT_TERMINATED);
  ibnem_close(ib_vc(vc)->stream, vc->state == MPIDI_VC_STATE_CLOSED ? IBNEM_CLOSE : IBNEM_ABANDON);
  return MPI_SUCCESS;
}

/* Makes the connect fail as it does on a closed port. Left alone, it would wait out its timeout. */
static void fail_connect(MPIDI_VC_t* vc) {
  MPIDI_CH3I_Port_connreq_t* request = vc->connreq_obj;
  if (request->stat == MPIDI_CH3I_PORT_CONNREQ_REVOKE) {
    request->stat = MPIDI_CH3I_PORT_CONNREQ_FREE;
    MPIDI_CHANGE_VC_STATE(vc, INACTIVE);
  } else {
    request->stat = MPIDI_CH3I_PORT_CONNREQ_ERR_CLOSE;
  }
}

void MPID_nem_ib_ended(void* context, const char* cause) {
  (void)cause; /* libibnem has logged it */
  MPIDI_VC_t* vc = context;
  const bool carried = ibnem_carried(ib_vc(vc)->stream);
  ib_vc(vc)->stream = NULL;
  MPID_nem_ib_expect_silence(vc);
  MPIDI_CH3_Progress_signal_completion();
  if (ib_vc(vc)->by_connect && !carried) {
    fail_connect(vc);
    return;
  }
  MPID_nem_ib_defer_error(MPID_nem_ib_fail_waiting(vc));
  /* ch3 has already let go of these, and would release their group a second time. */
  if (vc->state == MPIDI_VC_STATE_MORIBUND || vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED ||
      (vc->state == MPIDI_VC_STATE_INACTIVE && MPIR_Object_get_ref(vc) == 0)) {
    return;
  }
  MPID_nem_ib_defer_error(MPIDI_CH3U_Handle_connection(vc, MPIDI_VC_EVENT_TERMINATED));
}

/* Also called for shared-memory VCs, and after finalize. */
int MPID_nem_ib_vc_destroy(MPIDI_VC_t* vc) {
  if (!ib_serves(vc) || MPID_nem_ib_endpoint == NULL) return MPI_SUCCESS;
  MPID_nem_ib_forget(vc);
  MPID_nem_ib_unlist(vc);
  for (MPIDI_VC_t** link = &MPID_nem_ib_local_closes; *link != NULL; link = &(*link)->ch.next) {
    if (*link != vc) continue;
    *link = vc->ch.next;
    break;
  }
  return MPI_SUCCESS;
}
