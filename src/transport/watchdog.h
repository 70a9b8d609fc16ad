#pragma once

#include "support/system.h"

namespace ibnem::transport {

// Tells a service thread that the application may have stopped polling. An application that polls
// steadily keeps putting it off, so that no thread has to wake up and look.
class Watchdog {
 public:
  // Also the longest that credits wait for a packet to carry them.
  static constexpr Duration kPeriod = 10ms;
  // Putting it off is a system call.
  static constexpr Duration kBetweenDelays = 4ms;

  explicit Watchdog(TimerFd timer) : timer_(std::move(timer)) {}

  void start() {
    if (!std::exchange(running_, true)) timer_.set(kPeriod);
  }
  void put_off() const {
    if (running_) timer_.set(2 * kBetweenDelays);
  }
  // False too if it was put off just after it had run out.
  bool take_expiry() {
    const bool expired = timer_.take_expiry();
    running_ = running_ && !expired;
    return expired;
  }
  [[nodiscard]] int fd() const { return timer_.fd(); }

 private:
  TimerFd timer_;
  bool running_ = false;
};

}  // namespace ibnem::transport
