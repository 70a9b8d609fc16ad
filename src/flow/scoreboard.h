#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "flow/credit_window.h"
#include "wire/segment.h"

namespace ibnem::flow {

// Which of a sender's unacknowledged segments have arrived, and which are lost. One is lost if
// several that left after it have arrived, or a probe that left after it has been answered.
class Scoreboard {
 public:
  static constexpr std::uint32_t kSize = wire::SegmentHeader::kWindow;
  static constexpr std::int32_t kReordering = 3;

  struct News {
    std::uint32_t arrived = 0;
    bool loss = false;
  };

  void reset(std::uint32_t first) {
    oldest_ = first;
    size_ = in_flight_ = arrived_ = lost_ = resent_ = 0;
    newest_arrival_ = last_probe_ = stamp_;
  }

  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] bool full() const { return size_ == kSize; }
  [[nodiscard]] std::uint32_t oldest() const { return oldest_; }
  // Those that have neither arrived nor been lost.
  [[nodiscard]] std::uint32_t in_flight() const { return in_flight_; }
  [[nodiscard]] bool has_lost() const { return lost_ != 0; }

  // Of the next number.
  void on_sent() {
    stamps_[(oldest_ + size_++) % kSize] = ++stamp_;
    ++in_flight_;
  }
  // Returns the number of the oldest that is lost, which is in flight again.
  std::uint32_t resend() {
    const int place = std::countr_zero(lost_);
    lost_ &= lost_ - 1;
    resent_ |= 1U << place;
    stamps_[(oldest_ + place) % kSize] = ++stamp_;
    ++in_flight_;
    return oldest_ + place;
  }
  void on_probe() { last_probe_ = stamp_; }

  // An acknowledgement that is older than the last one is ignored.
  News on_ack(std::uint32_t expected, std::uint32_t early, bool answers_probe) {
    const std::uint32_t passed = expected - oldest_;
    if (passed > size_) return {};
    const std::uint32_t fresh =
        (lowest(passed) | std::uint64_t{early} << passed) & lowest(size_) & ~arrived_;
    // Nobody knows which copy of a segment that was resent has arrived.
    if (const std::uint32_t sent_once = fresh & ~resent_) {
      const std::uint32_t stamp = stamps_[(oldest_ + std::bit_width(sent_once) - 1) % kSize];
      if (lead(stamp, newest_arrival_) > 0) newest_arrival_ = stamp;
    }
    arrived_ = std::uint64_t{arrived_ | fresh} >> passed;
    lost_ = std::uint64_t{lost_ & ~fresh} >> passed;
    resent_ = std::uint64_t{resent_} >> passed;
    oldest_ = expected;
    size_ -= passed;
    const bool loss = (arrived_ != 0 || answers_probe) && mark_losses(answers_probe);
    in_flight_ = size_ - std::popcount(arrived_ | lost_);
    return {static_cast<std::uint32_t>(std::popcount(fresh)), loss};
  }

 private:
  static std::uint64_t lowest(std::uint32_t bits) { return (std::uint64_t{1} << bits) - 1; }

  bool mark_losses(bool answers_probe) {
    const std::uint32_t before = lost_;
    for (std::uint32_t place = 0; place < size_; ++place) {
      const std::uint32_t stamp = stamps_[(oldest_ + place) % kSize];
      if (lead(newest_arrival_, stamp) >= kReordering ||
          (answers_probe && lead(last_probe_, stamp) >= 0)) {
        lost_ |= 1U << place & ~arrived_;
      }
    }
    return lost_ != before;
  }

  std::uint32_t oldest_ = 0;
  std::uint32_t size_ = 0;
  std::uint32_t in_flight_ = 0;
  // A bit for each segment, from the oldest.
  std::uint32_t arrived_ = 0;
  std::uint32_t lost_ = 0;
  std::uint32_t resent_ = 0;
  // A stamp says when something left, by counting all that have.
  std::uint32_t stamp_ = 0;
  std::uint32_t newest_arrival_ = 0;
  std::uint32_t last_probe_ = 0;
  std::array<std::uint32_t, kSize> stamps_{};  // by number
};

}  // namespace ibnem::flow
