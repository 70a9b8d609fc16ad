#include "support/counter_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "support/settings.h"
#include "support/text.h"

namespace ibnem {
namespace {

bool write_new_file(const std::string& path, const std::string& text) {
  std::FILE* file = std::fopen(path.c_str(), "wxe");
  if (file == nullptr) return false;
  const bool written = std::fputs(text.c_str(), file) >= 0;
  return std::fclose(file) == 0 && written;
}

// Ranks repeat across spawned groups, and process ids across jobs.
std::string unused_path(const std::string& stem) {
  std::string path = concat(stem, ".json");
  for (int copy = 2; access(path.c_str(), F_OK) == 0; ++copy) {
    path = concat(stem, "-", copy, ".json");
  }
  return path;
}

}  // namespace

CounterFile::CounterFile(std::string folder, const Member& member)
    : folder_(std::move(folder)),
      stem_(concat("rank", member.rank, "-", member.host, "-", getpid())) {}

Status CounterFile::replace(const std::string& text) {
  std::error_code ignored;  // opening the file reports the same cause
  std::filesystem::create_directories(folder_, ignored);
  const std::string path = path_.empty() ? unused_path(concat(folder_, "/", stem_)) : path_;
  const std::string draft = concat(folder_, "/.", stem_, ".new");
  std::filesystem::remove(draft, ignored);
  if (write_new_file(draft, text) && std::rename(draft.c_str(), path.c_str()) == 0) {
    path_ = path;
    return {};
  }
  const std::string cause = describe_errno(errno);
  std::filesystem::remove(draft, ignored);
  return Error{concat("cannot write its counters in ", folder_, ": ", cause, ". Set ",
                      kSettingPrefix, "STATS_DIR to a folder that it can write.")};
}

}  // namespace ibnem
