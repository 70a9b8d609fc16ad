/* ch3 takes a request for each unexpected message, and asserts when it has none left. What held
 * senders have on its way may be more than that, so it waits here, as the bytes that arrived. */
#include "ib_impl.h"

#include "utlist.h"

/* The requests that a held sender leaves once the rank has waited for it; and that any sender
 * leaves, which one packet may need. */
#define LEFT_BY_AWAITED 256
#define LEFT_BY_ALL 64

typedef struct MPID_nem_ib_spilled {
  struct MPID_nem_ib_spilled *prev, *next;
  size_t bytes;
  char data[];
} Spilled;

MPIDI_VC_t* MPID_nem_ib_spilling;

static bool unspilling;

static bool must_wait(MPIDI_VC_t* vc) {
  const MPID_nem_ib_vc_t* area = ib_vc(vc);
  if (area->flows_held == 0) return ib_requests_left() < LEFT_BY_ALL;
  return ib_requests_left() < (area->spill_is_awaited ? LEFT_BY_AWAITED : IB_LEFT_BY_HELD);
}

bool MPID_nem_ib_spill(MPIDI_VC_t* vc, const char* data, size_t bytes) {
  MPID_nem_ib_vc_t* area = ib_vc(vc);
  if (area->spilled == NULL && !unspilling && !must_wait(vc)) return false;
  Spilled* spilled = MPL_malloc(sizeof *spilled + bytes, MPL_MEM_BUFFER);
  if (spilled == NULL) {
    MPID_nem_ib_defer_error(MPID_nem_ib_report(
        MPI_ERR_NO_MEM, "ibnem: no memory is left for unexpected messages. Post receives sooner."));
    ibnem_close(area->stream, IBNEM_ABANDON);
    return true;
  }
  spilled->bytes = bytes;
  memcpy(spilled->data, data, bytes);
  if (area->spilled == NULL) {
    area->next_spilled = MPID_nem_ib_spilling;
    MPID_nem_ib_spilling = vc;
  }
  DL_APPEND(area->spilled, spilled);
  return true;
}

static Spilled* take_oldest(MPIDI_VC_t* vc) {
  MPID_nem_ib_vc_t* area = ib_vc(vc);
  Spilled* oldest = area->spilled;
  DL_DELETE(area->spilled, oldest);
  if (area->spilled == NULL) {
    MPIDI_VC_t** link = &MPID_nem_ib_spilling;
    while (*link != vc) link = &ib_vc(*link)->next_spilled;
    *link = area->next_spilled;
    area->spill_is_awaited = false;
  }
  return oldest;
}

/* A delivery may free its VC, or poll. */
void MPID_nem_ib_unspill(void (*deliver)(MPIDI_VC_t* vc, char* data, size_t bytes)) {
  for (MPIDI_VC_t* vc = MPID_nem_ib_spilling; vc != NULL;) {
    if (must_wait(vc)) {
      vc = ib_vc(vc)->next_spilled;
      continue;
    }
    Spilled* oldest = take_oldest(vc);
    unspilling = true;
    deliver(vc, oldest->data, oldest->bytes);
    unspilling = false;
    MPL_free(oldest);
    vc = MPID_nem_ib_spilling;
  }
}

void MPID_nem_ib_drop_spill(MPIDI_VC_t* vc) {
  while (ib_vc(vc)->spilled != NULL) MPL_free(take_oldest(vc));
}
