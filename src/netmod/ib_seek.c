/* Finds a byte in a list of unequal blocks. Every packet but the first resumes in mid-list, and to
 * walk there from the start would make a message's cost grow with the square of its length. So a
 * long list gets marks at its first such packet, and keeps them while its datatype lives. */
#include "ib_impl.h"

#include <search.h>

#if IB_HAS_DATALOOPS
#define BLOCKS_PER_MARK 64
#define FEWEST_MARKS 4

typedef struct {
  MPI_Datatype datatype; /* first, since it is the key */
  MPI_Aint count;
  MPI_Aint bytes_before[];
} marks_t;

static void* marked_types;

static int compare(const void* a, const void* b) {
  const MPI_Datatype left = *(const MPI_Datatype*)a;
  const MPI_Datatype right = *(const MPI_Datatype*)b;
  return (left > right) - (left < right);
}

static marks_t* find_marks(MPI_Datatype datatype) {
  marks_t* const* node = tfind(&datatype, &marked_types, compare);
  return node != NULL ? *node : NULL;
}

/* Null if memory is short. */
static marks_t* make_marks(const ib_blocks* list) {
  const MPI_Aint count = (list->count + BLOCKS_PER_MARK - 1) / BLOCKS_PER_MARK;
  marks_t* marks = MPL_malloc(sizeof *marks + count * sizeof(MPI_Aint), MPL_MEM_DATATYPE);
  if (marks == NULL) return NULL;
  marks->datatype = list->datatype;
  marks->count = count;
  for (MPI_Aint block = 0, bytes = 0; block < list->count; ++block) {
    if (block % BLOCKS_PER_MARK == 0) marks->bytes_before[block / BLOCKS_PER_MARK] = bytes;
    bytes += list->lengths[block] * list->unit;
  }
  if (tsearch(marks, &marked_types, compare) != NULL) return marks;
  MPL_free(marks);
  return NULL;
}

static MPI_Aint last_mark_up_to(const marks_t* marks, MPI_Aint byte) {
  MPI_Aint low = 0;
  for (MPI_Aint high = marks->count; high - low > 1;) {
    const MPI_Aint middle = low + (high - low) / 2;
    *(marks->bytes_before[middle] <= byte ? &low : &high) = middle;
  }
  return low;
}

MPI_Aint MPID_nem_ib_seek(const ib_blocks* list, MPI_Aint* skip) {
  MPI_Aint block = 0;
  if (list->count >= (MPI_Aint)FEWEST_MARKS * BLOCKS_PER_MARK) {
    const marks_t* marks = find_marks(list->datatype);
    if (marks == NULL) marks = make_marks(list);
    if (marks != NULL) {
      const MPI_Aint mark = last_mark_up_to(marks, *skip);
      block = mark * BLOCKS_PER_MARK;
      *skip -= marks->bytes_before[mark];
    }
  }
  while (*skip >= list->lengths[block] * list->unit) *skip -= list->lengths[block++] * list->unit;
  return block;
}

IB_HOOKED(MPIR_Typerep_free);

void MPIR_Typerep_free(MPIR_Datatype* type) {
  marks_t* marks = find_marks(type->handle);
  if (marks != NULL) {
    tdelete(marks, &marked_types, compare);
    MPL_free(marks);
  }
  stock_MPIR_Typerep_free(type);
}
#endif
