/* Holds back the senders that add to a full queue of unexpected messages, a context at a time, and
 * lets through whatever the rank may need to go on. docs/architecture.md gives the reasons. */
#include "ib_impl.h"

#include "uthash.h"

#define MIB (1 << 20)
#define REQUEST_COST 1024 /* bytes, beside the payload */
#define FIRST_LIMIT (4 * REQUEST_COST)
#define STALL 0.01 /* seconds in which none of a flow's messages is received */
#define BETWEEN_REVIEWS 0.002
#define REVIEW_SHARE 0.05    /* of the time, at most */
#define LONGEST_ABSENCE 0.1  /* what counts of a time between two polls */
#define TRICKLE (16.0 * MIB) /* bytes a second */
#define TORRENT (1024.0 * MIB)

/* The messages of one sender in one context. */
typedef struct {
  const MPIDI_VC_t* vc;
  uintptr_t context;
} Key;

typedef struct {
  Key key;
  MPIDI_VC_t* vc;
  int64_t added; /* cost, since the budget was exceeded */
  int64_t limit;
  int64_t added_at_hold;
  double stalled_for;
  bool held;
  bool moved;       /* since the last review */
  bool tells_wants; /* it has stalled once, so its sender is told what we wait for */
  bool owes_wants;  /* of the receives that were posted before it was last held */
  UT_hash_handle hh;
} Flow;

MPID_nem_ib_wanted_t* MPID_nem_ib_probes;

static Flow* flows;
static unsigned next_review = 1;
static double reviewed_at, review_due, stalled_in_all;

static double now(void) {
  MPL_time_t time;
  double seconds = 0;
  MPL_wtime(&time);
  MPL_wtime_todouble(&time, &seconds);
  return seconds;
}

static Flow* find_flow(const MPIDI_VC_t* vc, int context) {
  const Key key = {vc, (uint16_t)context};
  Flow* flow = NULL;
  HASH_FIND(hh, flows, &key, sizeof key, flow);
  return flow;
}

static void set_held(Flow* flow, bool held) {
  MPID_nem_ib_vc_t* area = ib_vc(flow->vc);
  if (area->stream != NULL && (held || flow->held)) {
    (held ? ibnem_hold : ibnem_resume)(area->stream, flow->key.context);
  }
  area->flows_held += held - flow->held;
  flow->held = flow->owes_wants = held;
  flow->added_at_hold = flow->added;
}

static void end_flow(Flow* flow) {
  set_held(flow, false);
  HASH_DEL(flows, flow);
  MPL_free(flow);
}

static bool is_paid_off(const Flow* flow) {
  return flow->added <= 0 && ib_vc(flow->vc)->spilled == NULL;
}

static int64_t cost_of(const MPIR_Request* unexpected) {
  return REQUEST_COST + ib_buffered_bytes(unexpected);
}

void MPID_nem_ib_charge(MPIDI_VC_t* vc, const MPIR_Request* unexpected) {
  if (vc->state != MPIDI_VC_STATE_ACTIVE) return;
  const int context = unexpected->dev.match.parts.context_id;
  Flow* flow = find_flow(vc, context);
  if (flow == NULL) {
    if ((flow = MPL_malloc(sizeof *flow, MPL_MEM_OTHER)) == NULL) return;
    *flow = (Flow){.key = {vc, (uint16_t)context}, .vc = vc, .limit = FIRST_LIMIT, .moved = true};
    HASH_ADD(hh, flows, key, sizeof flow->key, flow, MPL_MEM_OTHER);
  }
  flow->added += cost_of(unexpected);
  /* A want lasts until the next hold, and may have outlived its receive. */
  const bool leaks = flow->tells_wants && flow->added >= flow->added_at_hold + FIRST_LIMIT;
  const bool at_limit = flow->added >= flow->limit || ib_requests_left() < IB_LEFT_BY_HELD;
  if (flow->held ? leaks : at_limit) set_held(flow, true);
}

void MPID_nem_ib_refund(const MPIDI_VC_t* vc, const MPIR_Request* unexpected) {
  Flow* flow = find_flow(vc, unexpected->dev.match.parts.context_id);
  if (flow == NULL) return;
  flow->moved = true;
  flow->added -= cost_of(unexpected);
  flow->added_at_hold = MPL_MIN(flow->added_at_hold, flow->added);
  if (is_paid_off(flow)) end_flow(flow);
}

void MPID_nem_ib_drop_holds(MPIDI_VC_t* vc) {
  Flow *flow = NULL, *next = NULL;
  HASH_ITER(hh, flows, flow, next) {
    if (vc == NULL || flow->vc == vc) end_flow(flow);
  }
  if (vc == NULL) stalled_in_all = 0;
}

static void tell(const Flow* flow, int tag, bool only_if_owed) {
  if (flow == NULL || !flow->held || !flow->tells_wants || (only_if_owed && !flow->owes_wants))
    return;
  ibnem_stream* stream = ib_vc(flow->vc)->stream;
  if (stream != NULL)
    ibnem_want(stream, flow->key.context, tag == MPI_ANY_TAG ? IBNEM_ANY_TAG : tag);
}

