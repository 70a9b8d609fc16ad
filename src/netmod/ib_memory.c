/* The memory of MPI_Alloc_mem and MPI_Win_allocate. Registering costs by the page, in time and in
 * the adapter's translation cache, so large pieces ask for huge pages. */
#include "ib_impl.h"

#include <sys/mman.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)

/* A kernel without huge pages refuses, and the memory is as good as any other. */
static void ask_for_huge_pages(void* memory, MPI_Aint bytes) {
  const uintptr_t start = MPL_ROUND_UP_ALIGN((uintptr_t)memory, HUGE_PAGE);
  const uintptr_t end = ((uintptr_t)memory + bytes) / HUGE_PAGE * HUGE_PAGE;
  if (memory != NULL && start < end) madvise((void*)start, end - start, MADV_HUGEPAGE);
}

IB_HOOKED(MPID_Alloc_mem);
IB_HOOKED(MPID_Win_allocate);

void* MPID_Alloc_mem(MPI_Aint bytes, MPIR_Info* info) {
  const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  if (MPID_nem_ib_endpoint == NULL || bytes < (MPI_Aint)page) {
    return stock_MPID_Alloc_mem(bytes, info);
  }
  const uintptr_t unit = bytes >= (MPI_Aint)HUGE_PAGE ? HUGE_PAGE : page;
  void* memory = MPL_aligned_alloc(unit, MPL_ROUND_UP_ALIGN((uintptr_t)bytes, unit), MPL_MEM_USER);
  ask_for_huge_pages(memory, bytes);
  return memory;
}

int MPID_Win_allocate(MPI_Aint bytes, ib_count unit, MPIR_Info* info, MPIR_Comm* comm, void* base,
                      MPIR_Win** window) {
  const int mpi_errno = stock_MPID_Win_allocate(bytes, unit, info, comm, base, window);
  if (mpi_errno == MPI_SUCCESS && MPID_nem_ib_endpoint != NULL) {
    ask_for_huge_pages((*window)->base, bytes);
  }
  return mpi_errno;
}
