// Some MPI libraries look for an adapter's files before they call a verb: UCX for the character
// device, and Open MPI for the class folder. Stand-ins that exist on every system answer for them.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

#include "sim/adapter/objects.h"

namespace ibnem::sim {
namespace {

const char* stand_in(const char* path) {
  // libc declares the argument non-null, yet answers a null one with EFAULT.
  const char* volatile given = path;
  if (given == nullptr) return path;
  constexpr std::string_view kDevice = "/dev/infiniband/ibnem-sim";
  if (std::strncmp(path, kDevice.data(), kDevice.size()) == 0) return "/dev/null";
  return std::strcmp(path, "/sys/class/infiniband") == 0 ? "/" : path;
}

// Calls the definition that this library hides. Other libraries' constructors may run before this
// one's, so it is looked up on first use.
template <typename... Arguments>
int call_next(std::atomic<void*>& cached, const char* name, Arguments... arguments) {
  if (cached == nullptr) cached = dlsym(RTLD_NEXT, name);
  if (cached == nullptr) return fail_minus_one(ENOSYS);
  return reinterpret_cast<int (*)(Arguments...)>(cached.load())(arguments...);
}

}  // namespace
}  // namespace ibnem::sim

using ibnem::sim::call_next;
using ibnem::sim::stand_in;

IBNEM_SIM_EXPORT int access(const char* path, int mode) noexcept {
  static std::atomic<void*> next;
  return call_next(next, "access", stand_in(path), mode);
}

IBNEM_SIM_EXPORT int stat(const char* path, struct stat* result) noexcept {
  static std::atomic<void*> next;
  return call_next(next, "stat", stand_in(path), result);
}

// What programs built against glibc before 2.33 call. On 64-bit systems it has a single version.
IBNEM_SIM_EXPORT int __xstat(int /*version*/, const char* path, struct stat* result) noexcept {
  return stat(path, result);
}
