/* Buffers in unusual memory, and what programs do to memory that they have sent. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../mpi/counters.h"

#define WORLD MPI_COMM_WORLD

enum { kBytes = 1 << 17, kPage = 4096 };

static char* map(size_t bytes) {
  char* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

/* From rank 0's buffer to rank 1's. */
static void transfer(char* buffer, int bytes, int seed, MPI_Comm comm) {
  fill(buffer, bytes, 2 * seed + rank);
  if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, comm);
  if (rank == 1) MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
  CHECK(matches(buffer, bytes, 2 * seed));
}

/* Rank 0 sends what rank 1 has a copy of. */
static void transfer_unchanged(const char* buffer) {
  char* arrived = filled(kBytes, 1);
  if (rank == 0) MPI_Send(buffer, kBytes, MPI_BYTE, 1, 0, WORLD);
  if (rank == 1) MPI_Recv(arrived, kBytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(rank == 0 || memcmp(arrived, buffer, kBytes) == 0);
  free(arrived);
}

/* On a mapping of which only the middle was sent. */
static void memory_calls(void) {
  size_t bytes = 3 * (size_t)kBytes;
  char* pages = map(bytes);
  for (int round = 0; round < 3; ++round, bytes *= 2) {
    transfer(pages + kBytes, kBytes, round, WORLD);
    CHECK(mprotect(pages, kPage, PROT_READ) == 0);
    CHECK(mprotect(pages, kPage, PROT_READ | PROT_WRITE) == 0);
    pages = mremap(pages, bytes, 2 * bytes, MREMAP_MAYMOVE);
    CHECK(pages != MAP_FAILED && matches(pages + kBytes, kBytes, 2 * round));
    CHECK(madvise(pages, bytes, MADV_DONTNEED) == 0 && pages[kBytes] == 0 &&
          pages[2 * bytes - 1] == 0);
  }
  transfer(pages, kBytes, 9, WORLD);
  MPI_Finalize();
  exit(munmap(pages, bytes) != 0);
}

/* The buffer shares its first and last pages with neighbours, which the child needs. The parent
 * writes while the child lives, which would move it off registered pages that they shared. */
static void children(void) {
  enum { kMargin = 100 };
  mallopt(M_MMAP_THRESHOLD, 2 * kBytes);
  char* block = filled(kBytes + 2 * kMargin, 7);
  char* buffer = block + kMargin;
  char line[8] = "";
  int ends[2];
  int status = -1;
  transfer(buffer, kBytes, 1, WORLD);
  CHECK(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    const int intact = read(ends[0], line, 1) == 1 && matches(block, kMargin, 7);
    _exit(intact && matches(buffer, kBytes, 2) && madvise(map(kPage), kPage, MADV_DONTNEED) == 0
              ? 0
              : 1);
  }
  transfer(buffer, kBytes, 2, WORLD);
  CHECK(write(ends[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);

  status = system("exit 3");
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 3);
  transfer(buffer, kBytes, 3, WORLD);

  FILE* output = popen("echo child", "r");
  transfer(buffer, kBytes, 4, WORLD);
  CHECK(fgets(line, sizeof line, output) != NULL && strcmp(line, "child\n") == 0);
  CHECK(pclose(output) == 0 && matches(block, kMargin, 7));
  free(block);
}

/* sharing: MAP_PRIVATE or MAP_SHARED. */
static void transfer_read_only_file(int sharing) {
  char* content = filled(kBytes, 3);
  FILE* file = tmpfile();
  CHECK(file != NULL && fwrite(content, kBytes, 1, file) == 1 && fflush(file) == 0);
  char* view = mmap(NULL, kBytes, PROT_READ, sharing, fileno(file), 0);
  CHECK(view != MAP_FAILED);
  transfer_unchanged(view);
  fclose(file);
  free(content);
}

static void shared_file(void) {
  transfer_read_only_file(MAP_SHARED);
}

static void read_only(void) {
  static const char constant[kBytes] = {1, 2, 3, [kBytes / 2] = 4, [kBytes - 1] = 5};
  transfer_unchanged(constant);
  transfer_read_only_file(MAP_PRIVATE);

  char* pages = map(kBytes);
  fill(pages, kBytes, 3);
  CHECK(mprotect(pages, kBytes, PROT_READ) == 0);
  transfer_unchanged(pages);
  CHECK(mprotect(pages, kBytes, PROT_READ | PROT_WRITE) == 0);
  transfer(pages, kBytes, 4, WORLD);
}

/* Until they are written, these are all the kernel's one page of zeros. */
static void untouched(void) {
  char* pages = map(kBytes);
  transfer_unchanged(pages);
  transfer(pages, kBytes, 1, WORLD);
}

/* One has its values in the program's file, and the other begins in the last page of that. */
static void static_arrays(void) {
  static char initialised[kBytes] = {1};
  static char zeroed[kBytes];
  for (int round = 0; round < 10; ++round) {
    transfer(initialised, kBytes, round, WORLD);
    transfer(zeroed, kBytes, round, WORLD);
  }
}

static void huge_pages(void) {
  enum { kHugePage = 2 << 20 };
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
  char* page = NULL;
  for (int round = 0; round < 20; ++round) {
    if (round % 10 == 0) {
      page = mmap(page, kHugePage, PROT_READ | PROT_WRITE, flags | (page ? MAP_FIXED : 0), -1, 0);
    }
    CHECK(page != MAP_FAILED);
    transfer(page + kPage, kBytes, round, WORLD);
  }
}

static void* grow_heap(void* unused) {
  enum { kBlocks = 400, kBlockBytes = 1 << 16 };
  char* blocks[kBlocks];
  int before = 0;
  for (int i = 0; i < kBlocks; ++i) {
    blocks[i] = filled(kBlockBytes - (size_t)i % 3 * 9000, 0);
    transfer(blocks[i], kBlockBytes - i % 3 * 9000, i, WORLD);
    if (i == 10) before = count_mappings();
  }
  printf("%d mappings more\n", count_mappings() - before);
  CHECK(count_mappings() - before < kBlocks / 20);
  for (int i = 0; i < kBlocks; ++i) free(blocks[i]);
  return unused;
}

/* malloc extends the main thread's heap in one way, and another thread's in another. */
static void growing_heaps(void) {
  pthread_t thread;
  grow_heap(NULL);
  CHECK(pthread_create(&thread, NULL, grow_heap, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static int can_watch(const char* page) {
  enum { kUserModeOnly = 1 };
  const int events = (int)syscall(SYS_userfaultfd, O_CLOEXEC | kUserModeOnly);
  struct uffdio_api api = {.api = UFFD_API};
  struct uffdio_register what = {{(uintptr_t)page, kPage}, UFFDIO_REGISTER_MODE_MISSING, 0};
  CHECK(ioctl(events, UFFDIO_API, &api) == 0);
  const int accepted = ioctl(events, UFFDIO_REGISTER, &what) == 0;
  close(events);
  return accepted;
}

/* The kernel merges like neighbours, so an inaccessible page keeps the last one apart. */
static void another_watcher(void) {
  char* pages = map(kBytes + 3 * kPage);
  CHECK(mprotect(pages + kBytes + kPage, kPage, PROT_NONE) == 0);
  transfer(pages, kBytes, 1, WORLD);
  CHECK(can_watch(pages + kBytes + 2 * (size_t)kPage));
  printf("beside the buffer: %s\n", can_watch(pages + kBytes) ? "accepted" : "refused");
}

static void* allocate_and_transfer(void* comm) {
  uint64_t state = *(MPI_Comm*)comm;
  for (int round = 0; round < 40; ++round) {
    const int bytes = 20000 + round * 7919 % kBytes;
    char* clutter = filled(next_random(&state) % kBytes, 0);
    char* buffer = filled(bytes, 0);
    transfer(buffer, bytes, round, *(MPI_Comm*)comm);
    free(buffer);
    free(clutter);
  }
  return NULL;
}

/* For an allocator that gives pages back at once, and under its own locks. */
static void churn(void) {
  enum { kThreads = 3 };
  pthread_t threads[kThreads];
  MPI_Comm comms[kThreads];
  for (int i = 0; i < kThreads; ++i) MPI_Comm_dup(WORLD, &comms[i]);
  for (int i = 0; i < kThreads; ++i) {
    CHECK(pthread_create(&threads[i], NULL, allocate_and_transfer, &comms[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
  for (int i = 0; i < kThreads; ++i) MPI_Comm_free(&comms[i]);
}

/* The cache keeps nothing while another thread's release is under way, so the work that it takes
 * to drop a given number of entries depends on the scheduler. */
static void churn_the_cache(void) {
  int provided = 0;
  MPI_T_pvar_session session;
  MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
  MPI_T_pvar_session_create(&session);
  MPI_T_pvar_handle dropped =
      open_counter(session, "nemesis_ib_regcache_invalidations", MPI_T_PVAR_CLASS_COUNTER);
  int enough = 0;
  for (int batch = 0; batch < 100 && !enough; ++batch) {
    churn();
    enough = read_counter(session, dropped) > 50;
    MPI_Allreduce(MPI_IN_PLACE, &enough, 1, MPI_INT, MPI_LAND, WORLD);
  }
  MPI_T_pvar_session_free(&session);
  MPI_T_finalize();
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"memory-calls", memory_calls},
                                {"children", children},
                                {"read-only", read_only},
                                {"shared-file", shared_file},
                                {"untouched", untouched},
                                {"static-arrays", static_arrays},
                                {"huge-pages", huge_pages},
                                {"growing-heaps", growing_heaps},
                                {"another-watcher", another_watcher},
                                {"churn", churn},
                                {"churn-the-cache", churn_the_cache},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_MULTIPLE);
}
