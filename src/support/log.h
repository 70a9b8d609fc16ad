#pragma once

#include <string>
#include <string_view>

#include "support/clock.h"

namespace ibnem {

// Writes lines of the form "ibnem: rank 3 on node17 <what happened>" to standard error.
class Log {
 public:
  Log(int rank, std::string_view host);

  void say(std::string_view what) const;
  // For events that a bad fabric repeats: past a burst, lines are counted instead of written.
  // Not thread-safe.
  void say_limited(std::string_view what, TimePoint now);
  [[nodiscard]] const std::string& who() const { return who_; }

  static constexpr unsigned kBurst = 10;
  static constexpr Duration kPeriod = 30s;

 private:
  std::string who_;
  TimePoint period_ends_{};
  unsigned written_ = 0;
  unsigned withheld_ = 0;
};

}  // namespace ibnem
