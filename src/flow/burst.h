// When a small message may wait in a packet for the next one.
#pragma once

#include <cstdint>

#include "support/clock.h"

namespace ibnem::flow {

// The run of messages to one peer with no poll and no pause between them.
class Burst {
 public:
  static constexpr Duration kPause = 100us;

  // Whether a poll has come since the last message. A reply has, and so never waits for the clock.
  [[nodiscard]] bool over(std::uint32_t polls) const { return polls != polls_; }
  // The same, for a message that is being sent.
  bool begins(std::uint32_t polls) {
    if (!over(polls)) return false;
    polls_ = polls;
    length_ = 0;
    return true;
  }

  // Counts a message, and returns how many of those counted have gone closely before it.
  std::uint32_t extend(TimePoint now) {
    if (now - last_ >= kPause) length_ = 0;
    last_ = now;
    return length_++;
  }

 private:
  TimePoint last_{};
  std::uint32_t polls_ = 0;
  std::uint32_t length_ = 0;
};

// Sends off what waits while the application computes. Each period wakes a thread, so the timer
// runs only while enough messages gain by it, and while it stands still nothing waits.
class FlushTimer {
 public:
  static constexpr Duration kPeriod = 400us;
  static constexpr std::uint32_t kWorthwhile = 12;  // messages in a burst, or in a period
  static constexpr unsigned kLinger = 8;            // periods

  [[nodiscard]] bool admits(std::uint32_t predecessors) const {
    return predecessors >= (running() ? 1 : kWorthwhile);
  }
  [[nodiscard]] bool running() const { return due_ != kNever; }
  [[nodiscard]] TimePoint due() const { return due_; }

  void start(TimePoint now) {
    due_ = now + kPeriod;
    lean_periods_ = 0;
  }

  // `coalesced` counts all messages that have ever joined a packet.
  void on_period(TimePoint now, std::uint64_t coalesced) {
    lean_periods_ = coalesced - coalesced_ >= kWorthwhile ? 0 : lean_periods_ + 1;
    coalesced_ = coalesced;
    due_ = lean_periods_ < kLinger ? now + kPeriod : kNever;
  }

 private:
  TimePoint due_ = kNever;
  std::uint64_t coalesced_ = 0;
  unsigned lean_periods_ = 0;
};

}  // namespace ibnem::flow
