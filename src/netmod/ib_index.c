/* Searches ch3's two queues. A queue gets a hash index once a search has had to go deep, and loses
 * it when it is empty, so a program that receives in order pays for none.
 *
 * A receive has one of four shapes, by its wildcards, and each shape has a table. A posted receive
 * is in the table of its shape, and a message looks into all four. An unexpected message is in each
 * table that a receive has asked for. A bucket keeps the order of the queue. */
#include "ib_impl.h"

#define DEEPEST_WITHOUT_INDEX 32

enum { ANY_SOURCE = 1, ANY_TAG = 2 };

typedef MPIDI_Message_match_parts_t envelope;

MPID_nem_ib_index_t MPID_nem_ib_posted_index, MPID_nem_ib_unexpected_index;

static inline MPID_nem_ib_entry_t* entry_of(MPIR_Request* request) {
  return &ib_request(request)->entry;
}

static inline bool holds_receives(const MPID_nem_ib_index_t* index) {
  return index == &MPID_nem_ib_posted_index;
}

static inline MPIR_Request* head_of(const MPID_nem_ib_index_t* index) {
  return holds_receives(index) ? MPID_nem_ib_posted : MPID_nem_ib_unexpected;
}

static inline envelope envelope_of(const MPID_nem_ib_index_t* index, const MPIR_Request* request) {
  return holds_receives(index) ? request->dev.match.parts : ib_unmarked(request->dev.match.parts);
}

static inline int shape_of(envelope receive) {
  return (receive.rank == MPI_ANY_SOURCE ? ANY_SOURCE : 0) |
         (receive.tag == MPI_ANY_TAG ? ANY_TAG : 0);
}

static inline MPIR_Request** bucket_of(const MPID_nem_ib_index_t* index, int shape, envelope key) {
  const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15);
  const uint64_t rank = shape & ANY_SOURCE ? 0 : (uint32_t)key.rank;
  const uint64_t tag = shape & ANY_TAG ? 0 : (uint32_t)key.tag;
  const uint64_t hash = (((uint64_t)key.context_id << 32 | rank) * golden + tag) * golden;
  return &index->tables[shape][hash >> (64 - index->bits)];
}

/* The first of a bucket has the last as its earlier one. */
static void chain(MPID_nem_ib_index_t* index, int shape, MPIR_Request* request) {
  MPIR_Request** first = bucket_of(index, shape, envelope_of(index, request));
  MPIR_Request* last = *first != NULL ? entry_of(*first)->earlier[shape] : NULL;
  *(last != NULL ? &entry_of(last)->later[shape] : first) = request;
  entry_of(request)->earlier[shape] = last;
  entry_of(request)->later[shape] = NULL;
  entry_of(*first)->earlier[shape] = request;
}

static void unchain(MPID_nem_ib_index_t* index, int shape, MPIR_Request* request) {
  MPIR_Request** first = bucket_of(index, shape, envelope_of(index, request));
  MPIR_Request* earlier = entry_of(request)->earlier[shape];
  MPIR_Request* later = entry_of(request)->later[shape];
  entry_of(later != NULL ? later : *first)->earlier[shape] = earlier;
  *(request == *first ? first : &entry_of(earlier)->later[shape]) = later;
}

static inline bool belongs_in(const MPID_nem_ib_index_t* index, int shape,
                              const MPIR_Request* request) {
  return holds_receives(index) ? shape == shape_of(request->dev.match.parts)
                               : index->tables[shape] != NULL;
}

void MPID_nem_ib_drop_index(MPID_nem_ib_index_t* index) {
  for (int shape = 0; shape < IB_SHAPES; ++shape) MPL_free(index->tables[shape]);
  *index = (MPID_nem_ib_index_t){0};
}

/* With no memory for it, the whole index goes, and searches are linear. */
static bool add_table(MPID_nem_ib_index_t* index, int shape) {
  index->tables[shape] = MPL_calloc((size_t)1 << index->bits, sizeof(void*), MPL_MEM_OTHER);
  if (index->tables[shape] == NULL) MPID_nem_ib_drop_index(index);
  return index->tables[shape] != NULL;
}

