/* What all ranks do together while a round's messages are under way. */
#ifndef TEST_GENERATOR_INTERLUDES_H
#define TEST_GENERATOR_INTERLUDES_H

#include "generator.h"

/* A window has a part that never changes, one for each origin to write, and a counter. */
enum { kCounter = (1 + kMostRanks) * kMostWords, kWindowWords };

static void open_window(Program* program) {
  program->exposed = calloc(kWindowWords, sizeof(int));
  CHECK(program->exposed != NULL);
  for (int i = 0; i < kMostWords; ++i) program->exposed[i] = word_of(rank, i);
  MPI_Win_create(program->exposed, kWindowWords * sizeof(int), sizeof(int), MPI_INFO_NULL,
                 program->comms[0], &program->window);
}

static void collective(Program* program) {
  const MPI_Comm comm = program->comms[draw(&program->shared, kComms)];
  const int words = 1 + draw_words(&program->shared) / 4;
  const int id = draw(&program->shared, 1 << 20);
  const int kind = draw(&program->shared, 4);
  int* out = calloc((size_t)2 * ranks * words, sizeof(int));
  CHECK(out != NULL);
  int* in = out + (ptrdiff_t)ranks * words;
  for (int i = 0; i < ranks * words; ++i) out[i] = word_of(id + rank, i);
  MPI_Request request = MPI_REQUEST_NULL;
  if (kind == 0) {
    MPI_Bcast(out, words, MPI_INT, id % ranks, comm);
    for (int i = 0; i < words; ++i) CHECK(out[i] == word_of(id + id % ranks, i));
  } else if (kind == 1) {
    MPI_Alltoall(out, words, MPI_INT, in, words, MPI_INT, comm);
    for (int i = 0; i < ranks * words; ++i)
      CHECK(in[i] == word_of(id + i / words, rank * words + i % words));
  } else {
    if (kind == 2) MPI_Allreduce(out, in, words, MPI_INT, MPI_SUM, comm);
    if (kind == 3) MPI_Iallreduce(out, in, words, MPI_INT, MPI_SUM, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < ranks * words; ++i) in[i % words] -= word_of(id + i / words, i % words);
    for (int i = 0; i < words; ++i) CHECK(in[i] == 0);
  }
  free(out);
}

typedef enum { kFence, kPostAndStart, kLock, kLockAll, kEpochs } Epoch;

static void begin_epoch(Epoch epoch, int target, MPI_Win window) {
  if (epoch == kFence) MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
  if (epoch == kLock)
    MPI_Win_lock(rank % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, window);
  if (epoch == kLockAll) MPI_Win_lock_all(0, window);
  if (epoch != kPostAndStart) return;
  MPI_Group everyone;
  MPI_Win_get_group(window, &everyone);
  MPI_Win_post(everyone, 0, window);
  MPI_Win_start(everyone, 0, window);
  MPI_Group_free(&everyone);
}

static void end_epoch(Epoch epoch, int target, MPI_Win window) {
  if (epoch == kFence) MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
  if (epoch == kLock) MPI_Win_unlock(target, window);
  if (epoch == kLockAll) MPI_Win_flush(target, window);
  if (epoch == kLockAll) MPI_Win_unlock_all(window);
  if (epoch == kPostAndStart) MPI_Win_complete(window);
  if (epoch == kPostAndStart) MPI_Win_wait(window);
}

/* Each rank puts to, gets from and adds to one target. */
static void one_sided(Program* program) {
  const Epoch epoch = draw(&program->shared, kEpochs);
  const int words = 1 + draw_words(&program->shared);
  const int id = draw(&program->shared, 1 << 20);
  const int addend = rank + 1;
  const MPI_Win window = program->window;
  int targets[kMostRanks] = {0};
  for (int origin = 0; origin < ranks; ++origin) targets[origin] = draw(&program->shared, ranks);
  const int target = targets[rank];
  Buffer out = make_buffer(program, words, id + rank);
  Buffer in = make_buffer(program, words, -1);
  begin_epoch(epoch, target, window);
  MPI_Put(out.memory, out.count, out.type, target, (MPI_Aint)(1 + rank) * kMostWords, words,
          MPI_INT, window);
  MPI_Get(in.memory, in.count, in.type, target, 0, words, MPI_INT, window);
  MPI_Accumulate(&addend, 1, MPI_INT, target, kCounter, 1, MPI_INT, MPI_SUM, window);
  end_epoch(epoch, target, window);
  check_buffer(&in, words, target);
  MPI_Barrier(program->comms[0]);

  MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
  for (int origin = 0; origin < ranks; ++origin) {
    if (targets[origin] != rank) continue;
    check_buffer(
        &(Buffer){.memory = program->exposed + (ptrdiff_t)(1 + origin) * kMostWords, .stride = 1},
        words, id + origin);
    program->accumulated += origin + 1;
  }
  CHECK(program->exposed[kCounter] == program->accumulated);
  MPI_Win_unlock(rank, window);
  MPI_Barrier(program->comms[0]);
  free_buffer(&out);
  free_buffer(&in);
}

static void interlude(Program* program) {
  const int kind = draw(&program->shared, 8);
  const int absentee = draw(&program->shared, ranks);
  const double seconds = 0.001 * (1 + draw(&program->shared, 30));
  if (kind == 0 && rank == absentee) pause_for(seconds);
  if (kind == 1 && rank == absentee) stop_for(seconds);
  if (kind == 2 || kind == 3) collective(program);
  if (kind >= 4) one_sided(program);
}

#endif
