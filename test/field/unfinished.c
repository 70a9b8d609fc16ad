/* Cancelled sends and truncated receives. Each scenario prints what MPI reported, for comparing
 * netmods, and fails if a buffer is still registered when nothing should hold it. */
#include <malloc.h>
#include <sys/mman.h>

#include "../census.h"
#include "../mpi/common.h"

#define WORLD MPI_COMM_WORLD

/* The middle sizes are eager on one netmod and rendezvous on another. */
static const int sizes[] = {4, 4000, 60000, 1000000};
enum { kSizes = sizeof sizes / sizeof *sizes, kRoom = 2000000 };

static int registered_while_pending;

static char* map(void) {
  char* pages = mmap(NULL, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

/* Releasing the pages ends the cache's own hold, which it notices at the next large message. */
static void check_let_go(char* buffer) {
  static char other[300000];
  CHECK(madvise(buffer, kRoom, MADV_DONTNEED) == 0);
  MPI_Sendrecv_replace(other, sizeof other, MPI_BYTE, 1 - rank, 9, 1 - rank, 9, WORLD,
                       MPI_STATUS_IGNORE);
  CHECK(!is_registered(buffer));
}

/* Every other byte. */
static MPI_Datatype scattered(int bytes) {
  MPI_Datatype type;
  MPI_Type_vector(bytes, 1, 2, MPI_BYTE, &type);
  MPI_Type_commit(&type);
  return type;
}

/* A cancelled message must never arrive, and one whose receive was posted must arrive whole. */
static void cancel_one(int bytes, int synchronous, int awaited) {
  char* buffer = map();
  MPI_Request request;
  int cancelled = 0;
  int found = 0;
  fill(buffer, bytes, rank);
  if (rank == 1 && awaited) MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 1, WORLD, &request);
  MPI_Barrier(WORLD);
  if (rank == 0) {
    (synchronous ? MPI_Issend : MPI_Isend)(buffer, bytes, MPI_BYTE, 1, 1, WORLD, &request);
    registered_while_pending += is_registered(buffer);
    cancelled = cancel_and_wait(&request);
    printf("%d bytes, synchronous %d, awaited %d: cancelled %d\n", bytes, synchronous, awaited,
           cancelled);
  }
  MPI_Bcast(&cancelled, 1, MPI_INT, 0, WORLD);
  if (rank == 1 && !cancelled) {
    if (!awaited) MPI_Irecv(buffer, bytes, MPI_BYTE, 0, 1, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(matches(buffer, bytes, 0));
  }
  MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
  CHECK(!found && !(cancelled && awaited));
  check_let_go(buffer);
}

static void cancelled_sends(void) {
  for (int i = 0; i < 4 * kSizes; ++i) cancel_one(sizes[i / 4], i % 2, i / 2 % 2);
  if (rank == 0) printf("registered while pending: %d\n", registered_while_pending);
}

static void truncate_one(int bytes, int room, int stride, int awaited) {
  char* buffer = map();
  char* message = filled(bytes, 1);
  MPI_Datatype type = scattered(room);
  MPI_Request request;
  MPI_Status status;
  if (rank == 0) {
    memcpy(buffer, message, bytes);
    if (awaited) MPI_Barrier(WORLD);
    CHECK(MPI_Send(buffer, bytes, MPI_BYTE, 1, 1, WORLD) == MPI_SUCCESS);
  } else {
    if (!awaited) MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(buffer, stride == 2 ? 1 : room, stride == 2 ? type : MPI_BYTE, 0, 1, WORLD, &request);
    if (awaited) MPI_Barrier(WORLD);
    const int class = error_class(MPI_Wait(&request, &status));
    int count = -1;
    MPI_Get_count(&status, MPI_BYTE, &count);
    printf("%d bytes into %d, stride %d, awaited %d: class %d, count %d\n", bytes, room, stride,
           awaited, class, count);
    CHECK(class == MPI_ERR_TRUNCATE);
    for (int at = 0; at < bytes * stride; ++at) {
      CHECK(buffer[at] == (at % stride == 0 && at / stride < room ? message[at / stride] : 0));
    }
  }
  check_let_go(buffer);
  MPI_Type_free(&type);
  free(message);
}

static void truncated_receives(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int i = 0; i < 4 * kSizes; ++i) {
    const int bytes = sizes[i / 4];
    const int rooms[] = {0, bytes / 2, bytes - 1};
    const int stride = i % 2 + 1;
    const int awaited = i / 2 % 2;
    /* On TCP, ch3 hangs if it must truncate an arriving message into more than 16 pieces. */
    const int buffered_on_tcp = !awaited && bytes < (128 << 10);
    for (int k = 0; k < 3; ++k) {
      if (stride == 1 || rooms[k] <= 16 || buffered_on_tcp) {
        truncate_one(bytes, rooms[k], stride, awaited);
      }
    }
  }
}

/* MPICH packs only whole elements. */
static void truncated_in_an_element(void) {
  enum { kCount = 20000, kElement = sizeof(double) };
  char* buffer = map();
  char* message = filled(2 * (size_t)kCount * kElement, 1);
  MPI_Datatype type;
  MPI_Type_vector(kCount, 1, 2, MPI_DOUBLE, &type);
  MPI_Type_commit(&type);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int room = 1; room < kCount * kElement; room = 3 * room + 2) {
    const int code = rank == 0 ? MPI_Send(message, 1, type, 1, 1, WORLD)
                               : MPI_Recv(buffer, room, MPI_PACKED, 0, 1, WORLD, MPI_STATUS_IGNORE);
    CHECK(error_class(code) == (rank == 0 ? MPI_SUCCESS : MPI_ERR_TRUNCATE));
    for (int at = 0; rank == 1 && at <= room; ++at) {
      CHECK(buffer[at] == (at < room ? message[2 * at - at % kElement] : 0));
    }
    int sum = 1;
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD) == MPI_SUCCESS && sum == 2);
  }
  MPI_Type_free(&type);
  free(message);
}

static void many_cancels(void) {
  enum { kCancels = 2000, kBytes = 100000 };
  char* buffer = map();
  size_t before = 0;
  for (int round = 0; round < 2; ++round) {
    before = mallinfo2().uordblks;
    for (int i = 0; rank == 0 && i < kCancels; ++i) {
      MPI_Request request;
      MPI_Isend(buffer, kBytes, MPI_BYTE, 1, 1, WORLD, &request);
      CHECK(cancel_and_wait(&request));
    }
    MPI_Barrier(WORLD);
  }
  CHECK(mallinfo2().uordblks < before + 8 * (size_t)kCancels);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"cancel", cancelled_sends},
                                {"truncate", truncated_receives},
                                {"truncate-element", truncated_in_an_element},
                                {"many-cancels", many_cancels},
                                {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
