/* What one rank holds at each stage of a job, for maint/scale. The ranks print JSON objects.
 *
 * usage: probe ring|all */
#define _GNU_SOURCE
#include <malloc.h>
#include <stdatomic.h>

#include "../../test/census.h"
#include "../../test/mpi/common.h"

#define WORLD MPI_COMM_WORLD

/* libibnem is the only C++ in the process that allocates with new, so replacing these operators
 * counts its heap apart from MPICH's and the adapter's. A block is charged with malloc's header. */
static atomic_long own_heap;

void* operator_new(size_t bytes) __asm__("_Znwm");
void operator_delete(void* block) __asm__("_ZdlPv");

void* operator_new(size_t bytes) {
  void* block = malloc(bytes);
  if (block == NULL) abort();
  own_heap += (long)(malloc_usable_size(block) + sizeof(size_t));
  return block;
}

void operator_delete(void* block) {
  if (block != NULL) own_heap -= (long)(malloc_usable_size(block) + sizeof(size_t));
  free(block);
}

static void shift(int distance) {
  int from = (rank + ranks - distance) % ranks;
  int arrived = -1;
  MPI_Sendrecv(&rank, 1, MPI_INT, (rank + distance) % ranks, 0, &arrived, 1, MPI_INT, from, 0,
               WORLD, MPI_STATUS_IGNORE);
  CHECK(arrived == from);
}

static void ring(void) {
  const Census at_start = take_census();
  for (int lap = 0; lap < 10; ++lap) shift(1);
  printf("{\"pinned_at_start\": %ld}\n", at_start.registered_bytes);
}

/* Blocks of the longest eager size, which all pass through ibnem's own buffers. */
static void all_to_all(void) {
  enum { kBlock = 16 << 10 };
  char* out = filled((size_t)ranks * kBlock, 0);
  char* in = filled((size_t)ranks * kBlock, 0);
  for (int to = 0; to < ranks; ++to) fill(out + to * kBlock, kBlock, rank * ranks + to);
  MPI_Alltoall(out, kBlock, MPI_BYTE, in, kBlock, MPI_BYTE, WORLD);
  for (int from = 0; from < ranks; ++from) {
    CHECK(matches(in + from * kBlock, kBlock, from * ranks + rank));
  }
  free(out);
  free(in);
}

/* maint/scale has callgrind count the instructions of this function. */
__attribute__((noipa)) void empty_polls(MPI_Request* request, int polls) {
  int done = 0;
  for (int i = 0; i < polls && !done; ++i) MPI_Test(request, &done, MPI_STATUS_IGNORE);
  CHECK(!done);
}

static void poll_for(double seconds) {
  int found = 0;
  for (const double ends = now() + seconds; now() < ends; pause_for(0.02)) {
    MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &found, MPI_STATUS_IGNORE);
  }
}

/* Rank 0 polls with every peer connected and silent. */
static int poll_in_silence(void) {
  enum { kPolls = 20000 };
  MPI_Request request;
  MPI_Barrier(WORLD);
  if (rank == 0) {
    MPI_Irecv(NULL, 0, MPI_BYTE, 1, 1, WORLD, &request);
    poll_for(1);
    empty_polls(&request, kPolls);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  int polls = kPolls;
  MPI_Bcast(&polls, 1, MPI_INT, 0, WORLD);
  return polls;
}

/* Peers are met a few at a time, so that the heap grows by their state and not by new buffers. The
 * ring goes first, to leave out what only a first connection allocates. */
static void all(void) {
  for (int lap = 0; lap < ranks; ++lap) shift(1);
  poll_for(0.5);
  const long heap_before = own_heap;
  const Census before = take_census();
  /* No rank may call a new peer before that peer has taken its measure. */
  for (int lap = 0; lap < ranks; ++lap) shift(1);
  for (int distance = 2; distance < ranks; ++distance) shift(distance);
  poll_for(0.5);
  const long heap_growth = own_heap - heap_before;
  CHECK(before.reliable_pairs == 2 && heap_growth > 0);
  /* A rank whose pools changed has no figure, since their descriptors are on the heap too. */
  const int steady = take_census().regions == before.regions;
  if (steady) printf("{\"state_per_peer\": %ld}\n", heap_growth / (ranks - 3));
  MPI_Barrier(WORLD);
  all_to_all();
  const Census census = take_census();
  const struct ibv_qp_cap size = census.reliable_pair_size;
  printf(
      "{\"pinned_peak\": %ld, \"pairs\": %ld, \"send_queue\": %u, \"inline\": %u, \"polls\": %d}\n",
      census.registered_bytes_peak, census.reliable_pairs, size.max_send_wr, size.max_inline_data,
      poll_in_silence());
}

int main(int argc, char** argv) {
  const Scenario scenarios[] = {{"ring", ring}, {"all", all}, {NULL, NULL}};
  return run_scenario(argc, argv, scenarios, MPI_THREAD_SINGLE);
}
