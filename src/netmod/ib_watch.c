/* A receive from a peer that has never been in touch waits for ever if that peer is dead. So after
 * a while its stream is opened, which makes no connection but has libibnem ping the peer, and warn.
 */
#include "ib_impl.h"

#include <time.h>

#define SECONDS_BETWEEN_LOOKS 2
#define MOST_OPENS_AT_ONCE 64 /* each asks the launcher for a business card */

MPIR_Request* MPID_nem_ib_posted;
MPIDI_VC_t* MPID_nem_ib_unwatched;

static int recv_posted(MPIDI_VC_t* vc, MPIR_Request* request) {
  (void)request;
  MPID_nem_ib_vc_t* area = ib_vc(vc);
  if (area->stream != NULL && ibnem_carried(area->stream)) {
    vc->comm_ops = &MPID_nem_ib_comm_ops[1]; /* libibnem probes it from now on */
  } else if (area->receives_posted++ == 0 && area->stream != NULL) {
    ibnem_watch(area->stream, 1);
  } else if (area->stream == NULL && !area->listed_unwatched) {
    area->listed_unwatched = true;
    area->next_unwatched = MPID_nem_ib_unwatched;
    MPID_nem_ib_unwatched = vc;
  }
  return MPI_SUCCESS;
}

/* A peer from which nothing is expected may finalize and exit without a warning from us. */
static int cancel_recv(MPIDI_VC_t* vc, MPIR_Request* request) {
  MPIDI_Comm_get_vc(request->comm, request->dev.match.parts.rank, &vc); /* ch3 passes null */
  MPID_nem_ib_vc_t* area = ib_vc(vc);
  if (!MPIR_Request_is_complete(request) && area->receives_posted > 0 &&
      --area->receives_posted == 0 && area->stream != NULL) {
    ibnem_watch(area->stream, 0);
  }
  return MPI_SUCCESS;
}

MPIDI_Comm_ops_t MPID_nem_ib_comm_ops[2] = {
    {.recv_posted = recv_posted, .cancel_recv = cancel_recv}};

/* Nemesis hears of each receive that enters or leaves the posted queue, for the sake of wildcards,
 * shared memory and recv_posted. Most receives need none of these. */
static inline bool names_a_known_peer(const MPIR_Request* receive) {
  MPIDI_VC_t* vc = NULL;
  if (receive->dev.match.parts.rank < 0) return false;
  MPIDI_Comm_get_vc(receive->comm, receive->dev.match.parts.rank, &vc);
  return vc->comm_ops == &MPID_nem_ib_comm_ops[1];
}

IB_HOOKED(MPIDI_CH3I_Posted_recv_enqueued);
IB_HOOKED(MPIDI_CH3I_Posted_recv_dequeued);

void MPIDI_CH3I_Posted_recv_enqueued(MPIR_Request* receive) {
  if (MPID_nem_ib_posted == NULL) MPID_nem_ib_posted = receive;
  if (!names_a_known_peer(receive)) stock_MPIDI_CH3I_Posted_recv_enqueued(receive);
}

int MPIDI_CH3I_Posted_recv_dequeued(MPIR_Request* receive) {
  ib_note_unposted(receive);
  return names_a_known_peer(receive) ? FALSE : stock_MPIDI_CH3I_Posted_recv_dequeued(receive);
}

void MPID_nem_ib_expect_silence(MPIDI_VC_t* vc) {
  vc->comm_ops = &MPID_nem_ib_comm_ops[0];
  ib_vc(vc)->receives_posted = 0;
}

void MPID_nem_ib_watch_silent_sources(void) {
  static time_t last_look;
  const time_t now = time(NULL);
  if (last_look == 0) last_look = now;
  if (labs(now - last_look) < SECONDS_BETWEEN_LOOKS) return;
  last_look = now;

  for (int opens = 0; MPID_nem_ib_unwatched != NULL && opens < MOST_OPENS_AT_ONCE;) {
    MPIDI_VC_t* vc = MPID_nem_ib_unwatched;
    MPID_nem_ib_vc_t* area = ib_vc(vc);
    MPID_nem_ib_unwatched = area->next_unwatched;
    area->listed_unwatched = false;
    if (area->stream == NULL && area->receives_posted > 0 && vc->pg != NULL &&
        (vc->state == MPIDI_VC_STATE_INACTIVE || vc->state == MPIDI_VC_STATE_ACTIVE)) {
      MPID_nem_ib_defer_error(MPID_nem_ib_open(vc));
      ++opens;
    }
  }
}

void MPID_nem_ib_unlist(MPIDI_VC_t* vc) {
  if (!ib_vc(vc)->listed_unwatched) return;
  MPIDI_VC_t** link = &MPID_nem_ib_unwatched;
  while (*link != vc) link = &ib_vc(*link)->next_unwatched;
  *link = ib_vc(vc)->next_unwatched;
}
