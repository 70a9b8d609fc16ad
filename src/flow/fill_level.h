#pragma once

#include <algorithm>
#include <cstdint>

#include "support/clock.h"

namespace ibnem::flow {

// How many receives one SRQ should hold. Doubles under pressure, halves when quiet.
class FillLevel {
 public:
  static constexpr Duration kQuiet = 1s;
  static constexpr std::uint32_t kChain = 16;

  // Lowers `first` and `limit` to fit a small capacity, which must be at least 2.
  FillLevel(std::uint32_t first, std::uint32_t limit, std::uint32_t capacity)
      : first_(std::min(first, capacity)),
        limit_(first <= capacity ? limit : std::clamp(limit, 1U, std::max(capacity / 4, 1U))),
        capacity_(capacity) {
    set(first_);
  }

  void on_limit_event(TimePoint now) {
    set(std::min(2 * level_, capacity_));
    changed_ = now;
  }

  // The level is in use, though no limit event says so.
  void hold(TimePoint now) { changed_ = now; }

  void on_tick(TimePoint now) {
    if (now - changed_ < kQuiet) return;
    set(std::max(level_ / 2, first_));
    changed_ = now;
  }

  [[nodiscard]] std::uint32_t deficit(std::uint32_t posted) const {
    return level_ > posted ? level_ - posted : 0;
  }
  // The polling thread waits for a chain's worth, but reposts well before the limit.
  [[nodiscard]] bool repost_due(std::uint32_t posted) const { return posted <= watermark_; }

  [[nodiscard]] bool raised() const { return level_ > first_; }
  [[nodiscard]] std::uint32_t level() const { return level_; }
  [[nodiscard]] std::uint32_t limit() const { return limit_; }
  [[nodiscard]] std::uint32_t capacity() const { return capacity_; }

 private:
  void set(std::uint32_t level) {
    level_ = level;
    watermark_ = level - std::clamp((level - limit_) / 2, 1U, kChain);
  }

  std::uint32_t first_;
  std::uint32_t limit_;
  std::uint32_t capacity_;
  std::uint32_t level_ = 0;
  std::uint32_t watermark_ = 0;
  TimePoint changed_{};
};

}  // namespace ibnem::flow
