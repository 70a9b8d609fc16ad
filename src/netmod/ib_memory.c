/* The memory of MPI_Alloc_mem and MPI_Win_allocate. Registering costs by the page, in time and in
 * the adapter's translation cache. So it spans as few as it can, large pieces ask for huge pages,
 * and middling ones share them. */
#include "ib_impl.h"

#include <sys/mman.h>

#define HUGE_PAGE ((uintptr_t)2 << 20)
#define SLOTS 64
#define SLOT (HUGE_PAGE / SLOTS)
/* Outside this range, sharing would waste too much of a slot or of the page. */
#define LEAST_SHARED ((MPI_Aint)(2 * SLOT))
#define MOST_SHARED ((MPI_Aint)(HUGE_PAGE / 2))

typedef struct {
  char* memory;
  uint64_t taken, last; /* a bit for each slot: in use, and the end of its piece */
  UT_hash_handle hh;
} shared_page;

static shared_page* pages;
/* One empty page is kept, or a loop that allocates and frees would clear a new one each time. */
static shared_page* spare;
static __typeof__(MPIDI_CH3U_Win_fns.allocate) ch3_allocate_window;

/* For MPL_free. A kernel without huge pages refuses, and the memory is as good as any other. */
static void* allocate_alone(MPI_Aint bytes, MPL_memory_class use) {
  const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  uintptr_t unit = bytes >= (MPI_Aint)HUGE_PAGE ? HUGE_PAGE : MPL_CACHELINE_SIZE;
  while (unit < page && unit < (uintptr_t)bytes) unit *= 2;
  void* memory = MPL_aligned_alloc(unit, MPL_ROUND_UP_ALIGN((uintptr_t)bytes, unit), use);
  if (memory != NULL && unit == HUGE_PAGE) madvise(memory, bytes / unit * unit, MADV_HUGEPAGE);
  return memory;
}

static void* take_slots(shared_page* page, int count) {
  const uint64_t run = (UINT64_C(1) << count) - 1;
  for (int slot = 0; ~page->taken != 0 && slot + count <= SLOTS; ++slot) {
    if ((page->taken & run << slot) != 0) continue;
    page->taken |= run << slot;
    page->last |= UINT64_C(1) << (slot + count - 1);
    if (page == spare) spare = NULL;
    return page->memory + slot * SLOT;
  }
  return NULL;
}

static void* allocate(MPI_Aint bytes, MPL_memory_class use) {
  if (bytes < LEAST_SHARED || bytes > MOST_SHARED) return allocate_alone(bytes, use);
  const int count = (int)((bytes + SLOT - 1) / SLOT);
  for (shared_page* page = pages; page != NULL; page = page->hh.next) {
    void* memory = take_slots(page, count);
    if (memory != NULL) return memory;
  }
  shared_page* page = MPL_calloc(1, sizeof *page, use);
  if (page != NULL) page->memory = allocate_alone(HUGE_PAGE, use);
  if (page == NULL || page->memory == NULL) {
    MPL_free(page);
    return allocate_alone(bytes, use);
  }
  HASH_ADD_PTR(pages, memory, page, use);
  return take_slots(page, count);
}

void MPID_nem_ib_free_spare_page(void) {
  if (spare == NULL) return;
  HASH_DEL(pages, spare);
  MPL_free(spare->memory);
  MPL_free(spare);
  spare = NULL;
}

bool MPID_nem_ib_free_shared(void* memory) {
  char* start = (char*)memory - (uintptr_t)memory % HUGE_PAGE;
  shared_page* page = NULL;
  HASH_FIND_PTR(pages, &start, page);
  if (page == NULL) return false;
  const uint64_t onward = ~UINT64_C(0) << ((char*)memory - start) / SLOT;
  const uint64_t ends = page->last & onward;
  const uint64_t piece = onward & (ends ^ (ends - 1));
  page->taken &= ~piece;
  page->last &= ~piece;
  if (page->taken == 0 && page != spare) {
    MPID_nem_ib_free_spare_page();
    spare = page;
  }
  return true;
}

IB_HOOKED(MPID_Alloc_mem);
IB_HOOKED(MPID_Free_mem);
IB_HOOKED(MPID_Win_allocate);

void* MPID_Alloc_mem(MPI_Aint bytes, MPIR_Info* info) {
  const bool ours = MPID_nem_ib_endpoint != NULL && bytes > 0;
  return ours ? allocate(bytes, MPL_MEM_USER) : stock_MPID_Alloc_mem(bytes, info);
}

int MPID_Free_mem(void* memory) {
  return MPID_nem_ib_free_shared(memory) ? MPI_SUCCESS : stock_MPID_Free_mem(memory);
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
