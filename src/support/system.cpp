#include "support/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <random>
#include <system_error>

#include "support/text.h"

namespace ibnem {

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);
}

Result<Doorbell> Doorbell::create() {
  UniqueFd fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!fd) {
    return Error{concat("cannot create an eventfd: ", describe_errno(errno),
                        ". Raise the limit on open files with \"ulimit -n\".")};
  }
  return Doorbell(std::move(fd));
}

// These fail only when the bell is already ringing, or already silent.
void Doorbell::ring() const {
  eventfd_write(fd_.get(), 1);
}

void Doorbell::clear() const {
  eventfd_t rings = 0;
  eventfd_read(fd_.get(), &rings);
}

Failure make_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  if (flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0) return {};
  return Error{concat("cannot make an event channel non-blocking: ", describe_errno(errno))};
}

Result<std::thread> start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread;
  std::string cause;
  try {
    thread = std::thread(std::move(body));
    pthread_setname_np(thread.native_handle(), name);
  } catch (const std::system_error& failure) {
    cause = failure.what();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (thread.joinable()) return thread;
  return Error{concat("cannot start a thread: ", cause, ". Raise the limit with \"ulimit -u\".")};
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

std::uint64_t random_key() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

std::uint64_t raise_locked_memory_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return RLIM_INFINITY;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_MEMLOCK, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace ibnem
