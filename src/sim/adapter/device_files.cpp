// Some MPI libraries look for an adapter's files before they call a verb: UCX for the character
// device, and Open MPI for the class folder. Stand-ins that exist on every system answer for them.
// The files that sysfs.h describes are made in memory as they are opened.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "sim/adapter/objects.h"
#include "sim/adapter/sysfs.h"

namespace ibnem::sim {
namespace {

// libc declares a path non-null, yet answers a null one with EFAULT.
bool is_null(const char* path) {
  const char* volatile given = path;
  return given == nullptr;
}

const char* stand_in(const char* path) {
  if (is_null(path)) return path;
  constexpr std::string_view kDevice = "/dev/infiniband/ibnem-sim";
  if (std::strncmp(path, kDevice.data(), kDevice.size()) == 0) return "/dev/null";
  return std::strcmp(path, "/sys/class/infiniband") == 0 ? "/" : path;
}

// The definition that this library hides. Other libraries' constructors may run before this one's,
// so it is looked up on first use.
template <typename Function>
Function* hidden(std::atomic<void*>& cached, const char* name) {
  if (cached == nullptr) cached = dlsym(RTLD_NEXT, name);
  return reinterpret_cast<Function*>(cached.load());
}

template <typename... Arguments>
int call_next(std::atomic<void*>& cached, const char* name, Arguments... arguments) {
  auto* function = hidden<int(Arguments...)>(cached, name);
  return function != nullptr ? function(arguments...) : fail_minus_one(ENOSYS);
}

int file_holding(const FileText& text) {
  const int fd = memfd_create("ibnem-sim-sysfs", MFD_CLOEXEC);
  if (fd < 0 || pwrite(fd, text.data(), std::strlen(text.data()), 0) >= 0) return fd;
  const int error = errno;
  close(fd);
  return fail_minus_one(error);
}

int open_path(std::atomic<void*>& cached, const char* name, const char* path, int flags,
              va_list rest) {
  FileText text{};
  if (!is_null(path) && (flags & O_ACCMODE) == O_RDONLY && read_simulated_file(path, text)) {
    return file_holding(text);
  }
  const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = has_mode ? va_arg(rest, mode_t) : 0;
  return hidden<int(const char*, int, ...)>(cached, name)(path, flags, mode);
}

FILE* open_stream(std::atomic<void*>& cached, const char* name, const char* path,
                  const char* mode) {
  FileText text{};
  if (is_null(path) || mode[0] != 'r' || !read_simulated_file(path, text)) {
    return hidden<FILE*(const char*, const char*)>(cached, name)(path, mode);
  }
  const int fd = file_holding(text);
  FILE* stream = fd >= 0 ? fdopen(fd, mode) : nullptr;
  if (stream == nullptr && fd >= 0) close(fd);
  return stream;
}

}  // namespace
}  // namespace ibnem::sim

using ibnem::sim::call_next;
using ibnem::sim::stand_in;

// Under other names, since libc's headers may define these inline or rename them.
#define REPLACE_OPEN(name)                                                          \
  IBNEM_SIM_EXPORT int replace_##name(const char* path, int flags, ...) asm(#name); \
  int replace_##name(const char* path, int flags, ...) {                            \
    static std::atomic<void*> next;                                                 \
    va_list rest;                                                                   \
    va_start(rest, flags);                                                          \
    const int fd = ibnem::sim::open_path(next, #name, path, flags, rest);           \
    va_end(rest);                                                                   \
    return fd;                                                                      \
  }
#define REPLACE_FOPEN(name)                                                             \
  IBNEM_SIM_EXPORT FILE* replace_##name(const char* path, const char* mode) asm(#name); \
  FILE* replace_##name(const char* path, const char* mode) {                            \
    static std::atomic<void*> next;                                                     \
    return ibnem::sim::open_stream(next, #name, path, mode);                            \
  }

REPLACE_OPEN(open)
REPLACE_OPEN(open64)
REPLACE_FOPEN(fopen)
REPLACE_FOPEN(fopen64)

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
