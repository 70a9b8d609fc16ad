#pragma once

#include <algorithm>

#include "support/clock.h"

namespace ibnem::flow {

// What a rank does between polls that find nothing: it spins, then yields, then sleeps.
class Idleness {
 public:
  static constexpr Duration kFirstSleep = 5ms;
  static constexpr Duration kLongestSleep = 2s;
  static constexpr Duration kLongestDeafSleep = 1ms;
  // After a yield that nobody wanted. A message that arrives during the system call waits for it.
  static constexpr unsigned kPollsBetweenYields = 500;

  // It is crowded for good if the node has more ranks than processors.
  explicit Idleness(bool oversubscribed) : oversubscribed_(oversubscribed) { adapt(); }

  // A rank cannot see how the others are bound, but it can see who takes its core when it yields.
  [[nodiscard]] bool learns_from_yields() const { return !oversubscribed_; }
  void on_yield(bool core_was_taken) {
    rivalry_ = std::clamp(rivalry_ + (core_was_taken ? 1 : -1), 0, 2 * kCrowded);
    adapt();
    until_yield_ = core_was_taken || crowded() ? 0 : kPollsBetweenYields;
  }

  void reset() { polls_ = until_yield_ = 0; }

  // Counts an empty poll, and returns whether to go straight on to the next.
  bool spins() {
    if (polls_ < spins_) {
      ++polls_;
      stay_awake();
      return true;
    }
    if (until_yield_ == 0) return false;
    --until_yield_;
    return true;
  }

  // Once it no longer spins: how long to sleep, or zero to yield. A sleep is deaf if the wait can
  // end by something that does not wake it, and then it adds under half a percent to the wait.
  // Any other only lets the caller look at its own timers, ever more seldom.
  Duration rest(TimePoint now, bool deaf) {
    since_ = std::min(since_, now);
    sleepy_ = now - since_ >= wakeful_;
    if (!sleepy_) return {};
    return deaf ? std::clamp<Duration>((now - since_) / 256, 100us, kLongestDeafSleep)
                : std::clamp(now - since_ - wakeful_, kFirstSleep, kLongestSleep);
  }

  // For a caller that may have work of its own between polls.
  void stay_awake() {
    since_ = kNever;
    sleepy_ = false;
  }
  [[nodiscard]] bool sleepy() const { return polls_ >= spins_ && sleepy_; }

 private:
  static constexpr int kCrowded = 8;

  [[nodiscard]] bool crowded() const { return oversubscribed_ || rivalry_ >= kCrowded; }

  // Even with a core to itself a rank yields in the end, since its service threads may be bound to
  // the same one. It is slow to sleep, because along a chain of ranks the wake-ups add up.
  void adapt() {
    spins_ = crowded() ? 4 : 4000;
    wakeful_ = crowded() ? 1ms : 20ms;
  }

  bool oversubscribed_;
  int rivalry_ = 0;
  unsigned spins_ = 0;
  Duration wakeful_{};
  unsigned polls_ = 0;
  unsigned until_yield_ = 0;
  TimePoint since_ = kNever;
  bool sleepy_ = false;
};

}  // namespace ibnem::flow
