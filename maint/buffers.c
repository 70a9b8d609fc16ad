/* What a 32 KiB message costs by the kind of its memory, and as a heap grows.
 *
 * usage: buffers kinds      prints "KIND FEW MANY": microseconds with 100 and with 10,000 mappings
 *        buffers heap MIB   prints "MIB MICROSECONDS MAPPINGS" for each eighth of the growth */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "../test/mpi/common.h"

enum { kBytes = 32 << 10, kPage = 4096, kHugePage = 2 << 20, kRounds = 200, kBatches = 5 };

static char* map(size_t bytes, int flags, int file) {
  char* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

static char* map_anonymous(size_t bytes, int flags) {
  return map(bytes, flags | MAP_ANONYMOUS, -1);
}

/* Rank 0 has the memory in question. */
static void transfer(char* buffer) {
  static char other[kBytes];
  if (rank == 0) {
    MPI_Send(buffer, kBytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  } else {
    MPI_Recv(other, kBytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

/* The best batch. With no buffer, each message gets a new mapping. */
static double microseconds_from(char* buffer) {
  double best = 1e9;
  for (int batch = 0; batch < kBatches; ++batch) {
    const double began = now();
    for (int round = 0; round < kRounds; ++round) {
      char* fresh = buffer == NULL ? map_anonymous(kBytes, MAP_PRIVATE | MAP_POPULATE) : NULL;
      transfer(buffer != NULL ? buffer : fresh);
      if (fresh != NULL) munmap(fresh, kBytes);
    }
    const double each = (now() - began) / kRounds * 1e6;
    if (each < best) best = each;
  }
  return best;
}

/* They come to lie below the earlier buffers, and so before them in the process's map. A gap above
 * them keeps the fresh buffers behind them too. */
static void add_mappings(int count) {
  char* gap = map_anonymous(kHugePage, MAP_PRIVATE);
  char* pages = map_anonymous((size_t)count * kPage, MAP_PRIVATE);
  CHECK(gap != NULL && pages != NULL);
  for (int i = 0; i < count; i += 2) {
    CHECK(mprotect(pages + (size_t)i * kPage, kPage, PROT_READ) == 0);
  }
  munmap(gap, kHugePage);
}

static void kinds(void) {
  static char zeroed[kBytes];
  static char initialised[kBytes] = {1};
  char stack[kBytes] = {0};
  FILE* file = tmpfile();
  CHECK(file != NULL && ftruncate(fileno(file), kBytes) == 0);
  char* heap = filled(kBytes, 1);
  struct {
    const char* name;
    char* buffer;
    double microseconds[2];
  } all[] = {{"fresh", NULL, {0}},
             {"heap", heap, {0}},
             {"stack", stack, {0}},
             {"static", zeroed, {0}},
             {"initialised", initialised, {0}},
             {"shared", map_anonymous(kBytes, MAP_SHARED), {0}},
             {"file", map(kBytes, MAP_PRIVATE, fileno(file)), {0}},
             {"huge", map_anonymous(kHugePage, MAP_PRIVATE | MAP_HUGETLB), {0}}};
  int count = sizeof all / sizeof *all;
  if (all[count - 1].buffer == NULL) --count; /* the system has no huge pages */
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
  for (int many = 0; many < 2; ++many) {
    add_mappings(many ? 9900 : 100);
    for (int i = 0; i < count; ++i) all[i].microseconds[many] = microseconds_from(all[i].buffer);
  }
  for (int i = 0; rank == 0 && i < count; ++i) {
    printf("%s %.1f %.1f\n", all[i].name, all[i].microseconds[0], all[i].microseconds[1]);
  }
  free(heap);
  fclose(file);
}

static void heap(long mebibytes) {
  enum { kSteps = 8 };
  const long blocks = (mebibytes << 20) / kBytes / kSteps;
  char** kept = calloc(kSteps * blocks, sizeof *kept);
  for (int step = 0; step < kSteps; ++step) {
    double spent = 0;
    for (long i = step * blocks; i < (step + 1) * blocks; ++i) {
      if (rank == 0) kept[i] = filled(kBytes, i);
      const double began = now();
      transfer(kept[i]);
      spent += now() - began;
    }
    if (rank != 0) continue;
    printf("%ld %.1f %d\n", mebibytes * (step + 1) / kSteps, spent / (double)blocks * 1e6,
           count_mappings());
  }
  for (long i = 0; i < kSteps * blocks; ++i) free(kept[i]);
  free((void*)kept);
}

int main(int argc, char** argv) {
  start(MPI_THREAD_SINGLE);
  if (argc == 3) {
    heap(strtol(argv[2], NULL, 10));
  } else {
    kinds();
  }
  return MPI_Finalize();
}
