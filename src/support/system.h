#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "support/clock.h"
#include "support/result.h"

namespace ibnem {

class UniqueFd {
 public:
  explicit UniqueFd(int fd = -1) : fd_(fd) {}
  UniqueFd(UniqueFd&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  UniqueFd& operator=(UniqueFd other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~UniqueFd();

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

// An eventfd by which one thread wakes another.
class EventFd {
 public:
  static Result<EventFd> create();
  void signal() const;
  void clear() const;
  // Until it is signaled, or a signal handler has run.
  void wait(Duration longest) const;
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  explicit EventFd(UniqueFd fd) : fd_(std::move(fd)) {}
  UniqueFd fd_;
};

// A one-shot timer that any thread can move, and that one sleeps on.
class TimerFd {
 public:
  static Result<TimerFd> create();
  void set(Duration from_now) const;
  [[nodiscard]] bool take_expiry() const;
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  explicit TimerFd(UniqueFd fd) : fd_(std::move(fd)) {}
  UniqueFd fd_;
};

Status make_nonblocking(int fd);
// How often this thread has lost its core while it could still run.
long count_preemptions();
std::string host_name();
// Since 1970.
std::uint64_t wall_milliseconds();
std::size_t page_size();
std::uint64_t random_cookie();
// Raises the soft locked-memory limit to the hard one, and returns the limit then in force.
std::uint64_t raise_locked_memory_limit();
// Whether the kernel exempts this process from that limit, as it does one with CAP_IPC_LOCK.
bool may_lock_more_than(std::uint64_t limit);

}  // namespace ibnem
