// A file of NAME=VALUE lines, as administrators and their editors write them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/result.h"

namespace ibnem {

struct Assignment {
  std::string name;
  std::string value;
  std::string place;  // "FILE:LINE", or empty for the environment
};

struct SiteFile {
  std::vector<Assignment> assignments;
  std::vector<std::string> warnings;  // one for each line that was left out
};

SiteFile parse_site_file(std::string_view path, std::string bytes);
Result<SiteFile> read_site_file(const std::string& path);

}  // namespace ibnem
