#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "support/system.h"

namespace ibnem::memory {

struct Range {
  std::uintptr_t start;
  std::uintptr_t end;

  [[nodiscard]] std::size_t size() const { return end - start; }
  [[nodiscard]] bool contains(Range other) const {
    return start <= other.start && other.end <= end;
  }
  [[nodiscard]] bool overlaps(Range other) const { return start < other.end && other.start < end; }
};

// Learns from the kernel, by userfaultfd, when the pages of watched memory are released.
//
// A thread that releases such pages waits until the monitor's thread has read the event, and may
// hold malloc's lock meanwhile. So the monitor's thread only copies events into a ring.
class UnmapMonitor {
 public:
  // A mapping can have only one watcher, so a process shares one monitor. Fails where the
  // kernel would let it watch nothing.
  static Result<std::shared_ptr<UnmapMonitor>> shared();
  UnmapMonitor(UniqueFd events, EventFd stop)
      : events_(std::move(events)), stop_(std::move(stop)) {}
  ~UnmapMonitor();

  // Watches the whole of each mapping under `range`: watching a part would split the mapping, and
  // the application's mremap of it would fail. Returns what is now watched, or nothing if some of
  // `range` is not private anonymous memory, whose release alone is always reported.
  [[nodiscard]] std::optional<Range> watch(Range range) const;

  // Appends what was released since `cursor`, and advances it. Returns false if another thread is
  // in the middle of a release, in which case no earlier registration can be trusted for now.
  bool collect(std::uint64_t& cursor, std::vector<Range>& released) const;

 private:
  static constexpr std::size_t kRingSize = 1024;
  struct Entry {
    std::atomic<std::uintptr_t> start;
    std::atomic<std::uintptr_t> end;
  };

  void run();
  [[nodiscard]] bool release_under_way() const;

  UniqueFd events_;
  EventFd stop_;
  std::array<Entry, kRingSize> ring_{};
  std::atomic<std::uint64_t> written_ = 0;
  std::atomic<bool> reading_ = false;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace ibnem::memory
