/* A message that a probe is looking for must not be held back. A probe leaves no request, and ch3's
 * hooks for it turn a blocking one into a spin, so its four probes go through here. */
#include "ib_impl.h"

IB_HOOKED(MPID_Probe);
IB_HOOKED(MPID_Iprobe);
IB_HOOKED(MPID_Mprobe);
IB_HOOKED(MPID_Improbe);

static MPID_nem_ib_wanted_t sought(int source, int tag, MPIR_Comm* comm, int attribute) {
  return (MPID_nem_ib_wanted_t){
      comm, source, tag, comm->recvcontext_id + ib_context_offset(attribute), NULL, 0};
}

static void begin(MPID_nem_ib_wanted_t* probe) {
  probe->next = MPID_nem_ib_probes;
  MPID_nem_ib_probes = probe;
  if (MPID_nem_ib_crowded && probe->rank != MPI_PROC_NULL &&
      !MPIDI_CH3U_Recvq_FU(probe->rank, probe->tag, probe->context, MPI_STATUS_IGNORE)) {
    MPID_nem_ib_want(*probe);
  }
}

static void end(const MPID_nem_ib_wanted_t* probe) {
  MPID_nem_ib_wanted_t** link = &MPID_nem_ib_probes;
  while (*link != probe) link = &(*link)->next;
  *link = probe->next;
}

/* The message has often come while the rank computed, and is the only one. */
static inline bool finds_oldest(int source, int tag, const MPIR_Comm* comm, int attribute,
                                MPI_Status* status) {
  static unsigned tries;
  if (MPID_nem_ib_unexpected == NULL && MPID_nem_ib_endpoint != NULL &&
      !ib_another_thread_polls() && !MPID_nem_ib_engine_has_work() &&
      ++tries % IB_DIRECT_IN_A_ROW != 0) {
    ibnem_poll(MPID_nem_ib_endpoint, IBNEM_BUSY);
  }
  const MPIR_Request* oldest = MPID_nem_ib_unexpected;
  const int context = comm->recvcontext_id + ib_context_offset(attribute);
  if (oldest == NULL || comm->revoked || MPID_nem_ib_endpoint == NULL ||
      !ib_takes(ib_sought(source, tag, context), oldest->dev.match.parts)) {
    return false;
  }
  MPIR_Request_extract_status(oldest, status);
  return true;
}

int MPID_Probe(int source, int tag, MPIR_Comm* comm, int attribute, MPI_Status* status) {
  if (finds_oldest(source, tag, comm, attribute, status)) return MPI_SUCCESS;
  MPID_nem_ib_wanted_t probe = sought(source, tag, comm, attribute);
  begin(&probe);
  const int mpi_errno = stock_MPID_Probe(source, tag, comm, attribute, status);
  end(&probe);
  return mpi_errno;
}

int MPID_Mprobe(int source, int tag, MPIR_Comm* comm, int attribute, MPIR_Request** message,
                MPI_Status* status) {
  MPID_nem_ib_wanted_t probe = sought(source, tag, comm, attribute);
  begin(&probe);
  const int mpi_errno = stock_MPID_Mprobe(source, tag, comm, attribute, message, status);
  end(&probe);
  return mpi_errno;
}

int MPID_Iprobe(int source, int tag, MPIR_Comm* comm, int attribute, int* found,
                MPI_Status* status) {
  const int mpi_errno = stock_MPID_Iprobe(source, tag, comm, attribute, found, status);
  if (MPID_nem_ib_crowded && mpi_errno == MPI_SUCCESS && !*found)
    MPID_nem_ib_want(sought(source, tag, comm, attribute));
  return mpi_errno;
}

int MPID_Improbe(int source, int tag, MPIR_Comm* comm, int attribute, int* found,
                 MPIR_Request** message, MPI_Status* status) {
  const int mpi_errno = stock_MPID_Improbe(source, tag, comm, attribute, found, message, status);
  if (MPID_nem_ib_crowded && mpi_errno == MPI_SUCCESS && !*found)
    MPID_nem_ib_want(sought(source, tag, comm, attribute));
  return mpi_errno;
}
