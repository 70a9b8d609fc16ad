/* A sender that a probe is looking for must not be held back. A probe leaves no request, and ch3's
 * hooks for it turn a blocking one into a spin, so the linker sends ch3's four probes through here
 * (--wrap, in Makefile.mk). */
#include "ib_impl.h"

__typeof__(MPID_Probe) __real_MPID_Probe, __wrap_MPID_Probe;
__typeof__(MPID_Iprobe) __real_MPID_Iprobe, __wrap_MPID_Iprobe;
__typeof__(MPID_Mprobe) __real_MPID_Mprobe, __wrap_MPID_Mprobe;
__typeof__(MPID_Improbe) __real_MPID_Improbe, __wrap_MPID_Improbe;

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

int __wrap_MPID_Probe(int source, int tag, MPIR_Comm* comm, int offset, MPI_Status* status) {
  note_probe(comm, source, 1);
  const int mpi_errno = __real_MPID_Probe(source, tag, comm, offset, status);
  note_probe(comm, source, -1);
  return mpi_errno;
}

int __wrap_MPID_Mprobe(int source, int tag, MPIR_Comm* comm, int offset, MPIR_Request** message,
                       MPI_Status* status) {
  note_probe(comm, source, 1);
  const int mpi_errno = __real_MPID_Mprobe(source, tag, comm, offset, message, status);
  note_probe(comm, source, -1);
  return mpi_errno;
}

int __wrap_MPID_Iprobe(int source, int tag, MPIR_Comm* comm, int offset, int* found,
                       MPI_Status* status) {
  const int mpi_errno = __real_MPID_Iprobe(source, tag, comm, offset, found, status);
  if (mpi_errno == MPI_SUCCESS && !*found) note_probe(comm, source, 0);
  return mpi_errno;
}

int __wrap_MPID_Improbe(int source, int tag, MPIR_Comm* comm, int offset, int* found,
                        MPIR_Request** message, MPI_Status* status) {
  const int mpi_errno = __real_MPID_Improbe(source, tag, comm, offset, found, message, status);
  if (mpi_errno == MPI_SUCCESS && !*found) note_probe(comm, source, 0);
  return mpi_errno;
}
