// How fast one peer is sent segments. Every peer has these, so each is a few bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "support/clock.h"
#include "wire/segment.h"

namespace ibnem::flow {

// How many segments may be in flight. It doubles each round trip until the first loss, then grows
// by one, and halves at each loss.
class CongestionWindow {
 public:
  static constexpr std::uint32_t kFirst = 4;
  static constexpr std::uint32_t kMost = wire::SegmentHeader::kWindow;

  [[nodiscard]] std::uint32_t size() const { return std::min(size_, grant_); }

  void on_arrivals(std::uint32_t segments) {
    if (size_ < threshold_) {
      size_ = std::min<std::uint32_t>(size_ + segments, threshold_);
    } else if ((arrivals_ += segments) >= size_) {
      arrivals_ = 0;
      size_ = std::min<std::uint32_t>(size_ + 1, kMost);
    }
  }
  void on_loss() {
    size_ = threshold_ = std::max<std::uint32_t>(size() / 2, 1);
    arrivals_ = 0;
  }
  void on_grant(std::uint32_t segments) { grant_ = segments; }
  // What held for an earlier burst says little of the next.
  void on_idle() {
    threshold_ = std::max(threshold_, size_);
    size_ = std::min<std::uint32_t>(size_, kFirst);
  }

 private:
  std::uint8_t size_ = kFirst;
  std::uint8_t threshold_ = kMost;
  std::uint8_t arrivals_ = 0;  // since it last grew
  std::uint8_t grant_ = kMost;
};

// A receiver's grant: a sender's share of the receives, with a quarter to spare. UD has no
// receiver-not-ready, so without it the senders would find their shares only by losses.
inline std::uint32_t fair_grant(std::uint32_t receives, std::uint32_t senders) {
  return std::clamp(receives * 3 / 4 / std::max(senders, 1U), 3U, CongestionWindow::kMost);
}

// How many senders use their grants. One that stalls for credits or computes between bursts still
// holds its grant, so the count falls slowly, and a pause of any length is one period.
class ActiveSenders {
 public:
  static constexpr Duration kPeriod = 250ms;

  // For a sender that has asked for an acknowledgement. Its stream keeps the result, which is the
  // period in which it was last counted.
  std::uint8_t add(std::uint8_t counted_in) {
    if (counted_in != period_) ++present_;
    return period_;
  }
  std::uint32_t count(TimePoint now) {
    if (now >= period_ends_) {
      earlier_ = std::max(std::exchange(present_, 0), earlier_ * 3 / 4);
      period_ = period_ % UINT8_MAX + 1;
      period_ends_ = now + kPeriod;
    }
    return std::max(present_, earlier_);
  }

 private:
  TimePoint period_ends_{};
  std::uint32_t present_ = 0;
  std::uint32_t earlier_ = 0;
  std::uint8_t period_ = 1;  // never 0
};

// The smoothed round trip and its deviation, with the gains of RFC 6298.
class RoundTrip {
 public:
  void on_sample(Duration measured) {
    const int sample = std::clamp<Duration::rep>(measured / kUnit, 1, UINT16_MAX);
    const bool first = mean_ == 0;
    deviation_ = first ? sample / 2 : (3 * deviation_ + std::abs(sample - mean_)) / 4;
    mean_ = first ? sample : std::max((7 * mean_ + sample) / 8, 1);
  }
  // After which an answer that was asked for is overdue.
  [[nodiscard]] Duration timeout() const {
    return mean_ == 0 ? kUnmeasured : std::max<Duration>(kUnit * (mean_ + 4 * deviation_), kLeast);
  }

 private:
  static constexpr Duration kUnit = 8us;
  static constexpr Duration kLeast = 200us;
  static constexpr Duration kUnmeasured = 100ms;

  std::uint16_t mean_ = 0;
  std::uint16_t deviation_ = 0;
};

}  // namespace ibnem::flow
