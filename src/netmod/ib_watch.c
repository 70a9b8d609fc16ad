/* Keeps track of whom the rank may be waiting for, at no cost to a small message: a list of the
 * VCs on which some wait has begun that ch3's queue of posted receives does not show. */
#include "ib_impl.h"

MPIDI_Comm_ops_t MPID_nem_ib_comm_ops;
MPIDI_VC_t* MPID_nem_ib_listed;

/* Nemesis hears of each receive that enters or leaves the posted queue, for the sake of wildcards
 * and shared memory. Most receives need neither. */
static inline bool names_our_peer(const MPIR_Request* receive) {
  MPIDI_VC_t* vc = NULL;
  if (receive->dev.match.parts.rank < 0) return false;
  MPIDI_Comm_get_vc(receive->comm, receive->dev.match.parts.rank, &vc);
  return ib_is_ours(vc);
}

IB_HOOKED(MPIDI_CH3I_Posted_recv_enqueued);
IB_HOOKED(MPIDI_CH3I_Posted_recv_dequeued);

void MPIDI_CH3I_Posted_recv_enqueued(MPIR_Request* receive) {
  if (!names_our_peer(receive)) stock_MPIDI_CH3I_Posted_recv_enqueued(receive);
}

int MPIDI_CH3I_Posted_recv_dequeued(MPIR_Request* receive) {
  return names_our_peer(receive) ? FALSE : stock_MPIDI_CH3I_Posted_recv_dequeued(receive);
}

/* The temporary VC of a connect or accept is watched all its life. */
void MPID_nem_ib_list(MPIDI_VC_t* vc) {
  MPID_nem_ib_vc_t* area = ib_vc(vc);
  if (area->listed_link != NULL || vc->pg == NULL) return;
  area->next_listed = MPID_nem_ib_listed;
  area->listed_link = &MPID_nem_ib_listed;
  if (area->next_listed != NULL) ib_vc(area->next_listed)->listed_link = &area->next_listed;
  MPID_nem_ib_listed = vc;
}

void MPID_nem_ib_unlist(MPIDI_VC_t* vc) {
  MPID_nem_ib_vc_t* area = ib_vc(vc);
  if (area->listed_link == NULL) return;
  *area->listed_link = area->next_listed;
  if (area->next_listed != NULL) ib_vc(area->next_listed)->listed_link = area->listed_link;
  area->listed_link = NULL;
}
