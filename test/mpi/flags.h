/* Lets the ranks of one machine wait for each other outside MPI. A flag is a file in $FLAGS. */
#ifndef TEST_MPI_FLAGS_H
#define TEST_MPI_FLAGS_H

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common.h"

static inline int64_t number_from(const char* variable, int64_t otherwise) {
  const char* text = getenv(variable);
  return text != NULL ? strtoll(text, NULL, 10) : otherwise;
}

static inline const char* path_of_flag(const char* name, int number) {
  static char path[PATH_MAX];
  CHECK(getenv("FLAGS") != NULL);
  snprintf(path, sizeof path, "%s/%s-%d", getenv("FLAGS"), name, number);
  return path;
}

static inline void raise_flag(const char* name, int number) {
  CHECK(mkdir(path_of_flag(name, number), 0700) == 0);
}

static inline int is_raised(const char* name, int number) {
  return access(path_of_flag(name, number), F_OK) == 0;
}

static inline void await_flag(const char* name, int number) {
  while (!is_raised(name, number)) pause_for(0.001);
}

#endif
