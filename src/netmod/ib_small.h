/* Small messages are of a predefined type and fit one packet. They skip ch3's packet and handlers,
 * and carry a header of two words, or of one if they travel alone.
 *
 * Word 0 holds, from its low end, the context (16 bits), the length (15), the mark and the tag.
 * Word 1 holds the rank and the sender's request, which a cancel names. A lone message sets the
 * tag's sign bit, and has its rank in place of its length, which the packet gives. */
#ifndef IB_SMALL_H_INCLUDED
#define IB_SMALL_H_INCLUDED

#include "ib_impl.h"

#define IB_SMALL_FIELD 0x7fff /* the largest length, or a lone message's rank */
#define IB_SMALL_SHORT (UINT64_C(1) << 63)

/* Returns null if the message is for ch3 to move. Only our VCs have comm_ops. */
static inline ibnem_stream* ib_small_stream(const MPIR_Comm* comm, int rank, MPI_Datatype datatype,
                                            MPI_Aint bytes) {
  MPIDI_VC_t* vc = NULL;
  int threshold = 0;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  if (vc->comm_ops == NULL || vc->state != MPIDI_VC_STATE_ACTIVE || comm->revoked) return NULL;
  MPIDI_CH3_GET_EAGER_THRESHOLD(&threshold, comm, vc);
  const bool eager = bytes + (MPI_Aint)sizeof(MPIDI_CH3_Pkt_eager_send_t) <= threshold;
  return HANDLE_IS_BUILTIN(datatype) && bytes <= IB_SMALL_FIELD && eager ? ib_vc(vc)->stream : NULL;
}

/* MPICH lets an empty message have MPI_DATATYPE_NULL, on which ch3 asserts. */
static inline MPI_Datatype ib_type_for_ch3(MPI_Datatype datatype) {
  return datatype == MPI_DATATYPE_NULL ? MPI_BYTE : datatype;
}

static inline uint64_t ib_first_word(const MPIR_Comm* comm, int context_offset, int tag,
                                     uint64_t length_or_rank) {
  return (uint16_t)(comm->context_id + context_offset) | length_or_rank << 16 | IB_SMALL_MARK |
         (uint64_t)(uint32_t)tag << 32;
}

/* For a message that cannot be cancelled. */
static inline bool ib_send_short(ibnem_stream* stream, const MPIR_Comm* comm, int context_offset,
                                 int tag, const void* buf, MPI_Aint bytes) {
  return comm->rank <= IB_SMALL_FIELD &&
         ibnem_send_short(stream,
                          ib_first_word(comm, context_offset, tag, comm->rank) | IB_SMALL_SHORT,
                          buf, bytes);
}

#endif
