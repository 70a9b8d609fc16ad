#pragma once

#include <algorithm>

#include "support/clock.h"

namespace ibnem::flow {

// When a rank replaces its counter file. All ranks write after the first interval. Then the gaps
// double, and the ranks take turns within them.
class WritePace {
 public:
  static constexpr int kMostIntervals = 32;
  static constexpr int kFilesASecond = 100;  // of a whole job

  WritePace(Duration interval, int rank, int size)
      : gap_(interval),
        least_(Duration(1s) * size / kFilesASecond),
        most_(std::max(interval * kMostIntervals, least_)),
        turn_(static_cast<double>(rank) / std::max(size, 1)) {}

  // From the start until the first write, and then from each until the next.
  Duration next() {
    if (writes_++ == 0) return gap_;
    gap_ = std::clamp(2 * gap_, least_, most_);
    return gap_ + std::chrono::duration_cast<Duration>(least_ * (writes_ == 2 ? turn_ : 0));
  }

 private:
  Duration gap_;
  Duration least_;
  Duration most_;
  double turn_;
  unsigned writes_ = 0;
};

}  // namespace ibnem::flow
