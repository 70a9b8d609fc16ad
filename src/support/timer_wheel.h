#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/clock.h"

namespace ibnem {

// Short timers, at a cost that does not depend on their number. None can be
// cancelled: its owner keeps the tick that it expects, and ignores any other.
class TimerWheel {
 public:
  using Tick = std::uint16_t;
  static constexpr Duration kTick = 250us;
  static constexpr Duration kLongest = 500ms;

  [[nodiscard]] bool empty() const { return size_ == 0; }

  Tick schedule(std::uint32_t id, TimePoint now, Duration delay) {
    if (slots_.empty()) slots_.resize(kSlots);
    if (size_++ == 0) cursor_ = tick_of(now);
    const std::uint64_t tick = std::clamp(tick_of(now + delay) + 1, cursor_ + 1, cursor_ + kSlots);
    slots_[tick % kSlots].push_back(id);
    return static_cast<Tick>(tick);
  }

  // When the first is due, or `latest` if that is sooner.
  [[nodiscard]] TimePoint next(TimePoint latest) const {
    for (std::uint64_t tick = cursor_ + 1; size_ != 0 && tick <= tick_of(latest); ++tick) {
      if (!slots_[tick % kSlots].empty()) return TimePoint(kTick * tick);
    }
    return latest;
  }

  struct Expired {
    Tick tick;
    std::vector<std::uint32_t> ids;
  };
  std::vector<Expired> expire(TimePoint now) {
    std::vector<Expired> expired;
    const std::uint64_t last = std::max(tick_of(now), cursor_);
    while (size_ != 0 && cursor_ < last) {
      std::vector<std::uint32_t>& slot = slots_[++cursor_ % kSlots];
      size_ -= slot.size();
      if (!slot.empty()) expired.push_back({static_cast<Tick>(cursor_), std::exchange(slot, {})});
    }
    cursor_ = last;
    return expired;
  }

 private:
  static constexpr std::uint64_t kSlots = 2048;

  static std::uint64_t tick_of(TimePoint time) { return time.time_since_epoch() / kTick; }

  std::vector<std::vector<std::uint32_t>> slots_;
  std::uint64_t cursor_ = 0;  // the last tick that has expired
  std::size_t size_ = 0;
};

}  // namespace ibnem
