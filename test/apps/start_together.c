/* Preloaded into a coarray program, this holds each image back from main until all have given their
 * static coarrays their first values. OpenCoarrays does that in a constructor, with no barrier. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

typedef int (*Main)(int, char**, char**);
typedef int (*Start)(Main, int, char**, void*, void*, void*, void*);

static Main program;

static int after_barrier(int argc, char** argv, char** environment) {
  MPI_Barrier(MPI_COMM_WORLD);
  return program(argc, argv, environment);
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
 */
int __libc_start_main(Main main, int argc, char** argv, void* init, void* fini, void* unload,
                      void* stack) {
  program = main;
  const Start start = (Start)dlsym(RTLD_NEXT, "__libc_start_main");
  return start(after_barrier, argc, argv, init, fini, unload, stack);
}
