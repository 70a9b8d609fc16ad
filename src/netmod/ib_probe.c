/* A sender that a probe is looking for must not be held back. A probe leaves no request, and ch3's
 * hooks for it turn a blocking one into a spin, so its four probes go through here. */
#include "ib_impl.h"

IB_HOOKED(MPID_Probe);
IB_HOOKED(MPID_Iprobe);
IB_HOOKED(MPID_Mprobe);
IB_HOOKED(MPID_Improbe);

static void note_probe(MPIR_Comm* comm, int source, int blocking_probes) {
  MPIDI_VC_t* vc = NULL;
  if (MPID_nem_ib_endpoint == NULL || source == MPI_PROC_NULL) return; /* another netmod may run */
  if (source == MPI_ANY_SOURCE) {
    MPID_nem_ib_any_source_probes += blocking_probes;
  } else {
    MPIDI_Comm_get_vc(comm, source, &vc);
    if (!ib_serves(vc)) return;
    ib_vc(vc)->probes += blocking_probes;
  }
  if (blocking_probes == 0) MPID_nem_ib_await(vc);
}

int MPID_Probe(int source, int tag, MPIR_Comm* comm, int attribute, MPI_Status* status) {
  note_probe(comm, source, 1);
  const int mpi_errno = stock_MPID_Probe(source, tag, comm, attribute, status);
  note_probe(comm, source, -1);
  return mpi_errno;
}

int MPID_Mprobe(int source, int tag, MPIR_Comm* comm, int attribute, MPIR_Request** message,
                MPI_Status* status) {
  note_probe(comm, source, 1);
  const int mpi_errno = stock_MPID_Mprobe(source, tag, comm, attribute, message, status);
  note_probe(comm, source, -1);
  return mpi_errno;
}

int MPID_Iprobe(int source, int tag, MPIR_Comm* comm, int attribute, int* found,
                MPI_Status* status) {
  const int mpi_errno = stock_MPID_Iprobe(source, tag, comm, attribute, found, status);
  if (mpi_errno == MPI_SUCCESS && !*found) note_probe(comm, source, 0);
  return mpi_errno;
}

int MPID_Improbe(int source, int tag, MPIR_Comm* comm, int attribute, int* found,
                 MPIR_Request** message, MPI_Status* status) {
  const int mpi_errno = stock_MPID_Improbe(source, tag, comm, attribute, found, message, status);
  if (mpi_errno == MPI_SUCCESS && !*found) note_probe(comm, source, 0);
  return mpi_errno;
}
