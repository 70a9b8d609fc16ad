/* Puts, gets, accumulates and atomics: on every kind of window and epoch, and under faults. */
#include <stddef.h>
#include <sys/mman.h>

#include "../saboteur.h"
#include "flags.h"

enum { kWindowBytes = 3 << 20, kGuardBytes = 4096 };
typedef enum { kCreated, kAllocated, kDynamic, kFlavours } Flavour;
typedef enum { kFence, kPostStart, kLock, kLockAll, kNoCheck, kEpochs } Epoch;

typedef struct {
  MPI_Win handle;
  Flavour flavour;
  char* memory; /* from MPI_Alloc_mem, with a guard at each end; or null */
  char* base;
  MPI_Aint* starts; /* by rank: the displacement of its first byte */
} Window;

static Window open_window(Flavour flavour, MPI_Aint bytes) {
  Window window = {.flavour = flavour, .starts = calloc(ranks, sizeof(MPI_Aint))};
  if (flavour == kAllocated) {
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.base, &window.handle);
  } else {
    MPI_Alloc_mem(bytes + 2L * kGuardBytes, MPI_INFO_NULL, &window.memory);
    fill(window.memory, kGuardBytes, 1);
    window.base = window.memory + kGuardBytes;
    fill(window.base + bytes, kGuardBytes, 2);
  }
  if (flavour == kCreated) {
    MPI_Win_create(window.base, bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
  }
  memset(window.base, 0, bytes);
  if (flavour == kDynamic) {
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    MPI_Win_attach(window.handle, window.base, bytes);
    MPI_Get_address(window.base, &window.starts[rank]);
  }
  MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, window.starts, 1, MPI_AINT, MPI_COMM_WORLD);
  return window;
}

static void close_window(Window* window, MPI_Aint bytes) {
  MPI_Barrier(MPI_COMM_WORLD);
  if (window->flavour == kDynamic) MPI_Win_detach(window->handle, window->base);
  MPI_Win_free(&window->handle);
  if (window->memory != NULL) {
    CHECK(matches(window->memory, kGuardBytes, 1) && matches(window->base + bytes, kGuardBytes, 2));
    MPI_Free_mem(window->memory);
  }
  free(window->starts);
}

static int right(void) {
  return (rank + 1) % ranks;
}

static int left(void) {
  return (rank + ranks - 1) % ranks;
}

static MPI_Group group_of(int member) {
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, 1, &member, &group);
  MPI_Group_free(&world);
  return group;
}

/* Each rank accesses its right neighbour. */
static void begin_epoch(Epoch epoch, MPI_Win window) {
  if (epoch == kFence) {
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
  } else if (epoch == kPostStart) {
    MPI_Group origin = group_of(left());
    MPI_Group target = group_of(right());
    MPI_Win_post(origin, 0, window);
    MPI_Win_start(target, 0, window);
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
  } else {
    MPI_Barrier(MPI_COMM_WORLD);
    if (epoch == kLock) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right(), 0, window);
    if (epoch != kLock) MPI_Win_lock_all(epoch == kNoCheck ? MPI_MODE_NOCHECK : 0, window);
  }
}

