/* A buffer is used for two messages, its pages are replaced, and its address is used again. For
 * each way of replacing them and each end of the message, rank 1 prints "WAY END: right", or
 * "stale" if only the message after the replacement was wrong. An adapter must pin real pages to go
 * stale. */
#define _GNU_SOURCE
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../mpi/common.h"

enum {
  kBytes = 1 << 18,
  kBlock = 16 * kBytes,
  kPage = 4096,
  kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS
};

static int file;
static char* block;

static char* map(void* at, int flags, int descriptor) {
  char* pages =
      mmap(at, kBytes, PROT_READ | PROT_WRITE, flags | (at != NULL ? MAP_FIXED : 0), descriptor, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

static char* anonymous(void) {
  return map(NULL, kAnonymous, -1);
}

/* By system call, where no hook in libc would see it. */
static char* unmap(char* pages) {
  CHECK(syscall(SYS_munmap, pages, kBytes) == 0);
  return map(pages, kAnonymous, -1);
}

static char* map_over(char* pages) {
  return map(pages, kAnonymous, -1);
}

static char* discard(char* pages) {
  CHECK(syscall(SYS_madvise, pages, kBytes, MADV_DONTNEED) == 0);
  return pages;
}

static char* discard_last_page(char* pages) {
  CHECK(madvise(pages + kBytes - kPage, kPage, MADV_DONTNEED) == 0);
  return pages;
}

static char* move_away(char* pages) {
  CHECK(mremap(pages, kBytes, kBytes, MREMAP_MAYMOVE | MREMAP_FIXED, anonymous()) != MAP_FAILED);
  return map(pages, kAnonymous, -1);
}

static char* move_onto(char* pages) {
  CHECK(mremap(anonymous(), kBytes, kBytes, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == pages);
  return pages;
}

static char* shrink_and_grow(char* pages) {
  CHECK(mremap(pages, kBytes, kPage, 0) == pages && mremap(pages, kPage, kBytes, 0) == pages);
  return pages;
}

/* The buffer is the middle of a block, since malloc may place the next a little to one side. */
static char* allocate(int mmap_threshold) {
  mallopt(M_MMAP_THRESHOLD, mmap_threshold);
  block = malloc(kBlock);
  CHECK(block != NULL);
  return block + kBlock / 2;
}

static char* allocate_by_mmap(void) {
  return allocate(kBytes);
}

static char* allocate_on_heap(void) {
  return allocate(2 * kBlock);
}

static char* free_and_allocate(char* buffer) {
  const uintptr_t address = (uintptr_t)buffer;
  free(block);
  malloc_trim(0);
  block = malloc(kBlock);
  const uintptr_t offset = address - (uintptr_t)block;
  CHECK(offset <= kBlock - kBytes);
  return block + offset;
}

/* malloc is given room first, so that it leaves the break alone meanwhile. */
static char* raise_break(void) {
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  allocate_on_heap();
  free(block);
  sbrk(-(intptr_t)sbrk(0) & (kPage - 1));
  return sbrk(kBytes);
}

static char* lower_and_raise_break(char* pages) {
  CHECK(sbrk(-kBytes) == pages + kBytes && sbrk(kBytes) == pages);
  return pages;
}

static char* mapped_file(void) {
  file = memfd_create("released", 0);
  CHECK(file >= 0 && ftruncate(file, kBytes) == 0);
  return map(NULL, MAP_SHARED, file);
}

static char* truncate_file(char* pages) {
  CHECK(ftruncate(file, 0) == 0 && ftruncate(file, kBytes) == 0);
  return pages;
}

static char* attach_at(void* at) {
  const int segment = shmget(IPC_PRIVATE, kBytes, IPC_CREAT | 0600);
  char* pages = shmat(segment, at, 0);
  CHECK((intptr_t)pages != -1 && shmctl(segment, IPC_RMID, NULL) == 0);
  return pages;
}

static char* segment(void) {
  return attach_at(NULL);
}

static char* detach(char* pages) {
  CHECK(shmdt(pages) == 0);
  return attach_at(pages);
}

/* The kernel reports no release of the last two, so the cache must never keep them. */
static const struct {
  const char* name;
  char* (*obtain)(void);
  char* (*replace)(char*);
} ways[] = {
    {"munmap", anonymous, unmap},
    {"mmap-over", anonymous, map_over},
    {"madvise", anonymous, discard},
    {"madvise-one-page", anonymous, discard_last_page},
    {"mremap-away", anonymous, move_away},
    {"mremap-onto", anonymous, move_onto},
    {"mremap-shrink", anonymous, shrink_and_grow},
    {"free", allocate_by_mmap, free_and_allocate},
    {"heap-trim", allocate_on_heap, free_and_allocate},
    {"brk", raise_break, lower_and_raise_break},
    {"uncached-file", mapped_file, truncate_file},
    {"uncached-segment", segment, detach},
};

static int arrives_right(char* buffer) {
  static int seed;
  seed += 2;
  fill(buffer, kBytes, seed + rank);
  if (rank == 0) MPI_Send(buffer, kBytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
  if (rank == 1) MPI_Recv(buffer, kBytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return matches(buffer, kBytes, seed);
}

/* No buffer is given back, lest its stale entry spoil a later trial. */
int main(void) {
  start(MPI_THREAD_SINGLE);
  for (size_t way = 0; way < sizeof ways / sizeof *ways; ++way) {
    for (int replacer = 0; replacer < 2; ++replacer) {
      char* buffer = ways[way].obtain();
      for (int use = 0; use < 2; ++use) CHECK(arrives_right(buffer));
      if (rank == replacer) buffer = ways[way].replace(buffer);
      const char* verdict = arrives_right(buffer) ? "right" : "stale";
      if (rank == 1) {
        printf("%s %s: %s\n", ways[way].name, replacer ? "receiver" : "sender", verdict);
      }
    }
  }
  return MPI_Finalize();
}
