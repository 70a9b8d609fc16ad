#pragma once

#include <string>
#include <string_view>

#include "support/clock.h"
#include "support/member.h"

namespace ibnem {

// Writes lines of the form "ibnem: rank 3 on node17 <what happened> [<time> job <id>]" to standard
// error. One about a port also has that port's GUID, by which a switch's log knows it.
class Log {
 public:
  explicit Log(const Member& member, bool to_syslog = false);

  void say(std::string_view what, std::uint64_t guid = 0) const;
  // For events that a bad fabric repeats: past a burst, lines are counted instead of written.
  // Not thread-safe.
  void say_limited(std::string_view what, TimePoint now, std::uint64_t guid = 0);
  [[nodiscard]] const std::string& who() const { return who_; }

  static constexpr unsigned kBurst = 10;
  static constexpr Duration kPeriod = 30s;

 private:
  std::string who_;
  std::string job_;
  bool to_syslog_;
  TimePoint period_ends_{};
  unsigned written_ = 0;
  unsigned withheld_ = 0;
};

}  // namespace ibnem
