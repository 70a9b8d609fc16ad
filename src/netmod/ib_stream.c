/* Opens a VC's stream from this end, and lets go of it. */
#include "ib_impl.h"

#define CARD_SIZE 1024

MPIDI_VC_t* MPID_nem_ib_local_closes;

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

void MPID_nem_ib_cancel_local_close(MPIDI_VC_t* vc) {
  for (MPIDI_VC_t** link = &MPID_nem_ib_local_closes; *link != NULL; link = &(*link)->ch.next) {
    if (*link != vc) continue;
    *link = vc->ch.next;
    break;
  }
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
