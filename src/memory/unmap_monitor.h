#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "memory/range.h"
#include "support/system.h"
#include "support/thread.h"

namespace ibnem::memory {

// Learns from the kernel, by userfaultfd, when the pages of watched memory are released.
//
// A thread that releases such pages waits until the monitor's thread has read the event, and may
// hold malloc's lock meanwhile. So the monitor's thread only copies events into a ring.
class UnmapMonitor {
 public:
  struct Release {
    Range range;
    bool unmapped;  // and so no longer watched
  };

  // A mapping can have only one watcher, so a process shares one monitor. Fails where the
  // kernel would let it watch nothing.
  static Result<std::shared_ptr<UnmapMonitor>> shared();
  UnmapMonitor(UniqueFd events, EventFd stop)
      : events_(std::move(events)), stop_(std::move(stop)) {}
  ~UnmapMonitor();

  // The kernel passes over holes in the range, and also accepts shared memory, whose release it
  // does not always report.
  [[nodiscard]] bool watch(Range range) const;

  // Appends what was released since `cursor`, and advances it. Returns false if another thread is
  // in the middle of a release, in which case no earlier registration can be trusted for now.
  bool collect(std::uint64_t& cursor, std::vector<Release>& released) const;

 private:
  static constexpr std::size_t kRingSize = 1024;
  struct Entry {
    std::atomic<std::uintptr_t> start;
    std::atomic<std::uintptr_t> end;
    std::atomic<bool> unmapped;
  };

  void run();
  [[nodiscard]] bool release_under_way() const;

  UniqueFd events_;
  EventFd stop_;
  std::array<Entry, kRingSize> ring_{};
  std::atomic<std::uint64_t> written_ = 0;
  std::atomic<bool> reading_ = false;
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace ibnem::memory