static void end_epoch(Epoch epoch, MPI_Win window) {
  if (epoch == kFence) {
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  } else if (epoch == kPostStart) {
    MPI_Win_complete(window);
    MPI_Win_wait(window);
  } else {
    epoch == kLock ? MPI_Win_unlock(right(), window) : MPI_Win_unlock_all(window);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

/* So many bytes, in blocks with gaps between them, or with no gap if the block is 0. */
typedef struct {
  int bytes, local_block, remote_block;
} Shape;

static MPI_Datatype type_of(int bytes, int block) {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  block != 0 ? MPI_Type_vector(bytes / block, block, block + 24, MPI_BYTE, &type)
             : MPI_Type_contiguous(bytes, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  return type;
}

static int holds(const char* buffer, int bytes, int block, uint64_t seed) {
  char* packed = filled(bytes, ~seed);
  int gaps_are_empty = 1;
  for (int at = 0; at < bytes; at += block != 0 ? block : bytes) {
    memcpy(packed + at, buffer, block != 0 ? block : bytes);
    buffer += block != 0 ? block : bytes;
    for (int gap = 0; gap < 24; ++gap) gaps_are_empty &= *buffer++ == 0;
  }
  const int same = matches(packed, bytes, seed);
  free(packed);
  return same && gaps_are_empty;
}

static void put_and_get_back(const Window* window, Epoch epoch, Shape shape, int by_request) {
  static int round;
  const MPI_Aint offset = 1 + ++round % 50;
  const MPI_Aint displacement = window->starts[right()] + offset;
  char* packed = filled(shape.bytes, round * 100 + rank);
  char* buffer = calloc(kWindowBytes, 1);
  MPI_Datatype local = type_of(shape.bytes, shape.local_block);
  MPI_Datatype remote = type_of(shape.bytes, shape.remote_block);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Unpack(packed, shape.bytes, &(int){0}, buffer, 1, local, MPI_COMM_SELF);
  memset(window->base, 0, 2L * shape.bytes + 100);

  begin_epoch(epoch, window->handle);
  if (by_request) {
    MPI_Rput(buffer, 1, local, right(), displacement, 1, remote, window->handle, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    memset(buffer, 0, 2L * shape.bytes);
  } else {
    MPI_Put(buffer, 1, local, right(), displacement, 1, remote, window->handle);
  }
  end_epoch(epoch, window->handle);
  CHECK(holds(window->base + offset, shape.bytes, shape.remote_block, round * 100 + left()));

  memset(buffer, 0, 2L * shape.bytes);
  begin_epoch(epoch, window->handle);
  by_request
      ? MPI_Rget(buffer, 1, local, right(), displacement, 1, remote, window->handle, &request)
      : MPI_Get(buffer, 1, local, right(), displacement, 1, remote, window->handle);
  MPI_Type_free(&local);
  MPI_Type_free(&remote);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(!by_request || holds(buffer, shape.bytes, shape.local_block, round * 100 + rank));
  end_epoch(epoch, window->handle);
  CHECK(holds(buffer, shape.bytes, shape.local_block, round * 100 + rank));
  free(buffer);
  free(packed);
}

static void every_kind(const Shape* shapes, int count) {
  for (Flavour flavour = 0; flavour < kFlavours; ++flavour) {
    Window window = open_window(flavour, kWindowBytes);
    for (Epoch epoch = 0; epoch < kEpochs; ++epoch) {
      for (int i = 0; i < count; ++i) {
        put_and_get_back(&window, epoch, shapes[i], 0);
        if (epoch >= kLock) put_and_get_back(&window, epoch, shapes[i], 1);
      }
    }
    close_window(&window, kWindowBytes);
  }
}

static void large_blocks(void) {
  const Shape shapes[] = {{8, 0, 0},           {1000, 0, 0},      {30000, 0, 0},
                          {1 << 20, 0, 0},     {240000, 4000, 0}, {240000, 0, 6000},
                          {240000, 4000, 6000}};
  every_kind(shapes, sizeof shapes / sizeof *shapes);
}

static void small_blocks(void) {
  const Shape shapes[] = {{4800, 48, 0}, {48000, 0, 48}};
  every_kind(shapes, sizeof shapes / sizeof *shapes);
}

/* More than are kept open at once, before the lock is granted and after. */
static void many(void) {
  enum { kCount = 40000 };
  Window window = open_window(kAllocated, kCount * sizeof(int));
  int* values = malloc(kCount * sizeof *values);
  begin_epoch(kLock, window.handle);
  for (int i = 0; i < kCount; ++i) {
    values[i] = i + rank;
    MPI_Put(&values[i], 1, MPI_INT, right(), i * (MPI_Aint)sizeof(int), 1, MPI_INT, window.handle);
  }
  end_epoch(kLock, window.handle);
  for (int i = 0; i < kCount; ++i) CHECK(((int*)window.base)[i] == i + left());
  free(values);
  close_window(&window, kCount * sizeof(int));
}

/* A rank may put into a window that its target has not finished making. */
static void at_once(void) {
  for (int round = 0; round < 300; ++round) {
    MPI_Win window = MPI_WIN_NULL;
    int value = -1;
    MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Put(&round, 1, MPI_INT, right(), 0, 1, MPI_INT, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(value == round);
  }
}

/* New pages come to the same address. With `unheard`, rank 0 makes no MPI call between the
 * revocation and its next put, so that it uses the dead keys. */
static void reattach(int unheard) {
  enum { kBytes = 1 << 16, kRounds = 5 };
  char* pages = mmap(NULL, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  MPI_Aint address = (MPI_Aint)pages;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Bcast(&address, 1, MPI_AINT, 1, MPI_COMM_WORLD);
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
  for (int round = 0; round < kRounds; ++round) {
    char* data = filled(kBytes, round);
    if (rank == 1) {
      CHECK(mmap(pages, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                 0) == pages);
      MPI_Win_attach(window, pages, kBytes);
      raise_flag("attached", round);
    }
    if (!unheard) MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
      await_flag("attached", round);
      MPI_Put(data, kBytes, MPI_BYTE, 1, address, kBytes, MPI_BYTE, window);
      /* The flush's very first poll then learns that the put was refused. */
      if (unheard && round % 2 == 0) pause_for(0.2);
      MPI_Win_flush(1, window);
      MPI_Send(NULL, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
      MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      CHECK(matches(pages, kBytes, round));
      MPI_Win_detach(window, pages);
    }
    free(data);
  }
  MPI_Win_unlock_all(window);
  MPI_Win_free(&window);
}

static void reattach_heard(void) {
  reattach(0);
}

static void reattach_unheard(void) {
  reattach(1);
}

/* Pieces of any size come and go, and none may touch another. */
static void allocations(void) {
  enum { kPieces = 40 };
  struct {
    char* memory;
    MPI_Aint bytes;
    MPI_Win window; /* every other piece is a window's */
  } pieces[kPieces] = {{NULL, 0, MPI_WIN_NULL}};
  unsigned seed = 1;
  for (int round = 0; round < 20 * kPieces; ++round) {
    const int i = round < 19 * kPieces ? rand_r(&seed) % kPieces : round % kPieces;
    if (pieces[i].memory != NULL) {
      CHECK(matches(pieces[i].memory, pieces[i].bytes, i));
      i % 2 == 0 ? MPI_Free_mem(pieces[i].memory) : MPI_Win_free(&pieces[i].window);
    }
    if (round >= 19 * kPieces) continue;
    const MPI_Aint bytes = pieces[i].bytes = 1 + rand_r(&seed) % (16384 << round % 9);
    i % 2 == 0
        ? MPI_Alloc_mem(bytes, MPI_INFO_NULL, &pieces[i].memory)
        : MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, i % 4 == 1 ? MPI_COMM_WORLD : MPI_COMM_SELF,
                           &pieces[i].memory, &pieces[i].window);
    CHECK(bytes < 65536 || (uintptr_t)pieces[i].memory % 4096 == 0);
    CHECK(i % 2 != 0 || bytes > 4096 || (uintptr_t)pieces[i].memory % 4096 + bytes <= 4096);
    fill(pieces[i].memory, bytes, i);
  }
}

typedef struct {
  int64_t counter, sum;
  int64_t value[40000]; /* large enough to be striped. Every word is the same */
} Shared;

/* Returns the value that it found. It is read and written both whole and in part. */
static int64_t increment_under_lock(const Window* window, int whole) {
  static int64_t copy[sizeof((Shared*)NULL)->value / sizeof(int64_t)];
  const MPI_Aint at = window->starts[0] + (MPI_Aint)offsetof(Shared, value);
  const int words = whole ? sizeof copy / sizeof *copy : 1;
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window->handle);
  MPI_Get(copy, words, MPI_INT64_T, 0, at, words, MPI_INT64_T, window->handle);
  MPI_Win_flush(0, window->handle);
  const int64_t found = copy[0];
  for (int i = 2; i < words; ++i) CHECK(copy[i] == copy[1] && copy[i] <= found);
  for (int i = 0; i < words; ++i) copy[i] = found + 1;
  MPI_Put(copy, words, MPI_INT64_T, 0, at, words, MPI_INT64_T, window->handle);
  MPI_Win_unlock(0, window->handle);
  return found;
}

/* All ranks work on rank 0's window, for ROUNDS rounds. Every BREAK_EVERY rounds each breaks one of
 * its queue pairs. */
static void exact(void) {
  const int64_t rounds = number_from("ROUNDS", 100);
  const int64_t break_every = number_from("BREAK_EVERY", 0);
  const int64_t total = rounds * ranks;
  for (Flavour flavour = 0; flavour < kFlavours; ++flavour) {
    Window window = open_window(flavour, sizeof(Shared));
    const MPI_Aint start = window.starts[0];
    int64_t seen[2] = {0, 0}; /* the sums of the tickets, and of the values found */
    for (int64_t round = 0, last = -1; round < rounds; ++round) {
      const int64_t one = 1;
      const int64_t term = round * ranks + rank;
      int64_t ticket = 0;
      MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.handle);
      MPI_Accumulate(&term, 1, MPI_INT64_T, 0, start + 8, 1, MPI_INT64_T, MPI_SUM, window.handle);
      MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, start, MPI_SUM, window.handle);
      MPI_Win_unlock(0, window.handle);
      CHECK(ticket > last);
      seen[0] += last = ticket;
      if (break_every != 0 && round % break_every == rank) break_a_pair(round);
      seen[1] += increment_under_lock(&window, round % 4 == 0);
    }
    MPI_Allreduce(MPI_IN_PLACE, seen, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    CHECK(seen[0] == total * (total - 1) / 2 && seen[1] == seen[0]);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.handle);
    const Shared* own = (const Shared*)window.base;
    CHECK(rank != 0 || (own->counter == total && own->sum == seen[0] && own->value[0] == total));
    MPI_Win_unlock(rank, window.handle);
    close_window(&window, sizeof(Shared));
  }
}

/* After each epoch the target clears its window, and watches that it stays so. */
static void no_late_write(void) {
  enum { kBytes = 1 << 20 };
  Window window = open_window(kAllocated, kBytes);
  char* zeros = calloc(kBytes, 1);
  for (int round = 0; round < number_from("ROUNDS", 30); ++round) {
    char* data = filled(kBytes, round);
    MPI_Win_fence(0, window.handle);
    if (rank == 0) MPI_Put(data, kBytes, MPI_BYTE, 1, 0, kBytes, MPI_BYTE, window.handle);
    MPI_Win_fence(0, window.handle);
    if (rank == 1) {
      CHECK(matches(window.base, kBytes, round));
      memset(window.base, 0, kBytes);
      pause_for(0.03);
      CHECK(memcmp(window.base, zeros, kBytes) == 0);
    }
    free(data);
  }
  free(zeros);
  close_window(&window, kBytes);
}

static void put_words(const Window* window, int64_t count) {
  for (int64_t word = 1; rank == 0 && word <= count; ++word) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window->handle);
    MPI_Put(&word, 1, MPI_INT64_T, 1, 0, 1, MPI_INT64_T, window->handle);
    MPI_Win_unlock(1, window->handle);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  CHECK(rank != 1 || memcmp(window->base, &count, sizeof count) == 0);
}

/* Rank 1 may register one such window at a time. */
static void room_later(void) {
  enum { kBytes = 1 << 20 };
  Window first = open_window(kAllocated, kBytes);
  Window second = open_window(kAllocated, kBytes);
  put_words(&first, 1);
  put_words(&second, 1);
  close_window(&first, kBytes);
  MPI_Barrier(MPI_COMM_WORLD);
  put_words(&second, 100);
  close_window(&second, kBytes);
}

/* Rank 1 overwrites its window as soon as it can lock it. The answer to rank 0's get is longer than
 * its credits, so most of it has yet to leave when rank 0 begins to unlock. */
static void get_until_unlock(Epoch epoch, MPI_Datatype scattered, int words) {
  Window window = open_window(kCreated, kWindowBytes);
  int* got = malloc(words * sizeof *got);
  if (rank == 0) {
    CHECK((epoch == kLock ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.handle)
                          : MPI_Win_lock_all(0, window.handle)) == MPI_SUCCESS);
    MPI_Get(got, 1, MPI_INT, 1, 0, 1, MPI_INT, window.handle);
    MPI_Win_flush(1, window.handle);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    memset(got, 0xff, words * sizeof *got);
    MPI_Get(got, words, MPI_INT, 1, 0, 1, scattered, window.handle);
    CHECK((epoch == kLock ? MPI_Win_unlock(1, window.handle) : MPI_Win_unlock_all(window.handle)) ==
          MPI_SUCCESS);
    for (int i = 0; i < words; ++i) CHECK(got[i] == 0);
  } else if (rank == 1) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.handle);
    memset(window.base, 1, kWindowBytes);
    MPI_Win_unlock(1, window.handle);
  }
  free(got);
  close_window(&window, kWindowBytes);
}

static void read_under_lock(void) {
  const int words = kWindowBytes / 2 / sizeof(int);
  MPI_Datatype scattered;
  MPI_Type_vector(words, 1, 2, MPI_INT, &scattered);
  MPI_Type_commit(&scattered);
  for (int round = 0; round < 3; ++round) {
    get_until_unlock(kLock, scattered, words);
    get_until_unlock(kLockAll, scattered, words);
  }
  MPI_Type_free(&scattered);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"large-blocks", large_blocks},
                                {"small-blocks", small_blocks},
                                {"many", many},
                                {"at-once", at_once},
                                {"reattach", reattach_heard},
                                {"reattach-unheard", reattach_unheard},
                                {"allocations", allocations},
                                {"room-later", room_later},
                                {"read-under-lock", read_under_lock},
                                {"exact", exact},
                                {"no-late-write", no_late_write},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
