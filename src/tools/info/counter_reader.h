// Finds and reads counter files, of any format.
#pragma once

#include <functional>

#include "support/record.h"
#include "support/result.h"

namespace ibnem::info {

// A file of format 1 says nothing of its job, so its folder stands for the group.
struct StoredRecord : Record {
  std::string release;
};

// Passes on each *.json in these files and trees, once, and holds only one at a time.
void read_counter_files(const std::vector<std::string>& roots,
                        const std::function<void(const StoredRecord&)>& take,
                        const std::function<void(const std::string& complaint)>& skip);

}  // namespace ibnem::info
