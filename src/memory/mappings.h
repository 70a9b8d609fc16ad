// What kind of memory lies at an address of this process.
#pragma once

#include <optional>
#include <vector>

#include "memory/range.h"

namespace ibnem::memory {

struct Mapping {
  enum class Kind {
    kAnonymous,  // and private, huge pages included. Only its release is always reported
    kPrivateFile,
    kShared,
  };

  Range range;
  Kind kind;
  bool accessible;
};

struct Mappings {
  std::vector<Mapping> under;   // in order, and with no gap. Empty if part of the range is unmapped
  std::optional<Mapping> next;  // if one adjoins them
  std::size_t cost = 0;         // of finding out, in lines of /proc/self/maps
};

// Before Linux 6.11 it has to read the process's map up to there.
Mappings find_mappings(Range range);

// The part of a loaded object's segment that comes from its file, in whole pages.
struct FileImage {
  Range range;
  bool of_program;  // and not of a library, which can be unloaded
};
std::optional<FileImage> file_image_at(std::uintptr_t address);

}  // namespace ibnem::memory
