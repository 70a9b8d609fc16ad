/* Loads a program that is built as a library, and libmpi with it, the way that Python loads an
 * extension: late, and with local symbols.
 *
 * usage: late_load LIBRARY [ARGUMENT...] */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  if (argc < 2 || dlopen("libmpi.so.12", RTLD_NOW | RTLD_NOLOAD) != NULL) {
    fprintf(stderr, "%s needs a library's name, and must start without libmpi\n", argv[0]);
    return 2;
  }
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  int (*run)(int, char**) = library != NULL ? (int (*)(int, char**))dlsym(library, "main") : NULL;
  if (run != NULL) return run(argc - 1, argv + 1);
  fprintf(stderr, "%s\n", dlerror());
  return 2;
}