void MPID_nem_ib_index_last(MPID_nem_ib_index_t* index, MPIR_Request* request,
                            MPIR_Request* previous) {
  if (++index->length > (size_t)2 << index->bits) {
    MPID_nem_ib_drop_index(index); /* the next deep search makes a larger one */
    return;
  }
  entry_of(request)->previous = previous;
  entry_of(request)->place = index->places++;
  for (int shape = 0; shape < IB_SHAPES; ++shape) {
    if (!belongs_in(index, shape, request)) continue;
    if (index->tables[shape] == NULL && !add_table(index, shape)) return;
    chain(index, shape, request);
  }
}

void MPID_nem_ib_unindex(MPID_nem_ib_index_t* index, MPIR_Request* request) {
  if (request->next != NULL) entry_of(request->next)->previous = entry_of(request)->previous;
  for (int shape = 0; shape < IB_SHAPES; ++shape) {
    if (belongs_in(index, shape, request)) unchain(index, shape, request);
  }
  if (--index->length == 0) MPID_nem_ib_drop_index(index);
}

/* Another netmod may have its own use for the room that an entry takes. */
static bool build(MPID_nem_ib_index_t* index) {
  size_t length = 0;
  if (MPID_nem_ib_endpoint == NULL) return false;
  for (const MPIR_Request* each = head_of(index); each != NULL; each = each->next) ++length;
  while ((size_t)1 << index->bits < 2 * length) ++index->bits;
  for (MPIR_Request *each = head_of(index), *previous = NULL; each != NULL && ib_has_index(index);
       previous = each, each = each->next) {
    MPID_nem_ib_index_last(index, each, previous);
  }
  return ib_has_index(index);
}

static inline bool matches(const MPID_nem_ib_index_t* index, const MPIR_Request* entry,
                           envelope sought) {
  return holds_receives(index) ? ib_takes(envelope_of(index, entry), sought)
                               : ib_takes(sought, envelope_of(index, entry));
}

static inline MPIR_Request* look_up(const MPID_nem_ib_index_t* index, int shape, envelope sought) {
  MPIR_Request* entry = index->tables[shape] != NULL ? *bucket_of(index, shape, sought) : NULL;
  while (entry != NULL && !matches(index, entry, sought)) entry = entry_of(entry)->later[shape];
  return entry;
}

static inline MPID_nem_ib_found_t with_previous(MPIR_Request* entry) {
  return (MPID_nem_ib_found_t){entry, entry != NULL ? entry_of(entry)->previous : NULL};
}

/* Returns false if it has built an index instead, which it tries at that depth. */
static inline __attribute__((always_inline)) bool walk(MPID_nem_ib_index_t* index, envelope sought,
                                                       int deepest, MPID_nem_ib_found_t* found) {
  *found = (MPID_nem_ib_found_t){head_of(index), NULL};
  for (int depth = 1; found->entry != NULL && !matches(index, found->entry, sought); ++depth) {
    if (depth == deepest && build(index)) return false;
    *found = (MPID_nem_ib_found_t){found->entry->next, found->entry};
  }
  return true;
}

MPID_nem_ib_found_t MPID_nem_ib_find_receive(envelope message) {
  MPID_nem_ib_index_t* index = &MPID_nem_ib_posted_index;
  MPID_nem_ib_found_t found;
  message = ib_unmarked(message);
  if (!ib_has_index(index) && walk(index, message, DEEPEST_WITHOUT_INDEX, &found)) return found;
  MPIR_Request* first = NULL;
  for (int shape = 0; shape < IB_SHAPES; ++shape) {
    MPIR_Request* receive = look_up(index, shape, message);
    if (receive != NULL && (first == NULL || entry_of(receive)->place < entry_of(first)->place)) {
      first = receive;
    }
  }
  return with_previous(first);
}

MPID_nem_ib_found_t MPID_nem_ib_find_message(envelope receive) {
  MPID_nem_ib_index_t* index = &MPID_nem_ib_unexpected_index;
  MPID_nem_ib_found_t found;
  const int shape = shape_of(receive);
  if (!ib_has_index(index) && walk(index, receive, DEEPEST_WITHOUT_INDEX, &found)) return found;
  if (index->tables[shape] == NULL) {
    if (!add_table(index, shape)) {
      walk(index, receive, 0, &found);
      return found;
    }
    for (MPIR_Request* each = MPID_nem_ib_unexpected; each != NULL; each = each->next) {
      chain(index, shape, each);
    }
  }
  return with_previous(look_up(index, shape, receive));
}
