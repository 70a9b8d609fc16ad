#include "support/system.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>

#include "support/text.h"

namespace ibnem {

UniqueFd::~UniqueFd() {
  if (fd_ >= 0) close(fd_);
}

static Error no_descriptor(const char* what) {
  return Error{concat("cannot create ", what, ": ", describe_errno(errno),
                      ". Raise the limit on open files with \"ulimit -n\".")};
}

static timespec to_timespec(Duration time) {
  return {time / 1s, time % 1s / 1ns};
}

Result<EventFd> EventFd::create() {
  UniqueFd fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!fd) return no_descriptor("an eventfd");
  return EventFd(std::move(fd));
}

// These fail only when it is already signaled, or already clear.
void EventFd::signal() const {
  eventfd_write(fd_.get(), 1);
}

void EventFd::clear() const {
  eventfd_t signals = 0;
  eventfd_read(fd_.get(), &signals);
}

// An error is a wake-up.
void EventFd::wait(Duration longest) const {
  pollfd source{fd(), POLLIN, 0};
  const timespec timeout = to_timespec(longest);
  if (ppoll(&source, 1, &timeout, nullptr) > 0) clear();
}

Result<TimerFd> TimerFd::create() {
  UniqueFd fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!fd) return no_descriptor("a timerfd");
  return TimerFd(std::move(fd));
}

// It fails only for a time that is out of range.
void TimerFd::set(Duration from_now) const {
  const itimerspec once{{}, to_timespec(from_now)};
  timerfd_settime(fd(), 0, &once, nullptr);
}

bool TimerFd::take_expiry() const {
  std::uint64_t expiries = 0;
  return read(fd(), &expiries, sizeof expiries) > 0;
}

Status make_nonblocking(int fd) {
  const int flags = fcntl(fd, F_GETFL);
  if (flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0) return {};
  return Error{concat("cannot make an event channel non-blocking: ", describe_errno(errno))};
}

long count_preemptions() {
  rusage usage{};
  return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nivcsw : 0;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::uint64_t wall_milliseconds() {
  return std::chrono::system_clock::now().time_since_epoch() / 1ms;
}

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

std::uint64_t random_cookie() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>(1)(source);
}

std::uint64_t raise_locked_memory_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return RLIM_INFINITY;
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_MEMLOCK, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

// Pages that cannot be accessed count against the limit, and are given no memory.
bool may_lock_more_than(std::uint64_t limit) {
  if (limit == RLIM_INFINITY) return true;
  const std::size_t bytes = limit + page_size();
  void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
  return pages != MAP_FAILED && munmap(pages, bytes) == 0;
}

}  // namespace ibnem
