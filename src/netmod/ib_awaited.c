/* A wait for a dead peer would last for ever. So now and then this looks at what the rank waits
 * for, and has libibnem probe those peers, and no others. */
#include "ib_impl.h"

#include <time.h>

#define SECONDS_BETWEEN_LOOKS 2
#define MOST_OPENS_AT_ONCE 64 /* each asks the launcher for a business card */

static unsigned look;

static void expect(MPIDI_VC_t* vc) {
  if (!ib_is_ours(vc)) return;
  ib_vc(vc)->expected_in = look;
  MPID_nem_ib_list(vc);
}

static MPIDI_VC_t* vc_of(MPIR_Comm* comm, int rank) {
  MPIDI_VC_t* vc = NULL;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  return vc;
}

static void expect_senders(void) {
  for (const MPIR_Request* receive = MPID_nem_ib_posted; receive != NULL; receive = receive->next) {
    const int rank = receive->dev.match.parts.rank;
    if (rank >= 0) expect(vc_of(receive->comm, rank));
  }
  for (const MPID_nem_ib_wanted_t* probe = MPID_nem_ib_probes; probe != NULL; probe = probe->next) {
    if (probe->rank >= 0) expect(vc_of(probe->comm, probe->rank));
  }
}

/* A window does not say which members an epoch waits for. So if one has stalled from one look to
 * the next, all are expected. */
static void expect_members(MPIR_Win* mpich) {
  for (int slot = 0; slot < mpich->num_slots; ++slot) {
    for (const MPIDI_RMA_Target_t* target = ib_first_target(mpich, slot); target != NULL;
         target = target->next) {
      expect(vc_of(mpich->comm_ptr, target->target_rank));
    }
  }
  MPID_nem_ib_window_t* window = MPID_nem_ib_find_window(mpich->handle);
  if (window == NULL) return;
  const bool waits = ib_waits_for_members(mpich);
  for (int rank = 0; waits && window->stalled && rank < window->size; ++rank) {
    MPIDI_VC_t* vc = vc_of(mpich->comm_ptr, rank);
    if (ib_is_ours(vc) && ib_vc(vc)->stream != NULL) expect(vc);
  }
  window->stalled = waits;
}

static ibnem_wait wait_on(MPIDI_VC_t* vc) {
  const MPID_nem_ib_vc_t* area = ib_vc(vc);
  const bool open = vc->state == MPIDI_VC_STATE_INACTIVE || vc->state == MPIDI_VC_STATE_ACTIVE;
  if (area->stream == NULL)
    return open && area->expected_in == look ? IBNEM_FOR_NEWS : IBNEM_NO_WAIT;
  if (area->waiting != NULL || area->keys_asked != 0) return IBNEM_FOR_ANSWER;
  return !open || area->expected_in == look || vc->ch.recv_active != NULL ? IBNEM_FOR_NEWS
                                                                          : IBNEM_NO_WAIT;
}

/* Opening a stream makes no connection, but has libibnem ping the peer, and warn. */
void MPID_nem_ib_watch_awaited(void) {
  static time_t last_look;
  const time_t now = time(NULL);
  if (last_look == 0) last_look = now;
  if (labs(now - last_look) < SECONDS_BETWEEN_LOOKS) return;
  last_look = now;

  ++look;
  expect_senders();
  MPIR_Win* lists[] = {MPIDI_RMA_Win_active_list_head, MPIDI_RMA_Win_inactive_list_head};
  for (int list = 0; list < 2; ++list) {
    for (MPIR_Win* window = lists[list]; window != NULL; window = window->next) {
      expect_members(window);
    }
  }
  int opens = 0;
  for (MPIDI_VC_t *vc = MPID_nem_ib_listed, *next = NULL; vc != NULL; vc = next) {
    const MPID_nem_ib_vc_t* area = ib_vc(vc);
    const ibnem_wait wait = wait_on(vc);
    next = area->next_listed;
    if (area->stream == NULL && wait != IBNEM_NO_WAIT && opens++ < MOST_OPENS_AT_ONCE) {
      MPID_nem_ib_defer_error(MPID_nem_ib_open(vc));
    }
    if (area->stream == NULL || !ibnem_watch(area->stream, wait)) MPID_nem_ib_unlist(vc);
  }
}
