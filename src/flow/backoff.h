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

  void schedule(TimePoint now, Random& random) {
    const Duration nominal = std::min<Duration>(kFirst * (1U << std::min(attempts_++, 10U)), kCap);
    std::uniform_int_distribution<Duration::rep> jitter(0, nominal.count() / 2);
    due_ = now + nominal * 3 / 4 + Duration(jitter(random));
  }
  void reset() { *this = Backoff(); }

  // Long past until something is scheduled.
  [[nodiscard]] TimePoint due() const { return due_; }
  [[nodiscard]] unsigned attempts() const { return attempts_; }

 private:
  TimePoint due_{};
  unsigned attempts_ = 0;
};

}  // namespace ibnem::flow