/* Returns whether only a sender that is held can satisfy it. */
static bool want(MPID_nem_ib_wanted_t wanted, bool only_if_owed) {
  if (wanted.rank == MPI_ANY_SOURCE) {
    for (const Flow* flow = flows; flow != NULL; flow = flow->hh.next) {
      ib_vc(flow->vc)->awaited_in = next_review;
      if (flow->key.context == (uint16_t)wanted.context) tell(flow, wanted.tag, only_if_owed);
    }
    return false;
  }
  if (wanted.rank == MPI_PROC_NULL) return false;
  MPIDI_VC_t* vc = NULL;
  MPIDI_Comm_get_vc(wanted.comm, wanted.rank, &vc);
  if (!ib_is_ours(vc)) return false;
  ib_vc(vc)->awaited_in = next_review;
  tell(find_flow(vc, wanted.context), wanted.tag, only_if_owed);
  return ib_vc(vc)->flows_held != 0 || ib_vc(vc)->spilled != NULL;
}

void MPID_nem_ib_want(MPID_nem_ib_wanted_t wanted) {
  want(wanted, false);
}

/* Returns whether there are receives or probes, only senders that are held can satisfy them, and no
 * other request is in use. */
static bool tell_wants(uint64_t unexpected) {
  bool all_held = MPID_nem_ib_posted != NULL || MPID_nem_ib_probes != NULL;
  int64_t other_requests = ib_requests_in_use() - (int64_t)unexpected;
  for (const MPIR_Request* receive = MPID_nem_ib_posted; receive != NULL; receive = receive->next) {
    const MPIDI_Message_match_parts_t match = receive->dev.match.parts;
    all_held &= want(
        (MPID_nem_ib_wanted_t){receive->comm, match.rank, match.tag, match.context_id, NULL, 0},
        true);
    --other_requests;
  }
  for (const MPID_nem_ib_wanted_t* probe = MPID_nem_ib_probes; probe != NULL; probe = probe->next) {
    all_held &= want(*probe, true);
  }
  return all_held && other_requests <= 0;
}

static double square_root(double value) {
  double root = 1 + value;
  for (int step = 0; step < 32; ++step) root = (root + value / root) / 2;
  return root;
}

/* A program that counts on buffering may be waiting for what a sender cannot reach while it is
 * held. So each stalled flow is let in further, the faster the surer that is. Unless the sender is
 * awaited, memory grows only with the root of the time. */
static void let_in(double seconds, int stalled, bool sole) {
  const double root_growth = square_root(stalled_in_all + seconds) - square_root(stalled_in_all);
  const bool window_waits = ib_a_window_waits();
  stalled_in_all += seconds;
  for (Flow* flow = flows; flow != NULL; flow = flow->hh.next) {
    MPID_nem_ib_vc_t* area = ib_vc(flow->vc);
    if (!flow->held || flow->stalled_for < 2 * STALL) continue;
    const bool awaited = area->awaited_in == next_review || area->waiting != NULL || window_waits;
    if (area->spilled != NULL) {
      area->spill_is_awaited |= awaited;
      continue;
    }
    const double grant =
        TRICKLE * root_growth + (awaited ? seconds * (sole ? TORRENT : TRICKLE) : 0);
    flow->limit = MPL_MIN(flow->limit, flow->added) + (int64_t)(grant / stalled) + 1;
    if (flow->limit > flow->added) set_held(flow, false);
  }
}

bool MPID_nem_ib_review_holds(bool blocking, uint64_t unexpected) {
  const double start = now();
  if (start < review_due) return false;
  const double seconds = MPL_MIN(start - reviewed_at, LONGEST_ABSENCE);
  int stalled = 0;
  bool tells = false;
  Flow *flow = NULL, *next = NULL;
  HASH_ITER(hh, flows, flow, next) {
    if (flow->vc->state != MPIDI_VC_STATE_ACTIVE || is_paid_off(flow)) {
      end_flow(flow);
    } else if (flow->held) {
      flow->stalled_for = flow->moved ? 0 : flow->stalled_for + seconds;
      flow->moved = false;
      flow->tells_wants |= flow->stalled_for >= STALL;
      tells |= flow->tells_wants;
      stalled += flow->stalled_for >= 2 * STALL;
    } else if (ib_vc(flow->vc)->spilled != NULL) {
      set_held(flow, true); /* what is spilled is never charged */
    }
  }
  const bool sole =
      tells && tell_wants(unexpected) && blocking && !MPIR_IS_THREADED && !ib_a_window_waits();
  bool all_spilled = stalled != 0;
  for (flow = flows; flow != NULL; flow = flow->hh.next) {
    const MPID_nem_ib_vc_t* area = ib_vc(flow->vc);
    flow->owes_wants &= !flow->tells_wants;
    all_spilled &= area->awaited_in != next_review || area->spill_is_awaited;
  }
  if (stalled != 0) let_in(seconds, stalled, sole);
  ++next_review;
  reviewed_at = start;
  review_due = start + MPL_MAX(BETWEEN_REVIEWS, (now() - start) / REVIEW_SHARE);
  return sole && all_spilled;
}
