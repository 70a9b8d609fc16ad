/* Opens a VC's stream from this end, and lets go of it. */
#include "ib_impl.h"

#define CARD_SIZE 1024
#define NAME_SERVERS 3

MPIDI_VC_t* MPID_nem_ib_local_closes;

/* Asks the launcher. */
static int fetch_card(MPIDI_PG_t* group, int rank, char card[CARD_SIZE]) {
  char business_card[CARD_SIZE];
  const int mpi_errno = MPIDI_PG_GetConnString(group, rank, business_card, CARD_SIZE);
  if (mpi_errno != MPI_SUCCESS) return mpi_errno;
  return MPID_nem_ib_read_card(business_card, MPI_ERR_OTHER, card, CARD_SIZE);
}

/* The first rank from `from` on, and round, that shares no node with an earlier server. */
static int choose_name_server(int from, int size, const int* earlier, int count) {
  for (int step = 0; step < size; ++step) {
    const int rank = (from + step) % size;
    bool apart = true;
    for (int i = 0; i < count; ++i) apart &= ib_node_of(earlier[i]) != ib_node_of(rank);
    if (apart) return rank;
  }
  return from;
}

IB_HOOKED(MPIDI_CH3_InitCompleted);

/* By now every rank has published its card. A server that cannot be had is done without. */
int MPIDI_CH3_InitCompleted(void) {
  MPIDI_PG_t* group = MPIDI_Process.my_pg;
  const int starts[NAME_SERVERS] = {0, group->size - 1, group->size / 2};
  int servers[NAME_SERVERS];
  const bool wanted = MPID_nem_ib_endpoint != NULL && MPID_nem_mem_region.ext_procs != 0;
  for (int i = 0; wanted && i < MPL_MIN(NAME_SERVERS, group->size); ++i) {
    char card[CARD_SIZE];
    servers[i] = choose_name_server(starts[i], group->size, servers, i);
    if (servers[i] != MPIDI_Process.my_pg_rank &&
        fetch_card(group, servers[i], card) == MPI_SUCCESS) {
      ibnem_add_name_server(MPID_nem_ib_endpoint, card);
    }
  }
  return stock_MPIDI_CH3_InitCompleted();
}

int MPID_nem_ib_open(MPIDI_VC_t* vc) {
  char card[CARD_SIZE];
  char message[IBNEM_MESSAGE_SIZE];
  if (vc->pg == NULL) return MPID_nem_ib_report(MPI_ERR_PORT, "ibnem: the port has gone.");
  const int mpi_errno = fetch_card(vc->pg, vc->pg_rank, card);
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
  if (ib_vc(vc)->stream == NULL) return MPID_nem_ib_report(MPI_ERR_PORT, message);
  ibnem_watch(ib_vc(vc)->stream, IBNEM_FOR_NEWS);
  return MPI_SUCCESS;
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
