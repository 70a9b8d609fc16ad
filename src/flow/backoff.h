#pragma once

#include <algorithm>
#include <random>

#include "support/clock.h"

namespace ibnem::flow {

using Random = std::minstd_rand;

// A retry timer that doubles up to a cap. Jitter keeps a job's ranks from retrying in step.
class Backoff {
 public:
  static constexpr Duration kFirst = 10ms;
  static constexpr Duration kCap = 1s;

  void schedule(TimePoint now, Random& random, Duration cap = kCap) {
    const Duration nominal = std::min<Duration>(kFirst * (1U << std::min(attempts(), 10U)), cap);
    ++attempts_;
    if (attempts_ == 0) attempts_ = kAttemptsAfterWrap;
    std::uniform_int_distribution<Duration::rep> jitter(0, nominal.count() / 2);
    const TimePoint due = now + nominal * 3 / 4 + Duration(jitter(random));
    due_ = std::chrono::ceil<Tick>(due.time_since_epoch()).count();
  }
  void reset() { *this = Backoff(); }

  // Long past until something is scheduled.
  [[nodiscard]] TimePoint due() const { return TimePoint(Tick(due_)); }
  [[nodiscard]] unsigned attempts() const { return attempts_; }

 private:
  using Tick = std::chrono::microseconds;
  static constexpr unsigned kAttemptsAfterWrap = 512;

  // One word, since every connection has two of these. The time lasts for five centuries.
  std::uint64_t due_ : 54 = 0;
  std::uint64_t attempts_ : 10 = 0;
};

}  // namespace ibnem::flow
