/* Random datatypes that are one list of blocks, held against a copy made byte by byte. Both ranks
 * draw the same types. Long messages are cut into packets anywhere in a block or an element. */
#include "common.h"

enum { kTypes = 300, kMostBlocks = 3000 };
enum { kVector, kEqual, kUnequal, kKinds };

typedef struct {
  int unit, blocks, count;
  int lengths[kMostBlocks];
  MPI_Aint offsets[kMostBlocks];
  MPI_Aint extent;
  size_t span, bytes; /* of all `count` elements */
  MPI_Datatype type;
} Layout;

static uint64_t state = 1;

static int below(int limit) {
  return (int)((next_random(&state) >> 16) % limit);
}

/* Half of the layouts run backwards. Unequal blocks may be empty. */
static void place_blocks(Layout* layout, int kind) {
  const int longest = 1 + below(below(2) == 0 ? 3 : 40);
  const int slot = (longest + 2) * layout->unit;
  const int backwards = below(2);
  layout->bytes = 0;
  for (int i = 0; i < layout->blocks; ++i) {
    layout->lengths[i] = kind == kUnequal ? below(longest + 1) : longest;
    layout->offsets[i] = (MPI_Aint)(backwards ? layout->blocks - 1 - i : i) * slot +
                         (kind == kVector ? 0 : below(2) * layout->unit);
    layout->bytes += (size_t)layout->count * layout->lengths[i] * layout->unit;
  }
  layout->extent = (MPI_Aint)(layout->blocks + below(2)) * slot;
  layout->span = layout->count * layout->extent;
}

/* A vector starts at its first block, and so is moved there by whoever uses it. */
static MPI_Aint draw(Layout* layout) {
  const MPI_Datatype bases[] = {MPI_BYTE, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX};
  const MPI_Datatype base = bases[below(sizeof bases / sizeof *bases)];
  const int kind = below(kKinds);
  MPI_Datatype list = MPI_DATATYPE_NULL;
  MPI_Type_size(base, &layout->unit);
  layout->blocks = 2 + below(below(3) == 0 ? kMostBlocks - 2 : 20);
  layout->count = 1 + below(5);
  place_blocks(layout, kind);
  const MPI_Aint* offsets = layout->offsets;
  if (kind == kVector) {
    MPI_Type_create_hvector(layout->blocks, layout->lengths[0], offsets[1] - offsets[0], base,
                            &list);
  } else if (kind == kEqual) {
    MPI_Type_create_hindexed_block(layout->blocks, layout->lengths[0], offsets, base, &list);
  } else {
    MPI_Type_create_hindexed(layout->blocks, layout->lengths, offsets, base, &list);
  }
  MPI_Type_create_resized(list, 0, layout->extent, &layout->type);
  MPI_Type_free(&list);
  MPI_Type_commit(&layout->type);
  return kind == kVector ? offsets[0] : 0;
}

/* Gathers `from` into `packed`, and copies the first `bytes` of the same places to `to`. */
static void copy_by_hand(const Layout* layout, const char* from, char* packed, char* to,
                         size_t bytes) {
  size_t done = 0;
  for (int element = 0; element < layout->count; ++element) {
    for (int block = 0; block < layout->blocks; ++block) {
      const MPI_Aint start = element * layout->extent + layout->offsets[block];
      for (int i = 0; i < layout->lengths[block] * layout->unit; ++i, ++done) {
        packed[done] = from[start + i];
        if (done < bytes) to[start + i] = from[start + i];
      }
    }
  }
}

static void check_one(void) {
  static Layout layout;
  const MPI_Aint origin = draw(&layout);
  const int bytes = (int)layout.bytes;
  const int fewer = below(bytes / layout.unit + 1) * layout.unit;
  char* source = filled(layout.span, 1);
  char* expected = filled(layout.span, 2);
  char* target = filled(layout.span, 2);
  char* by_hand = filled(bytes, 3);
  char* packed = filled(bytes, 4);
  int position = 0;

  copy_by_hand(&layout, source, by_hand, expected, fewer);
  MPI_Pack(source + origin, layout.count, layout.type, packed, bytes, &position, MPI_COMM_WORLD);
  CHECK(position == bytes && memcmp(packed, by_hand, bytes) == 0);

  MPI_Sendrecv(by_hand, fewer, MPI_PACKED, 1 - rank, 0, target + origin, layout.count, layout.type,
               1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  CHECK(memcmp(target, expected, layout.span) == 0);

  copy_by_hand(&layout, source, by_hand, expected, bytes);
  MPI_Sendrecv(source + origin, layout.count, layout.type, 1 - rank, 0, target + origin,
               layout.count, layout.type, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  CHECK(memcmp(target, expected, layout.span) == 0);

  MPI_Type_free(&layout.type);
  free(source);
  free(expected);
  free(target);
  free(by_hand);
  free(packed);
}

int main(void) {
  start(MPI_THREAD_SINGLE);
  for (int i = 0; i < kTypes; ++i) check_one();
  return MPI_Finalize();
}
