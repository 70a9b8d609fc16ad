/* Each of the netmod's hooks, and the corners of MPI that reach them. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common.h"

#define WORLD MPI_COMM_WORLD

static const int sizes[] = {0, 1, 17, 8255, 8256, 8257, 16384, 16385, 100000, 2000000};
#define SIZE_COUNT ((int)(sizeof sizes / sizeof *sizes))

/* Every other int of a buffer twice the size. */
static MPI_Datatype strided(int ints) {
  MPI_Datatype type;
  MPI_Type_vector(ints, 1, 2, MPI_INT, &type);
  MPI_Type_commit(&type);
  return type;
}

static void send_modes(void) {
  int (*const modes[])(const void*, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend,
                                                                              MPI_Rsend};
  for (int i = 0; i < 3 * SIZE_COUNT; ++i) {
    const int bytes = sizes[i / 3];
    char* buffer = filled(bytes, i + rank);
    if (rank == 0) {
      MPI_Barrier(WORLD);
      modes[i % 3](buffer, bytes, MPI_BYTE, 1, i, WORLD);
    } else {
      MPI_Request request;
      MPI_Irecv(buffer, bytes, MPI_BYTE, MPI_ANY_SOURCE, i, WORLD, &request);
      MPI_Barrier(WORLD);
      MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK(matches(buffer, bytes, i));
    free(buffer);
  }
}

/* Scattered at the sender, at the receiver, and at both. */
static void datatypes(void) {
  for (int i = 0; i < 3 * SIZE_COUNT; ++i) {
    const int ints = sizes[i / 3] / 4 + 1;
    const int stride = ((i % 3 + 1) >> rank & 1) + 1;
    MPI_Datatype type = strided(ints);
    int* buffer = calloc(2 * (size_t)ints, sizeof *buffer);
    for (int k = 0; rank == 0 && k < ints; ++k) buffer[k * stride] = k + i;
    if (rank == 0) {
      MPI_Send(buffer, stride == 2 ? 1 : ints, stride == 2 ? type : MPI_INT, 1, i, WORLD);
    } else {
      MPI_Recv(buffer, stride == 2 ? 1 : ints, stride == 2 ? type : MPI_INT, 0, i, WORLD,
               MPI_STATUS_IGNORE);
    }
    for (int k = 0; k < ints; ++k) CHECK(buffer[k * stride] == k + i);
    free(buffer);
    MPI_Type_free(&type);
  }
}

static void one_sided(void) {
  enum { kInts = 100000 };
  int* exposed = calloc(2 * (size_t)kInts, sizeof *exposed);
  int* mine = calloc(2 * (size_t)kInts, sizeof *mine);
  int* fetched = calloc(kInts, sizeof *fetched);
  for (int k = 0; k < kInts; ++k) mine[2 * k] = k;
  MPI_Datatype type = strided(kInts);
  MPI_Win window;
  MPI_Win_create(exposed, 2 * sizeof(int) * kInts, sizeof(int), MPI_INFO_NULL, WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Put(mine, 1, type, 1 - rank, 0, 1, type, window);
  MPI_Win_fence(0, window);
  MPI_Accumulate(mine, 1, type, 1 - rank, 0, 1, type, MPI_SUM, window);
  MPI_Win_fence(0, window);
  MPI_Get(fetched, kInts, MPI_INT, 1 - rank, 0, 1, type, window);
  MPI_Win_fence(0, window);
  for (int k = 0; k < kInts; ++k) CHECK(fetched[k] == 2 * k);
  MPI_Win_free(&window);
  MPI_Type_free(&type);
  free(exposed);
  free(mine);
  free(fetched);
}

static void truncation(void) {
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int i = 2; i < SIZE_COUNT; ++i) {
    for (int room = 0; room <= sizes[i] / 2; room += sizes[i] / 2) {
      if (rank == 0) {
        send_checked(sizes[i], 1, i, WORLD);
        continue;
      }
      char* buffer = calloc(sizes[i], 1);
      const int code = MPI_Recv(buffer, room, MPI_BYTE, 0, i, WORLD, MPI_STATUS_IGNORE);
      CHECK(error_class(code) == MPI_ERR_TRUNCATE && matches(buffer, room, i));
      for (int k = room; k < sizes[i]; ++k) CHECK(buffer[k] == 0);
      free(buffer);
    }
  }
}

static void cancel(void) {
  for (int i = 0; rank == 0 && i < SIZE_COUNT; ++i) {
    char* buffer = filled(sizes[i], i);
    MPI_Request request;
    MPI_Issend(buffer, sizes[i], MPI_BYTE, 1, i, WORLD, &request);
    CHECK(cancel_and_wait(&request));
    free(buffer);
  }
  MPI_Barrier(WORLD);
  if (rank == 0) send_checked(100000, 1, 99, WORLD);
  if (rank == 1) receive_checked(100000, 0, 99, WORLD);
}

/* The same addresses, sent again after their pages were replaced behind libc's back. Only an
 * adapter that pins real pages delivers the old ones if the cache misses that. */
static void replaced_pages(void) {
  enum { kBytes = 1 << 18, kFlags = MAP_PRIVATE | MAP_ANONYMOUS };
  char* pages = mmap(NULL, kBytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
  for (int round = 0; round < 9; ++round) {
    fill(pages, kBytes, round + rank);
    if (rank == 0) MPI_Send(pages, kBytes, MPI_BYTE, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(pages, kBytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(matches(pages, kBytes, round));
    if (round % 3 == 1) CHECK(syscall(SYS_madvise, pages, kBytes, MADV_DONTNEED) == 0);
    if (round % 3 == 2) {
      CHECK(syscall(SYS_mmap, pages, kBytes, PROT_READ | PROT_WRITE, kFlags | MAP_FIXED, -1, 0) ==
            (long)pages);
    }
  }
}

/* Rank 0's only message is buffered, and it finalizes at once. Rank 2 talks to nobody. */
static void buffered_then_finalize(void) {
  enum { kBytes = 100000 };
  static char room[kBytes + MPI_BSEND_OVERHEAD];
  static char message[kBytes];
  if (rank == 0) {
    fill(message, kBytes, 5);
    MPI_Buffer_attach(room, sizeof room);
    MPI_Bsend(message, kBytes, MPI_BYTE, 1, 5, WORLD);
  } else if (rank == 1) {
    pause_for(0.3);
    receive_checked(kBytes, 0, 5, WORLD);
  }
}

/* A revoke drops the messages that have come and that nobody has asked for. */
static void revoke_unexpected(void) {
  static char buffer[16000];
  const int lengths[] = {0, 8, 4000, sizeof buffer};
  MPI_Comm comm;
  MPI_Comm_dup(WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  for (int i = 0; rank == 0 && i < 4; ++i) MPI_Send(buffer, lengths[i], MPI_BYTE, 1, i, comm);
  if (rank == 1) MPI_Probe(0, 3, comm, MPI_STATUS_IGNORE);
  MPI_Barrier(WORLD);
  if (rank == 1) CHECK(MPIX_Comm_revoke(comm) == MPI_SUCCESS);
  const int result = MPI_Recv(buffer, 8, MPI_BYTE, 1 - rank, 1, comm, MPI_STATUS_IGNORE);
  CHECK(error_class(result) == MPIX_ERR_REVOKED);
  MPI_Barrier(WORLD);
  /* Later releases cannot free a revoked communicator, on any netmod. */
  if (MPICH_NUMVERSION < MPICH_CALC_VERSION(4, 1, 0, 0, 0)) MPI_Comm_free(&comm);
}

static void* converse(void* argument) {
  const MPI_Comm comm = *(MPI_Comm*)argument;
  for (int i = 0; i < SIZE_COUNT; ++i) {
    if (rank == 0) send_checked(sizes[i], 1, i, comm);
    receive_checked(sizes[i], 1 - rank, i, comm);
    if (rank == 1) send_checked(sizes[i], 0, i, comm);
  }
  return NULL;
}

static void threads(void) {
  enum { kThreads = 4 };
  pthread_t ids[kThreads];
  MPI_Comm comms[kThreads];
  for (int i = 0; i < kThreads; ++i) MPI_Comm_dup(WORLD, &comms[i]);
  for (int i = 0; i < kThreads; ++i) CHECK(pthread_create(&ids[i], NULL, converse, &comms[i]) == 0);
  for (int i = 0; i < kThreads; ++i) pthread_join(ids[i], NULL);
  for (int i = 0; i < kThreads; ++i) MPI_Comm_free(&comms[i]);
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"send-modes", send_modes},
                                {"datatypes", datatypes},
                                {"one-sided", one_sided},
                                {"truncation", truncation},
                                {"cancel", cancel},
                                {"revoke", revoke_unexpected},
                                {"replaced-pages", replaced_pages},
                                {"buffered-then-finalize", buffered_then_finalize},
                                {"threads", threads},
                                {NULL, NULL}};
  const int threaded = argc > 1 && strcmp(argv[1], "threads") == 0;
  return run_scenario(argc, argv, scenarios, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE);
}
