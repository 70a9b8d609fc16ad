/* PRIVATE to ibnem, like ibnem.h. */
#ifndef IBNEM_COPY_H
#define IBNEM_COPY_H

#include <string.h>

/* memcpy, with no call for one or two words. With nothing to copy, the pointers may be null. */
static inline void ibnem_copy(void* to, const void* from, size_t bytes) {
  if (bytes >= 8 && bytes <= 16) {
    memcpy(to, from, 8);
    memcpy((char*)to + bytes - 8, (const char*)from + bytes - 8, 8);
  } else if (bytes != 0) {
    memcpy(to, from, bytes);
  }
}

#endif
