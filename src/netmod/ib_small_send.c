/* Standard sends of small messages. ch3's own comm_ops hooks would cost 50 instructions more, and
 * cannot decline a message. */
#include "ib_small.h"

/* A longer scattered message is packed straight into vbufs, which spares it a copy. */
#define LONGEST_PACKED 2048

IB_HOOKED(MPID_Send);
IB_HOOKED(MPID_Isend);

MPIR_Request* MPID_nem_ib_burst_request;

void MPID_nem_ib_end_burst(void) {
  MPIR_Request* send = MPID_nem_ib_burst_request;
  MPID_nem_ib_burst_request = NULL;
  if (send != NULL) MPID_nem_ib_defer_error(MPID_Request_complete(send));
}

/* The request is born complete. One request of a burst is left for the next poll to complete, so
 * that waiting for the burst sends off its last packet. */
static inline __attribute__((always_inline)) bool isend_small(const void* buf, MPI_Aint count,
                                                              MPI_Datatype datatype, int rank,
                                                              int tag, MPIR_Comm* comm, int offset,
                                                              bool can_be_cancelled,
                                                              MPIR_Request** request) {
  const MPI_Aint bytes = count * MPIR_Datatype_get_basic_size(datatype);
  ibnem_stream* stream = ib_small_stream(comm, rank, datatype, bytes);
  if (stream == NULL) return false;
  MPIR_Request* send = *request = ib_create_complete_send(comm, offset, rank, tag);
  ib_show_send_to_debugger(send, buf, count);
  if (!can_be_cancelled && ib_send_short(stream, comm, offset, tag, buf, bytes)) return true;
  const ibnem_sent sent =
      ibnem_send_eager(stream, ib_eager_header(comm, offset, tag, bytes, send->handle), buf, bytes);
  if (likely(sent == IBNEM_SENT)) return true;
  if (sent == IBNEM_NOT_SENT) {
    MPIR_Request_free(send);
    *request = NULL;
    return false;
  }
  if (MPID_nem_ib_burst_request == NULL) {
    MPID_nem_ib_burst_request = send;
    ib_reopen(send);
  }
  return true;
}

bool MPID_nem_ib_isend_small(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                             int tag, MPIR_Comm* comm, MPIR_Request** request) {
  return isend_small(buf, count, datatype, rank, tag, comm, IB_COLLECTIVE, false, request);
}

/* The bytes of a small message of a derived type: where they lie, or packed into `room`. Returns
 * null if the message is for ch3 to send. */
static inline const void* flatten(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                                  const MPIR_Comm* comm, char room[LONGEST_PACKED],
                                  MPI_Aint* bytes) {
  MPIR_Datatype* type = NULL;
  void* start = NULL;
  if (ib_is_builtin(datatype)) return NULL;
  MPIR_Datatype_get_ptr(datatype, type);
  *bytes = ib_measure(buf, count, type, &start);
  if (start != NULL) return start;
  const bool packs =
      *bytes <= LONGEST_PACKED && ib_small_stream(comm, rank, IB_BYTE, *bytes) != NULL;
  return packs && ib_pack_all(buf, count, datatype, room, *bytes) ? room : NULL;
}

static __attribute__((noinline)) int send_derived(const void* buf, MPI_Aint count,
                                                  MPI_Datatype datatype, int rank, int tag,
                                                  MPIR_Comm* comm, int attribute,
                                                  MPIR_Request** request) {
  char room[LONGEST_PACKED];
  MPI_Aint bytes = 0;
  const void* data =
      ib_is_plain_send(attribute) ? flatten(buf, count, datatype, rank, comm, room, &bytes) : NULL;
  if (data != NULL &&
      ib_send_small(data, bytes, IB_BYTE, rank, tag, comm, ib_context_offset(attribute))) {
    return MPI_SUCCESS;
  }
  return stock_MPID_Send(buf, count, ib_type_for_ch3(datatype), rank, tag, comm, attribute,
                         request);
}

int MPID_Send(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
              MPIR_Comm* comm, int attribute, MPIR_Request** request) {
  *request = NULL;
  if (likely(ib_is_plain_send(attribute) &&
             ib_send_small(buf, count, datatype, rank, tag, comm, ib_context_offset(attribute)))) {
    return MPI_SUCCESS;
  }
  return send_derived(buf, count, datatype, rank, tag, comm, attribute, request);
}

static __attribute__((noinline, flatten)) int isend_derived(const void* buf, MPI_Aint count,
                                                            MPI_Datatype datatype, int rank,
                                                            int tag, MPIR_Comm* comm, int attribute,
                                                            MPIR_Request** request) {
  char room[LONGEST_PACKED];
  MPI_Aint bytes = 0;
  const void* data =
      ib_is_plain_send(attribute) ? flatten(buf, count, datatype, rank, comm, room, &bytes) : NULL;
  if (data != NULL && isend_small(data, bytes, IB_BYTE, rank, tag, comm,
                                  ib_context_offset(attribute), true, request)) {
    return MPI_SUCCESS;
  }
  return stock_MPID_Isend(buf, count, ib_type_for_ch3(datatype), rank, tag, comm, attribute,
                          request);
}

static __attribute__((noinline)) int isend_and_leave(const void* buf, MPI_Aint count,
                                                     MPI_Datatype datatype, int rank, int tag,
                                                     MPIR_Comm* comm, int attribute,
                                                     MPIR_Request** request) {
  const int mpi_errno = isend_derived(buf, count, datatype, rank, tag, comm, attribute, request);
  if (mpi_errno == MPI_SUCCESS && ib_context_offset(attribute) == IB_PT2PT &&
      *request != MPID_nem_ib_burst_request && !MPIR_Request_is_complete(*request)) {
    MPID_nem_ib_advance_send(*request, count, datatype);
  }
  return mpi_errno;
}

#define ISEND(name, otherwise)                                                                  \
  __attribute__((flatten)) int name(const void* buf, MPI_Aint count, MPI_Datatype datatype,     \
                                    int rank, int tag, MPIR_Comm* comm, int attribute,          \
                                    MPIR_Request** request) {                                   \
    if (likely(ib_is_plain_send(attribute) &&                                                   \
               isend_small(buf, count, datatype, rank, tag, comm, ib_context_offset(attribute), \
                           true, request))) {                                                   \
      return MPI_SUCCESS;                                                                       \
    }                                                                                           \
    return otherwise(buf, count, datatype, rank, tag, comm, attribute, request);                \
  }

ISEND(MPID_Isend, isend_and_leave)
ISEND(MPID_nem_ib_isend_and_stay, isend_derived)
