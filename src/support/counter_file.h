#pragma once

#include "support/member.h"
#include "support/result.h"

namespace ibnem {

// A process's file in STATS_DIR. A reader finds it whole or not at all.
class CounterFile {
 public:
  CounterFile(std::string folder, const Member& member);

  // If that fails, the last text stays.
  Status replace(const std::string& text);

 private:
  std::string folder_;
  std::string stem_;
  std::string path_;  // once it has been written
};

}  // namespace ibnem
