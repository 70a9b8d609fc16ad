// Who a process is within its job, as its logs and its counter file name it.
#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

namespace ibnem {

struct Member {
  // Of the calling process. The job's id is its scheduler's, or else made from the group.
  static Member of_this_process(int rank, int size, std::uint64_t group);

  int rank = 0;
  int size = 0;
  std::uint64_t group = 0;  // tells apart the launches and spawned groups of one job
  std::string host;
  std::string job;
  std::string user;
};

// STATS_DIR, with %j, %u, %d and %% filled in. No value can add a folder to the path.
std::string expand_folder(std::string_view pattern, const Member& member, std::time_t now);

}  // namespace ibnem
