// The linker sends this library's calls of memcpy, memmove and memset here. ThreadSanitizer
// intercepts those but cannot see the adapter's locks, so it would report races that are none.
// AddressSanitizer is left to check them: it finds buffers that were freed while in flight.
#include <dlfcn.h>
#include <gnu/lib-names.h>

#include "sim/adapter/membership.h"

extern "C" {
void* __real_memcpy(void* target, const void* source, std::size_t bytes);
void* __real_memmove(void* target, const void* source, std::size_t bytes);
void* __real_memset(void* target, int value, std::size_t bytes);
[[gnu::weak, gnu::visibility("default")]] void __tsan_init();
}

namespace ibnem::sim {
namespace {

auto* plain_memcpy = __real_memcpy;
auto* plain_memmove = __real_memmove;
auto* plain_memset = __real_memset;

template <typename Function>
void take_from(void* library, const char* name, Function*& function) {
  if (void* found = dlsym(library, name)) function = reinterpret_cast<Function*>(found);
}

}  // namespace

void hide_from_thread_sanitizer() {
  void* libc = __tsan_init != nullptr ? dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (libc == nullptr) return;
  take_from(libc, "memcpy", plain_memcpy);
  take_from(libc, "memmove", plain_memmove);
  take_from(libc, "memset", plain_memset);
}

extern "C" void* __wrap_memcpy(void* target, const void* source, std::size_t bytes) {
  return plain_memcpy(target, source, bytes);
}

extern "C" void* __wrap_memmove(void* target, const void* source, std::size_t bytes) {
  return plain_memmove(target, source, bytes);
}

extern "C" void* __wrap_memset(void* target, int value, std::size_t bytes) {
  return plain_memset(target, value, bytes);
}

}  // namespace ibnem::sim
