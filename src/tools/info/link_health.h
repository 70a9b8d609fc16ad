// What ibnem-info --check can tell of a link with no traffic on it.
#pragma once

#include "support/clock.h"
#include "tools/info/check.h"

namespace ibnem::info {

// Warns of active ports that are slower than their fellows, or than MIN_GIGABITS.
std::vector<Finding> check_speeds(const Node& node);

// The error counters that sysfs has for the chosen ports, from now on.
class ErrorWatch {
 public:
  explicit ErrorWatch(const verbs::Selection& selection);
  // Warns of those that have risen. If there are any to watch, it first lets a second pass.
  [[nodiscard]] std::vector<Finding> finish() const;

 private:
  struct Reading {
    std::string port;
    std::string path;
    std::uint64_t count;
  };

  std::vector<Reading> readings_;
  TimePoint began_ = Clock::now();
};

}  // namespace ibnem::info
