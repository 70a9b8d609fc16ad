/* PRIVATE to ibnem, like ibnem.h. */
#ifndef IBNEM_COPY_H
#define IBNEM_COPY_H

#include <stdint.h>
#include <string.h>

/* glibc copies more than this with `rep movsb`. */
#define IBNEM_COPY_PIECE 2048

/* On AMD's Zen 3, `rep movsb` takes up to 30 times as long if the target's offset in its page is
 * just past the source's. A packet's header puts a payload exactly there. */
static __attribute__((noinline, unused)) void ibnem_copy_long(char* to, const char* from,
                                                              size_t bytes) {
  if (((uintptr_t)to - (uintptr_t)from - 1) % 4096 < 256) {
    for (; bytes > IBNEM_COPY_PIECE; bytes -= IBNEM_COPY_PIECE) {
      size_t piece = IBNEM_COPY_PIECE;
      __asm__("" : "+r"(piece)); /* or the compiler would put its own `rep movs` here */
      memcpy(to, from, piece);
      to += piece;
      from += piece;
    }
  }
  memcpy(to, from, bytes);
}

/* memcpy, with no call for one or two words. With nothing to copy, the pointers may be null. */
static inline void ibnem_copy(void* to, const void* from, size_t bytes) {
  if (bytes >= 8 && bytes <= 16) {
    memcpy(to, from, 8);
    memcpy((char*)to + bytes - 8, (const char*)from + bytes - 8, 8);
  } else if (bytes - 1 < IBNEM_COPY_PIECE) {
    memcpy(to, from, bytes);
  } else if (bytes != 0) {
    ibnem_copy_long((char*)to, (const char*)from, bytes);
  }
}

#endif
