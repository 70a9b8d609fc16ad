/* A seed stands for one legal MPI program, which needs no buffering. Every rank draws the whole of
 * it, does its own part, and checks what it gets against what the others must have sent. */
#ifndef TEST_GENERATOR_GENERATOR_H
#define TEST_GENERATOR_GENERATOR_H

#include <stddef.h>

#include "../mpi/common.h"

enum { kMostRanks = 8, kComms = 2, kMostWords = 40000 };

/* One thread's program. */
typedef struct {
  uint64_t shared; /* every rank makes the same draws from this */
  uint64_t own;
  MPI_Comm comms[kComms];
  MPI_Win window;
  int* exposed;
  int accumulated; /* what the window's counter must hold */
} Program;

static inline int draw(uint64_t* state, int below) {
  return (int)((next_random(state) >> 20) % (uint64_t)below);
}

/* Mostly short, some of several packets, and a few for rendezvous. */
static inline int draw_words(uint64_t* state) {
  const int bounds[] = {1, 4, 4, 16, 16, 16, 64, 64, 300, 300, 4200, kMostWords};
  return draw(state, bounds[draw(state, 12)]);
}

static inline int word_of(int id, int index) {
  return (int)(((unsigned)id * 2654435761U + (unsigned)index * 40503U) >> 8);
}

/* Words that lie side by side, or with a gap after each. */
typedef struct {
  int* memory;
  int words, stride, count;
  MPI_Datatype type;
} Buffer;

/* It holds the words of that id. */
static inline Buffer make_buffer(Program* program, int words, int id) {
  Buffer buffer = {NULL, words, draw(&program->own, 4) == 0 ? 2 : 1, words, MPI_INT};
  buffer.memory = calloc((size_t)words * buffer.stride + 1, sizeof(int));
  CHECK(buffer.memory != NULL);
  for (int i = 0; i < words; ++i) buffer.memory[(ptrdiff_t)i * buffer.stride] = word_of(id, i);
  if (buffer.stride == 1) return buffer;
  MPI_Type_vector(words, 1, 2, MPI_INT, &buffer.type);
  MPI_Type_commit(&buffer.type);
  buffer.count = 1;
  return buffer;
}

static inline void check_buffer(const Buffer* buffer, int words, int id) {
  for (int i = 0; i < words; ++i) {
    const int* word = &buffer->memory[(ptrdiff_t)i * buffer->stride];
    CHECK(word[0] == word_of(id, i) && (buffer->stride == 1 || word[1] == 0));
  }
}

static inline void free_buffer(Buffer* buffer) {
  if (buffer->type != MPI_INT) MPI_Type_free(&buffer->type);
  free(buffer->memory);
}

#endif
