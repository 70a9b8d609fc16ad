#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "support/counters.h"
#include "support/system.h"
#include "support/text.h"

namespace ibnem {

Status write_counters(const Counters& counters, const LinkFaults& faults, const std::string& folder,
                      int rank) {
  nlohmann::json object{{"rank", rank}};
  for (const Counter& counter : counter_table()) object[counter.name] = counters.*counter.member;
  for (const auto& [link, count] : faults) object[concat(kLinkFaultPrefix, link)] = count;
  const std::string text = object.dump(1, ' ', false, nlohmann::json::error_handler_t::replace);

  std::error_code ignored;  // opening the file reports the same cause
  std::filesystem::create_directories(folder, ignored);
  // Ranks repeat across spawned groups, and process ids across jobs: never overwrite.
  const std::string stem = concat(folder, "/rank", rank, "-", host_name(), "-", getpid());
  std::FILE* file = std::fopen(concat(stem, ".json").c_str(), "wxe");
  for (int copy = 2; file == nullptr && errno == EEXIST; ++copy) {
    file = std::fopen(concat(stem, "-", copy, ".json").c_str(), "wxe");
  }
  if (file != nullptr) {
    const bool written = std::fputs((text + "\n").c_str(), file) >= 0;
    if (std::fclose(file) == 0 && written) return {};
  }
  return Error{concat("cannot write its counters in ", folder, ": ", describe_errno(errno),
                      ". Set MPIR_CVAR_NEMESIS_IB_STATS_DIR to a folder that it can write.")};
}

}  // namespace ibnem
