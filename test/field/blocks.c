/* Vector and indexed datatypes with blocks from 8 B to 64 KiB, against packing by hand.
 *
 * usage: blocks check    both ways deliver the same bytes, and leave the gaps alone
 *        blocks time     prints "KIND BLOCK MESSAGE DATATYPE BY_HAND", in bytes and median
 *                        microseconds */
#include "../mpi/common.h"

#define WORLD MPI_COMM_WORLD

enum { kLargest = 1 << 20 };
enum { kVector, kIndexed, kUneven, kKinds };

typedef struct {
  int kind;
  int block;
  int count;
  int* offsets;
  int* lengths;
  MPI_Datatype type;
} Layout;

static char array[2 * kLargest];
static char packed[kLargest];

/* Every other block. An indexed layout moves each second one, so that no stride describes it, and
 * an uneven one takes half of each second block and adds it to the next. */
static Layout lay_out(int kind, int block, int bytes) {
  const int count = bytes / block;
  Layout layout = {kind, block, count, calloc(count, sizeof(int)), calloc(count, sizeof(int)), 0};
  for (int i = 0; i < count; ++i) {
    layout.offsets[i] = 2 * i * block + (kind == kIndexed ? i % 2 * 4 : 0);
    layout.lengths[i] = kind == kUneven ? block / 2 + i % 2 * block : block;
  }
  if (kind == kVector) {
    MPI_Type_vector(count, block, 2 * block, MPI_BYTE, &layout.type);
  } else if (kind == kIndexed) {
    MPI_Type_create_indexed_block(count, block, layout.offsets, MPI_BYTE, &layout.type);
  } else {
    MPI_Type_indexed(count, layout.lengths, layout.offsets, MPI_BYTE, &layout.type);
  }
  MPI_Type_commit(&layout.type);
  return layout;
}

static void by_datatype(const Layout* layout, int sender) {
  if (rank == sender) MPI_Send(array, 1, layout->type, 1 - rank, 0, WORLD);
  if (rank != sender) MPI_Recv(array, 1, layout->type, sender, 0, WORLD, MPI_STATUS_IGNORE);
}

static void by_hand(const Layout* layout, int sender) {
  const int block = layout->block;
  const int bytes = layout->count * block;
  const int* lengths = layout->kind == kUneven ? layout->lengths : NULL;
  if (rank == sender) {
    for (int i = 0, done = 0; i < layout->count; ++i) {
      const int length = lengths != NULL ? lengths[i] : block;
      memcpy(packed + done, array + layout->offsets[i], length);
      done += length;
    }
    MPI_Send(packed, bytes, MPI_BYTE, 1 - rank, 0, WORLD);
  } else {
    MPI_Recv(packed, bytes, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0, done = 0; i < layout->count; ++i) {
      const int length = lengths != NULL ? lengths[i] : block;
      memcpy(array + layout->offsets[i], packed + done, length);
      done += length;
    }
  }
}

/* With the datatype at both ends, and at either alone. */
static void check_layout(const Layout* layout) {
  const size_t span = 2 * (size_t)layout->count * layout->block;
  char* sent = filled(span, 0);
  char* expected = filled(span, rank);
  for (int i = 0; i < layout->count; ++i) {
    memcpy(expected + layout->offsets[i], sent + layout->offsets[i], layout->lengths[i]);
  }
  for (int packer = -1; packer < 2; ++packer) {
    fill(array, span, rank);
    (rank == packer ? by_hand : by_datatype)(layout, 0);
    CHECK(memcmp(array, expected, span) == 0);
  }
  free(sent);
  free(expected);
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void time_layout(const Layout* layout) {
  enum { kRounds = 41 };
  static const char* const kNames[kKinds] = {"vector", "indexed", "uneven"};
  double microseconds[2][kRounds];
  for (int i = 0; i < 2 * kRounds; ++i) {
    const double began = now();
    for (int sender = 0; sender < 2; ++sender) (i % 2 ? by_hand : by_datatype)(layout, sender);
    microseconds[i % 2][i / 2] = (now() - began) * 1e6 / 2;
  }
  for (int way = 0; way < 2; ++way) qsort(microseconds[way], kRounds, sizeof(double), compare);
  if (rank != 0) return;
  printf("%s %d %d %.1f %.1f\n", kNames[layout->kind], layout->block, layout->block * layout->count,
         microseconds[0][kRounds / 2], microseconds[1][kRounds / 2]);
}

static void for_each_layout(void (*use)(const Layout*)) {
  static const int blocks[] = {8, 64, 1024, 8192, 65536};
  for (int kind = 0; kind < kKinds; ++kind) {
    for (int bytes = kLargest / 128; bytes <= kLargest; bytes *= 128) {
      for (size_t i = 0; i < sizeof blocks / sizeof *blocks && blocks[i] < bytes; ++i) {
        Layout layout = lay_out(kind, blocks[i], bytes);
        use(&layout);
        MPI_Type_free(&layout.type);
        free(layout.offsets);
        free(layout.lengths);
      }
    }
  }
}

static void check_all(void) {
  for_each_layout(check_layout);
}

static void time_all(void) {
  for_each_layout(time_layout);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"check", check_all}, {"time", time_all}, {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
