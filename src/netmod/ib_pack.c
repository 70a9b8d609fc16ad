/* Packs and unpacks a datatype that is one list of blocks. MPICH's general engine builds a stack
 * for each call and dispatches for each block, and is slower still when it resumes in mid-list, as
 * it does for every packet but the first. */
#include "ib_impl.h"

#include <ibnem/copy.h>

#if IB_HAS_DATALOOPS
#define INLINE static inline __attribute__((always_inline))

enum direction { PACK, UNPACK };

INLINE char* move(enum direction direction, char* packed, uintptr_t place, MPI_Aint bytes) {
  if (direction == PACK) {
    ibnem_copy(packed, (void*)place, bytes);
  } else {
    ibnem_copy((void*)place, packed, bytes);
  }
  return packed + bytes;
}

INLINE char* move_equal_blocks(enum direction direction, char* packed, uintptr_t element,
                               const ib_blocks* list, MPI_Aint first, MPI_Aint end,
                               MPI_Aint bytes) {
  const MPI_Aint* offsets = list->offsets;
  const MPI_Aint stride = list->stride;
  if (offsets != NULL) {
    for (MPI_Aint i = first; i < end; ++i)
      packed = move(direction, packed, element + offsets[i], bytes);
  } else {
    for (MPI_Aint i = first; i < end; ++i)
      packed = move(direction, packed, element + i * stride, bytes);
  }
  return packed;
}

static inline MPI_Aint start_of(const ib_blocks* list, MPI_Aint block) {
  return list->offsets != NULL ? list->offsets[block] : block * list->stride;
}

/* These two move `bytes` of one element, from `skip` bytes into it. */
INLINE void move_equal(enum direction direction, char* packed, uintptr_t element,
                       const ib_blocks* list, MPI_Aint skip, MPI_Aint bytes) {
  const MPI_Aint size = list->length * list->unit;
  MPI_Aint block = skip / size;
  if (skip % size != 0) {
    const MPI_Aint part = MPL_MIN(bytes, size - skip % size);
    packed = move(direction, packed, element + start_of(list, block++) + skip % size, part);
    bytes -= part;
  }
  const MPI_Aint end = block + bytes / size;
  /* A constant size makes the commonest blocks one load and one store. */
  packed = size == 8   ? move_equal_blocks(direction, packed, element, list, block, end, 8)
           : size == 4 ? move_equal_blocks(direction, packed, element, list, block, end, 4)
                       : move_equal_blocks(direction, packed, element, list, block, end, size);
  if (bytes % size != 0) move(direction, packed, element + start_of(list, end), bytes % size);
}

INLINE void move_unequal(enum direction direction, char* packed, uintptr_t element,
                         const ib_blocks* list, MPI_Aint skip, MPI_Aint bytes) {
  /* MPI_Pack and MPI_Unpack, which take no lock, start at 0. */
  MPI_Aint block = skip == 0 ? 0 : MPID_nem_ib_seek(list, &skip);
  for (; bytes > 0; ++block, skip = 0) {
    const MPI_Aint part = MPL_MIN(bytes, list->lengths[block] * list->unit - skip);
    packed = move(direction, packed, element + list->offsets[block] + skip, part);
    bytes -= part;
  }
}

/* Like MPICH, it moves only whole predefined elements. Returns false if it has moved nothing. */
INLINE bool move_range(enum direction direction, char* packed, MPI_Aint most, const void* buffer,
                       MPI_Aint count, MPI_Datatype datatype, MPI_Aint offset, MPI_Aint* moved) {
  ib_blocks list;
  if (!ib_list_blocks(datatype, &list) || offset % list.unit != 0) return false;
  MPI_Aint left = MPL_MIN(most - most % list.unit, count * list.size - offset);
  if (left <= 0) return false;
  *moved = left;
  uintptr_t element = (uintptr_t)buffer + offset / list.size * list.extent;
  for (MPI_Aint skip = offset % list.size; left > 0; skip = 0, element += list.extent) {
    const MPI_Aint bytes = MPL_MIN(left, list.size - skip);
    if (list.lengths == NULL) {
      move_equal(direction, packed, element, &list, skip, bytes);
    } else {
      move_unequal(direction, packed, element, &list, skip, bytes);
    }
    packed += bytes;
    left -= bytes;
  }
  return true;
}

IB_HOOKED(MPIR_Typerep_pack);
IB_HOOKED(MPIR_Typerep_unpack);

int MPIR_Typerep_pack(const void* buffer, MPI_Aint count, MPI_Datatype datatype, MPI_Aint offset,
                      void* to, MPI_Aint most,
                      MPI_Aint* packed IB_AND_FOR_PACKING(uint32_t flags)) {
  if (move_range(PACK, to, most, buffer, count, datatype, offset, packed)) return MPI_SUCCESS;
  return stock_MPIR_Typerep_pack(buffer, count, datatype, offset, to, most,
                                 packed IB_AND_FOR_PACKING(flags));
}

int MPIR_Typerep_unpack(const void* from, MPI_Aint bytes, void* buffer, MPI_Aint count,
                        MPI_Datatype datatype, MPI_Aint offset,
                        MPI_Aint* unpacked IB_AND_FOR_PACKING(uint32_t flags)) {
  if (move_range(UNPACK, (char*)from, bytes, buffer, count, datatype, offset, unpacked)) {
    return MPI_SUCCESS;
  }
  return stock_MPIR_Typerep_unpack(from, bytes, buffer, count, datatype, offset,
                                   unpacked IB_AND_FOR_PACKING(flags));
}
#endif
