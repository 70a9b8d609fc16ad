#include "support/system.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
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

// Since Linux 6.12 this lets a thread that wakes up take the core from a rank that computes, which
// would otherwise finish its slice of some milliseconds. It needs no privilege, and older kernels
// ignore it.
static void ask_for_short_time_slices() {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::uint32_t nice, priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.runtime = 100'000;
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

Result<std::thread> start_thread(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread;
  std::string cause;
  try {
    thread = std::thread([body = std::move(body)] {
      ask_for_short_time_slices();
      body();
    });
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
