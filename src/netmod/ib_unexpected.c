/* The budget for unexpected messages. ch3 has no gauge of them and no hook when one is received.
 * So arrivals are counted as if none ever were, and when they could have used up the budget, a
 * scan of MPICH's requests finds the truth, and also whom this rank is waiting for. */
#include "ib_impl.h"

/* For the application's own, and for what held senders still have credits for. */
#define SPARE_REQUESTS 32768
/* Scans near the budget are this many arrivals apart, or a 16th of a smaller budget. */
#define SCAN_STEP 4096
/* While senders are held, scans take at most this fraction of the time. */
#define SCAN_SHARE 0.05

int64_t MPID_nem_ib_messages_allowed;
int64_t MPID_nem_ib_bytes_allowed;
int MPID_nem_ib_any_source_probes;
bool MPID_nem_ib_holding;

static unsigned next_scan = 1;
static bool awaits_anyone;
static double review_at;

static double now(void) {
  MPL_time_t time;
  double seconds = 0;
  MPL_wtime(&time);
  MPL_wtime_todouble(&time, &seconds);
  return seconds;
}

void MPID_nem_ib_await(MPIDI_VC_t* vc) {
  if (vc == NULL) {
    awaits_anyone = true;
  } else if (ib_serves(vc)) {
    ib_vc(vc)->awaited_in = next_scan;
  }
}

static void count_requests(const MPIR_Request* requests, int count, ibnem_amount* unexpected) {
  for (const MPIR_Request* request = requests; request < requests + count; ++request) {
    const bool receives = request->kind == MPIR_REQUEST_KIND__RECV;
    if (!ib_is_in_use(request)) continue;
    if (!receives && request->kind != MPIR_REQUEST_KIND__SEND) continue;
    const int protocol = MPIDI_Request_get_msg_type(request);
    if (ib_is_unexpected(request)) {
      ++unexpected->messages;
      if (protocol == MPIDI_REQUEST_EAGER_MSG) unexpected->bytes += request->dev.recv_data_sz;
    } else if (request->comm != NULL && MPIR_cc_get(request->cc) != 0) {
      const bool matched = receives && protocol != MPIDI_REQUEST_NO_MSG;
      const int rank = matched ? request->status.MPI_SOURCE : request->dev.match.parts.rank;
      MPIDI_VC_t* vc = NULL;
      if (rank >= 0 && rank < request->comm->remote_size) {
        MPIDI_Comm_get_vc(request->comm, rank, &vc);
      }
      MPID_nem_ib_await(vc);
    }
  }
}

static bool is_awaited(MPIDI_VC_t* vc) {
  const MPID_nem_ib_vc_t* area = ib_vc(vc);
  return awaits_anyone || area->awaited_in == next_scan || area->probes != 0 ||
         area->waiting != NULL || vc->state != MPIDI_VC_STATE_ACTIVE;
}

static void hold_senders(bool over_budget, bool even_awaited) {
  MPIDI_PG_iterator iterator;
  MPIDI_PG_t* group = NULL;
  MPIDI_PG_Get_iterator(&iterator);
  while (MPIDI_PG_Get_next(&iterator, &group), group != NULL) {
    for (MPIDI_VC_t* vc = group->vct; vc < group->vct + group->size; ++vc) {
      if (!ib_serves(vc) || ib_vc(vc)->stream == NULL) continue;
      ibnem_hold(ib_vc(vc)->stream, over_budget && (even_awaited || !is_awaited(vc)));
    }
  }
  MPID_nem_ib_holding = over_budget;
}

static void warn_once(ibnem_amount unexpected) {
  static bool warned;
  if (warned) return;
  warned = true;
  fprintf(stderr,
          "ibnem: %s has %" PRIu64 " unexpected messages, of %" PRIu64
          " bytes, and holds back the senders that it is not waiting for. If the job stalls, post "
          "receives sooner, or raise MPIR_CVAR_NEMESIS_IB_UNEXPECTED_MAX_COUNT and "
          "UNEXPECTED_MAX_SIZE.\n",
          ibnem_who(MPID_nem_ib_endpoint), unexpected.messages, unexpected.bytes);
}

static int overflow(ibnem_amount unexpected) {
  char message[IBNEM_MESSAGE_SIZE];
  snprintf(message, sizeof message,
           "ibnem: %s has %" PRIu64
           " unexpected messages and waits for one that may lie behind more, but MPICH has only %d "
           "requests. Receive the earlier messages first, or send them with MPI_Ssend.",
           ibnem_who(MPID_nem_ib_endpoint), unexpected.messages, IB_ALL_REQUESTS);
  return MPID_nem_ib_report(MPI_ERR_NO_MEM, message);
}

static int64_t allowance(uint64_t budget, uint64_t used, int64_t step) {
  return MPL_MAX((int64_t)(budget - used), MPL_MIN(step, (int64_t)budget / 16));
}

int MPID_nem_ib_scan_requests(void) {
  static bool overflowed;
  const double start = now();
  const ibnem_amount budget = ibnem_unexpected_budget(MPID_nem_ib_endpoint);
  ibnem_amount unexpected = {0, 0};
  const MPIR_Request* requests = NULL;
  for (int block = 0, size = 0; (requests = ib_request_block(block, &size)) != NULL; ++block) {
    count_requests(requests, size, &unexpected);
  }
  awaits_anyone = awaits_anyone || MPID_nem_ib_any_source_probes != 0 || ib_a_window_waits();

  const bool over_budget = unexpected.messages > budget.messages || unexpected.bytes > budget.bytes;
  const bool full = over_budget && unexpected.messages > IB_ALL_REQUESTS - SPARE_REQUESTS;
  if (over_budget) warn_once(unexpected);
  if (over_budget || MPID_nem_ib_holding) hold_senders(over_budget, full);
  ++next_scan;
  awaits_anyone = false;
  MPID_nem_ib_messages_allowed = allowance(budget.messages, unexpected.messages, SCAN_STEP);
  MPID_nem_ib_bytes_allowed = allowance(budget.bytes, unexpected.bytes, INT64_MAX);
  review_at = start + (now() - start) / SCAN_SHARE;

  static int error;
  if (full && !overflowed) error = overflow(unexpected);
  overflowed = full;
  return full ? error : MPI_SUCCESS;
}

int MPID_nem_ib_review_holds(void) {
  return now() >= review_at ? MPID_nem_ib_scan_requests() : MPI_SUCCESS;
}
