#pragma once

#include <algorithm>
#include <optional>

#include "support/clock.h"

namespace ibnem::flow {

// When the progress thread looks again. Nothing tells it that the application has left MPI, so it
// looks on a timer, ever more seldom while it is not needed. Once the application is away, each
// completion wakes it.
class AsyncPace {
 public:
  static constexpr Duration kShortestTick = 100us;
  static constexpr Duration kLongestTick = 2ms;
  static constexpr Duration kLongestNap = 4ms;

  // What a look has found.
  enum class Found {
    kInsideMpi,
    kJustLeft,  // the application has polled since the last look, and left nothing to do
    kAway,
    kWork,
  };
  enum class Events { kNone, kSolicited, kAll };
  struct Plan {
    Events events;
    std::optional<Duration> timer;
  };

  // A deaf thread has work that comes through shared memory, with no event.
  explicit AsyncPace(bool deaf) : deaf_(deaf) {}

  // It is restless if it has work that no packet may announce, or a packet has just come.
  Plan next(Found found, bool restless) {
    if (found == Found::kAway || found == Found::kWork) {
      tick_ = kShortestTick;
      const Duration longer = nap_ + (nap_ < 800us ? nap_ : nap_ / 256);
      nap_ = found == Found::kWork ? kShortestTick : std::min(longer, kLongestNap);
      return {Events::kAll, deaf_ ? std::optional(nap_) : std::nullopt};
    }
    tick_ =
        std::clamp(found == Found::kJustLeft ? tick_ / 2 : tick_ * 2, kShortestTick, kLongestTick);
    if (restless || deaf_) return {Events::kNone, tick_};
    return {Events::kSolicited, std::nullopt};
  }

  [[nodiscard]] Duration tick() const { return tick_; }

 private:
  bool deaf_;
  Duration tick_ = kShortestTick;
  Duration nap_ = kShortestTick;
};

}  // namespace ibnem::flow
