/* Tells libibnem what the rank waits for, so that another thread can answer ibnem-info --live. It
 * looks through MPICH's requests once a second, and so no message pays for it. */
#include "ib_impl.h"

#include <time.h>

/* Bounds the time that a look takes. */
#define MOST_REQUESTS_SEEN 16384

typedef struct {
  ibnem_pending listed[IBNEM_MOST_PENDING];
  size_t size;
  uint64_t count;
} List;

/* A full list keeps those that have waited longest. */
static void add(List* list, ibnem_pending pending) {
  ++list->count;
  if (list->size < IBNEM_MOST_PENDING) {
    list->listed[list->size++] = pending;
    return;
  }
  ibnem_pending* newest = list->listed;
  for (ibnem_pending* other = newest; other < list->listed + list->size; ++other) {
    if (other->seconds < newest->seconds) newest = other;
  }
  if (pending.seconds > newest->seconds) *newest = pending;
}

static int peer_of(MPIR_Comm* comm, int rank) {
  MPIDI_VC_t* vc = NULL;
  if (rank < 0 || rank >= comm->remote_size) return -1;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  return vc->pg_rank;
}

static ibnem_pending describe(MPIR_Request* request, int now) {
  const MPIDI_Message_match_parts_t envelope = request->dev.match.parts;
  ibnem_pending pending = {.rank = envelope.rank,
                           .tag = envelope.tag < 0 ? -1 : MPIR_TAG_MASK_ERROR_BITS(envelope.tag),
                           .context = envelope.context_id,
                           .seconds = MPL_MAX(now - ib_first_seen(request, now), 0)};
  if (ib_is_unexpected(request)) {
    pending.kind = "unexpected";
    pending.peer = envelope.context_id <= IB_COLLECTIVE ? envelope.rank : -1; /* the world's */
    pending.bytes = request->dev.recv_data_sz;
    return pending;
  }
  const bool sends = request->kind == MPIR_REQUEST_KIND__SEND;
  const int own_context = sends ? request->comm->context_id : request->comm->recvcontext_id;
  if (envelope.context_id == own_context + IB_COLLECTIVE) {
    pending.kind = sends ? "collective send" : "collective receive";
  } else {
    pending.kind = sends ? "send" : "receive";
  }
  MPI_Aint size = 0;
  if (request->dev.user_count != 0) MPIR_Datatype_get_size_macro(request->dev.datatype, size);
  pending.peer = peer_of(request->comm, envelope.rank);
  pending.bytes = size * request->dev.user_count;
  return pending;
}

/* Unexpected messages get the room that the others have left. */
static void add_requests(List* list, int now) {
  List unexpected = {.size = 0};
  MPIR_Request* requests = NULL;
  for (int block = 0, size = 0, seen = 0;
       seen < MOST_REQUESTS_SEEN && (requests = ib_request_block(block, &size)) != NULL;
       ++block, seen += size) {
    for (MPIR_Request* request = requests; request < requests + size; ++request) {
      if (MPIR_Object_get_ref(request) == 0) continue;
      if (ib_is_unexpected(request)) add(&unexpected, describe(request, now));
      if (ib_is_open_message(request)) add(list, describe(request, now));
    }
  }
  list->count += unexpected.count;
  for (size_t at = 0; at < unexpected.size && list->size < IBNEM_MOST_PENDING; ++at) {
    list->listed[list->size++] = unexpected.listed[at];
  }
}

static uint64_t seconds_since(int* first_seen, int now) {
  if (*first_seen == 0) *first_seen = now;
  return MPL_MAX(now - *first_seen, 0);
}

void MPID_nem_ib_show_pending(void) {
  static time_t start;
  static int last_look;
  const time_t wall = time(NULL);
  if (start == 0) start = wall - 1;
  const int now = (int)(wall - start);
  if (now == last_look) return;
  last_look = now;

  List list = {.size = 0};
  for (MPID_nem_ib_wanted_t* probe = MPID_nem_ib_probes; probe != NULL; probe = probe->next) {
    add(&list, (ibnem_pending){"probe", peer_of(probe->comm, probe->rank), probe->rank, probe->tag,
                               probe->context, 0, seconds_since(&probe->first_seen, now)});
  }
  MPID_nem_ib_epoch_wait_t* epoch = MPID_nem_ib_epoch_wait();
  if (epoch->window != NULL) {
    MPIR_Comm* comm = epoch->window->comm_ptr;
    add(&list, (ibnem_pending){"window", peer_of(comm, epoch->whom), epoch->whom, -1,
                               comm->context_id, 0, seconds_since(&epoch->first_seen, now)});
  }
  add_requests(&list, now);
  ibnem_show_pending(MPID_nem_ib_endpoint, list.listed, list.size, list.count);
}
