#pragma once

#include <functional>
#include <random>

#include "memory/mappings.h"

namespace ibnem::memory {

// Decides which mappings the monitor watches, and remembers them. Its costs do not grow with the
// number of the process's mappings.
class WatchList {
 public:
  // The kernel does not merge a watched mapping with a new one, and allows 65,530 by default.
  static constexpr std::size_t kMostMappings = 16384;
  // So many lines of the process's map may be read at once. Each miss earns some more.
  static constexpr std::int64_t kMostCredit = 65536;

  struct System {
    std::function<Mappings(Range)> find_mappings;
    std::function<std::optional<FileImage>(std::uintptr_t)> file_image_at;
    std::function<std::uintptr_t()> heap_end;
    std::function<bool(Range)> watch;
  };

  explicit WatchList(System system) : system_(std::move(system)) {}

  // For a miss. Returns whether a release of these pages will be reported from now on.
  bool cover(Range pages);
  void on_unmapped(Range range) { watched_.remove(range); }

 private:
  Mappings look_up(Range pages);
  bool watch_anonymous(Range pages, const Mappings& found);

  System system_;
  RangeSet watched_;
  std::int64_t credit_ = kMostCredit;
  std::uintptr_t spared_heap_end_ = 0;
  std::minstd_rand random_;
};

}  // namespace ibnem::memory
