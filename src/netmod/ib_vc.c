/* A VC's life, as ch3 and the peer begin and end it. */
#include "ib_impl.h"

int MPID_nem_ib_vc_init(MPIDI_VC_t* vc) {
  *ib_vc(vc) = (MPID_nem_ib_vc_t){0};
  vc->comm_ops = &MPID_nem_ib_comm_ops;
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

/* ch3 frees this VC when the accept is over. */
static ibnem_binding bind_to_port(ibnem_stream* stream, int tag, void** context) {
  MPIDI_VC_t* vc = MPL_malloc(sizeof *vc, MPL_MEM_ADDRESS);
  if (vc == NULL) return IBNEM_BIND_LATER;
  MPIDI_VC_Init(vc, NULL, 0);
  vc->port_name_tag = tag;
  ibnem_watch(stream, IBNEM_FOR_NEWS);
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

static int tell_ch3_of_end(MPIDI_VC_t* vc) {
  const bool lost = vc->state != MPIDI_VC_STATE_CLOSED;
  const int mpi_errno = MPIDI_CH3U_Handle_connection(vc, MPIDI_VC_EVENT_TERMINATED);
  if (lost) MPID_nem_ib_fail_lost_targets();
  return mpi_errno;
}

/* Called from inside delivery, so it only marks the stream. */
int MPID_nem_ib_vc_terminate(MPIDI_VC_t* vc) {
  if (ib_vc(vc)->stream == NULL) return tell_ch3_of_end(vc);
  ibnem_close(ib_vc(vc)->stream, vc->state == MPIDI_VC_STATE_CLOSED ? IBNEM_CLOSE : IBNEM_ABANDON);
  return MPI_SUCCESS;
}

void MPID_nem_ib_ended(void* context, const char* cause) {
  (void)cause; /* libibnem has logged it */
  MPIDI_VC_t* vc = context;
  const bool carried = ibnem_carried(ib_vc(vc)->stream);
  ib_vc(vc)->stream = NULL;
  MPID_nem_ib_drop_holds(vc);
  MPID_nem_ib_drop_spill(vc);
  MPID_nem_ib_unlist(vc);
  ib_vc(vc)->keys_asked = 0;
  MPIDI_CH3_Progress_signal_completion();
  if (ib_vc(vc)->by_connect && !carried) {
    ib_fail_connect(vc);
    return;
  }
  MPID_nem_ib_defer_error(MPID_nem_ib_fail_waiting(vc));
  if (ib_vc_is_released(vc)) return;
  MPID_nem_ib_defer_error(tell_ch3_of_end(vc));
}

IB_HOOKED(MPIDI_CH3U_Check_for_failed_procs);

/* Without MPI_COMM_WORLD, ch3 crashes on the launcher's notice that a rank has exited. libibnem
 * finds a lost peer by itself. */
int MPIDI_CH3U_Check_for_failed_procs(void) {
  return ib_world_exists() ? stock_MPIDI_CH3U_Check_for_failed_procs() : MPI_SUCCESS;
}

/* Also called for shared-memory VCs, and after finalize. */
int MPID_nem_ib_vc_destroy(MPIDI_VC_t* vc) {
  if (!ib_serves(vc) || MPID_nem_ib_endpoint == NULL) return MPI_SUCCESS;
  MPID_nem_ib_forget(vc);
  MPID_nem_ib_drop_holds(vc);
  MPID_nem_ib_drop_spill(vc);
  MPID_nem_ib_unlist(vc);
  MPID_nem_ib_cancel_local_close(vc);
  return MPI_SUCCESS;
}
