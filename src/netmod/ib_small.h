/* Small messages fit one packet. They skip ch3's packet and handlers,
 * and carry a header of two words, or of one if they travel alone.
 *
 * Word 0 holds, from its low end, the context (16 bits), the length (15), the mark and the tag.
 * Word 1 holds the rank and the sender's request, which a cancel names. A short header sets the
 * tag's sign bit, and has its rank in place of its length, which the packet gives. */
#ifndef IB_SMALL_H_INCLUDED
#define IB_SMALL_H_INCLUDED

#include "ib_impl.h"

#define IB_SMALL_FIELD 0x7fff /* the largest length, or the rank of a short header */
#define IB_SMALL_SHORT (UINT64_C(1) << 63)

/* Returns null if the message is for ch3 to move. */
static inline ibnem_stream* ib_small_stream(const MPIR_Comm* comm, int rank, MPI_Datatype datatype,
                                            MPI_Aint bytes) {
  MPIDI_VC_t* vc = NULL;
  int threshold = 0;
  MPIDI_Comm_get_vc(comm, rank, &vc);
  if (!ib_is_ours(vc) || vc->state != MPIDI_VC_STATE_ACTIVE || comm->revoked ||
      !ib_context_fits_16_bits(comm)) {
    return NULL;
  }
  MPIDI_CH3_GET_EAGER_THRESHOLD(&threshold, comm, vc);
  const bool eager = bytes + (MPI_Aint)sizeof(MPIDI_CH3_Pkt_eager_send_t) <= threshold;
  return HANDLE_IS_BUILTIN(datatype) && bytes <= IB_SMALL_FIELD && eager ? ib_vc(vc)->stream : NULL;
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

static inline ibnem_eager_header ib_eager_header(const MPIR_Comm* comm, int context_offset, int tag,
                                                 MPI_Aint bytes, MPI_Request request) {
  return (ibnem_eager_header){{ib_first_word(comm, context_offset, tag, bytes),
                               (uint32_t)comm->rank | (uint64_t)(uint32_t)request << 32}};
}

/* A blocking send. Returns false if the message is for ch3 to send. */
static inline __attribute__((always_inline)) bool ib_send_small(const void* buf, MPI_Aint count,
                                                                MPI_Datatype datatype, int rank,
                                                                int tag, const MPIR_Comm* comm,
                                                                int offset) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = ib_small_stream(comm, rank, datatype, bytes);
  if (stream == NULL) return false;
  return ib_send_short(stream, comm, offset, tag, buf, bytes) ||
         ibnem_send_eager(stream, ib_eager_header(comm, offset, tag, bytes, MPI_REQUEST_NULL), buf,
                          bytes) != IBNEM_NOT_SENT;
}

#endif
