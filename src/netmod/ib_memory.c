/* The memory of MPI_Alloc_mem and MPI_Win_allocate. Registering costs by the page, in time and in
 * the adapter's translation cache, so it begins on a page, and large pieces ask for huge ones. */
#include "ib_impl.h"

#include <sys/mman.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)

static __typeof__(MPIDI_CH3U_Win_fns.allocate) ch3_allocate_window;

/* For MPL_free. A kernel without huge pages refuses, and the memory is as good as any other. */
static void* allocate(MPI_Aint bytes, MPL_memory_class use) {
  const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  const uintptr_t unit = bytes >= (MPI_Aint)HUGE_PAGE ? HUGE_PAGE
                         : bytes >= (MPI_Aint)page    ? page
                                                      : MPL_CACHELINE_SIZE;
  void* memory = MPL_aligned_alloc(unit, MPL_ROUND_UP_ALIGN((uintptr_t)bytes, unit), use);
  if (memory != NULL && unit == HUGE_PAGE) madvise(memory, bytes / unit * unit, MADV_HUGEPAGE);
  return memory;
}

IB_HOOKED(MPID_Alloc_mem);
IB_HOOKED(MPID_Win_allocate);

void* MPID_Alloc_mem(MPI_Aint bytes, MPIR_Info* info) {
  const bool ours = MPID_nem_ib_endpoint != NULL && bytes > 0;
  return ours ? allocate(bytes, MPL_MEM_USER) : stock_MPID_Alloc_mem(bytes, info);
}

static int allocate_window(MPI_Aint bytes, int unit, MPIR_Info* info, MPIR_Comm* comm, void* base,
                           MPIR_Win** window) {
  void* memory = bytes > 0 && !ib_allocates_shared(*window) ? allocate(bytes, MPL_MEM_RMA) : NULL;
  if (memory == NULL) return ch3_allocate_window(bytes, unit, info, comm, base, window);
  MPL_VG_MEM_INIT(memory, bytes);
  *(void**)base = (*window)->base = memory;
  return MPIDI_CH3U_Win_fns.gather_info(memory, bytes, unit, info, comm, window);
}

int MPID_Win_allocate(MPI_Aint bytes, ib_count unit, MPIR_Info* info, MPIR_Comm* comm, void* base,
                      MPIR_Win** window) {
  if (MPID_nem_ib_endpoint != NULL && MPIDI_CH3U_Win_fns.allocate != allocate_window) {
    ch3_allocate_window = MPIDI_CH3U_Win_fns.allocate;
    MPIDI_CH3U_Win_fns.allocate = allocate_window;
  }
  return stock_MPID_Win_allocate(bytes, unit, info, comm, base, window);
}
