/* The part of ib_mpich.h about datatypes. */
#ifndef IB_MPICH_TYPES_H_INCLUDED
#define IB_MPICH_TYPES_H_INCLUDED

#include "ib_mpich.h"

#if IB_SINCE(5, 0)
#define IB_BYTE MPIR_BYTE_INTERNAL
#else
#define IB_BYTE MPI_BYTE
#endif
#if IB_SINCE(4, 1)
#define IB_AND_FOR_PACKING(flags) , flags
#else
#define IB_AND_FOR_PACKING(flags)
#endif
#define IB_AND_PACK_FLAGS IB_AND_FOR_PACKING(MPIR_TYPEREP_FLAG_NONE)

/* For a valid handle. Those of the other kinds have their top bit set. */
static inline bool ib_is_builtin(MPI_Datatype datatype) {
  _Static_assert(HANDLE_KIND_DIRECT >= 2 && HANDLE_KIND_INDIRECT >= 2 && HANDLE_KIND_SHIFT == 30,
                 "kinds");
  return (int32_t)datatype >= 0;
}

/* MPICH lets an empty message have MPI_DATATYPE_NULL, on which ch3 asserts. */
static inline MPI_Datatype ib_type_for_ch3(MPI_Datatype datatype) {
  return datatype == MPI_DATATYPE_NULL ? IB_BYTE : datatype;
}

/* Its bytes, and where they start if they are contiguous. For a derived type. */
static inline MPI_Aint ib_measure(const void* buf, MPI_Aint count, const MPIR_Datatype* type,
                                  void** start) {
  *start = type->is_contig ? (void*)((uintptr_t)buf + type->true_lb) : NULL;
  return count * type->size;
}

static inline bool ib_pack_all(const void* buf, MPI_Aint count, MPI_Datatype datatype, void* to,
                               MPI_Aint bytes) {
  MPI_Aint packed = 0;
  return MPIR_Typerep_pack(buf, count, datatype, 0, to, bytes, &packed IB_AND_PACK_FLAGS) ==
             MPI_SUCCESS &&
         packed == bytes;
}

/* These two move a range of the bytes that a request's buffer holds. */
static inline int ib_pack(const MPIR_Request* send, MPI_Aint offset, void* to, MPI_Aint most,
                          MPI_Aint* packed) {
  return MPIR_Typerep_pack(send->dev.user_buf, send->dev.user_count, send->dev.datatype, offset, to,
                           most, packed IB_AND_PACK_FLAGS);
}

static inline int ib_unpack(MPIR_Request* receive, MPI_Aint offset, const void* from,
                            MPI_Aint bytes, MPI_Aint* unpacked) {
  return MPIR_Typerep_unpack(from, bytes, receive->dev.user_buf, receive->dev.user_count,
                             receive->dev.datatype, offset, unpacked IB_AND_PACK_FLAGS);
}

/* At most so many, since MPICH does not look whether neighbours adjoin. */
static inline MPI_Aint ib_blocks_of(MPI_Aint count, MPI_Datatype datatype) {
  int contiguous = 0;
  MPIR_Datatype* type = NULL;
  if (ib_is_builtin(datatype)) return 1;
  MPIR_Datatype_is_contig(datatype, &contiguous);
  if (contiguous) return 1;
  MPIR_Datatype_get_ptr(datatype, type);
  return count * type->typerep.num_contig_blocks;
}

#define IB_HAS_DATALOOPS (MPICH_DATATYPE_ENGINE == MPICH_DATATYPE_ENGINE_DATALOOP)

#if IB_HAS_DATALOOPS
#include "dataloop_internal.h"

/* One element of a datatype, as blocks of one predefined type. */
typedef struct {
  MPI_Aint size, extent;
  MPI_Aint unit;           /* the bytes of the predefined type */
  const MPI_Aint* lengths; /* in units; null if all have `length` */
  MPI_Aint count;          /* these two are set only with `lengths` */
  MPI_Datatype datatype;
  MPI_Aint length;
  const MPI_Aint* offsets; /* in bytes; null if they go by `stride` */
  MPI_Aint stride;
} ib_blocks;

/* Returns false for a type that is contiguous, empty or nested. */
static inline bool ib_list_blocks(MPI_Datatype datatype, ib_blocks* list) {
  MPIR_Datatype* type = NULL;
  if (ib_is_builtin(datatype)) return false;
  MPIR_Datatype_get_ptr(datatype, type);
  const MPII_Dataloop* loop = type->typerep.handle;
  if (type->is_contig || type->size == 0 || loop == NULL || loop->el_size != loop->el_extent) {
    return false;
  }
  *list = (ib_blocks){.size = type->size, .extent = type->extent, .unit = loop->el_size};
  switch (loop->kind ^ MPII_DATALOOP_FINAL_MASK) {
    case MPII_DATALOOP_KIND_VECTOR:
      list->length = loop->loop_params.v_t.blocksize;
      list->stride = loop->loop_params.v_t.stride;
      return true;
    case MPII_DATALOOP_KIND_BLOCKINDEXED:
      list->length = loop->loop_params.bi_t.blocksize;
      list->offsets = loop->loop_params.bi_t.offset_array;
      return true;
    case MPII_DATALOOP_KIND_INDEXED:
      list->datatype = datatype;
      list->count = loop->loop_params.i_t.count;
      list->lengths = loop->loop_params.i_t.blocksize_array;
      list->offsets = loop->loop_params.i_t.offset_array;
      return true;
    default:
      return false;
  }
}
#endif

/* An object's attributes are deleted, by the application's callbacks, when its last reference goes.
 * If that fails, MPICH keeps the object: a communicator with one reference, a datatype with none.
 */
static inline void ib_release_kept_object(int handle) {
  if (HANDLE_GET_MPI_KIND(handle) == MPIR_COMM) {
    MPIR_Comm* comm = NULL;
    MPIR_Comm_get_ptr(handle, comm);
    MPIR_Comm_release(comm);
  } else {
    MPIR_Datatype_add_ref_if_not_builtin(handle);
    MPIR_Datatype_release_if_not_builtin(handle);
  }
}

#endif
