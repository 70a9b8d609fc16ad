#pragma once

#include <list>
#include <map>
#include <memory>
#include <vector>

#include "memory/registration.h"
#include "memory/unmap_monitor.h"
#include "memory/watch_list.h"
#include "support/counters.h"

namespace ibnem::memory {

// Registers the application's buffers, and keeps those whose release the monitor can see.
// A transfer holds its own share of a registration, so eviction never disturbs it.
// Not thread-safe.
class RegistrationCache {
 public:
  enum class Use { kSource, kDestination };
  struct Limits {
    std::size_t entries;
    std::uint64_t bytes;
  };

  // With no monitor nothing is kept.
  RegistrationCache(std::shared_ptr<UnmapMonitor> monitor, Limits limits, Counters& counters);

  // Null if the buffer cannot be registered with all devices of the bit mask.
  std::shared_ptr<Registration> acquire(const void* buffer, std::size_t bytes, Use use,
                                        const verbs::Devices& devices, unsigned adapters = ~0U);
  void clear();
  [[nodiscard]] bool keeps_any() const { return monitor_ != nullptr; }

 private:
  struct Entry {
    Use use;
    Range range;
    std::shared_ptr<Registration> registration;
  };
  using Entries = std::list<Entry>;  // least recently used first
  // By start. No entry contains another, so the ends are in order too.
  using Index = std::map<std::uintptr_t, Entries::iterator>;

  Index& index(Use use) { return indexes_[static_cast<int>(use)]; }
  bool add_or_evict(Registration& registration, const verbs::Devices& devices, unsigned adapters);
  bool apply_releases();
  std::shared_ptr<Registration> find(Range range, Use use);
  void insert(Entry entry);
  void erase(Entries::iterator entry);

  std::shared_ptr<UnmapMonitor> monitor_;
  Limits limits_;
  Counters& counters_;
  Entries entries_;
  std::array<Index, 2> indexes_;
  std::uint64_t bytes_ = 0;
  std::uint64_t cursor_ = 0;
  WatchList watched_;
  // The least size that did not fit even beside an empty cache. Nothing is evicted for such.
  std::size_t hopeless_bytes_ = SIZE_MAX;
};

}  // namespace ibnem::memory
