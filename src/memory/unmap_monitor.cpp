#include "memory/unmap_monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <mutex>

#include "support/text.h"

namespace ibnem::memory {
namespace {

// A forked child that kept the descriptor would keep the watch alive after our thread has gone,
// and our next munmap would then wait for ever.
std::atomic<int> descriptor_to_close_in_child = -1;

void close_in_child() {
  if (const int fd = descriptor_to_close_in_child.exchange(-1); fd >= 0) close(fd);
}

Result<UniqueFd> open_userfaultfd() {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  UniqueFd fd(static_cast<int>(syscall(SYS_userfaultfd, kFlags | UFFD_USER_MODE_ONLY)));
  if (!fd && errno == EINVAL) fd = UniqueFd(static_cast<int>(syscall(SYS_userfaultfd, kFlags)));
  uffdio_api api{UFFD_API,
                 UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP};
  if (!fd || ioctl(fd.get(), UFFDIO_API, &api) != 0) {
    return Error{concat("userfaultfd is not available: ", describe_errno(errno))};
  }
  return fd;
}

// The run of private anonymous mappings that covers `range`.
std::optional<Range> anonymous_mappings(Range range) {
  std::ifstream maps("/proc/self/maps");
  std::optional<Range> run;
  for (std::string line; std::getline(maps, line);) {
    Range mapping{};
    char sharing = 0;
    std::uint64_t inode = 0;
    if (std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %*3c%c %*s %*s %" SCNu64,
                    &mapping.start, &mapping.end, &sharing, &inode) != 4) {
      return {};
    }
    if (mapping.end <= range.start) continue;
    if (sharing != 'p' || inode != 0 || mapping.start > (run ? run->end : range.start)) return {};
    run = Range{run ? run->start : mapping.start, mapping.end};
    if (run->contains(range)) return run;
  }
  return {};
}

}  // namespace

Result<std::shared_ptr<UnmapMonitor>> UnmapMonitor::shared() {
  static std::mutex guard;
  static std::weak_ptr<UnmapMonitor> instance;
  static const int fork_handler_status = pthread_atfork(nullptr, nullptr, close_in_child);
  const std::lock_guard lock(guard);
  if (auto monitor = instance.lock()) return monitor;
  if (fork_handler_status != 0) return Error{"cannot install a fork handler"};

  auto events = open_userfaultfd();
  if (!events) return events.error();
  auto stop = Doorbell::create();
  if (!stop) return stop.error();
  auto monitor = std::make_shared<UnmapMonitor>(std::move(*events), std::move(*stop));
  auto thread = start_thread("ibnem-monitor", [raw = monitor.get()] { raw->run(); });
  if (!thread) return thread.error();
  monitor->thread_ = std::move(*thread);
  descriptor_to_close_in_child = monitor->events_.get();
  instance = monitor;
  return monitor;
}

UnmapMonitor::~UnmapMonitor() {
  stopping_ = true;
  stop_.ring();
  if (thread_.joinable()) thread_.join();
}

void UnmapMonitor::run() {
  std::array<pollfd, 2> sources{{{events_.get(), POLLIN, 0}, {stop_.fd(), POLLIN, 0}}};
  while (poll(sources.data(), sources.size(), -1) < 0 || !stopping_) {
    // The releasing call returns as soon as its event is read. The flag covers the gap from then
    // until the event is in the ring.
    reading_ = true;
    uffd_msg event{};
    if (read(events_.get(), &event, sizeof event) == sizeof event) {
      const bool moved = event.event == UFFD_EVENT_REMAP;
      Entry& entry = ring_[written_ % kRingSize];
      entry.start = moved ? event.arg.remap.from : event.arg.remove.start;
      entry.end = moved ? event.arg.remap.from + event.arg.remap.len : event.arg.remove.end;
      ++written_;
    }
    reading_ = false;
  }
  // Ending a thread releases memory, which may be watched: so stop watching first.
  descriptor_to_close_in_child = -1;
  events_ = UniqueFd();
}

std::optional<Range> UnmapMonitor::watch(Range range) const {
  const auto mappings = anonymous_mappings(range);
  if (!mappings) return {};
  // Write-protect mode with nothing protected: we get the events, and never a page fault.
  uffdio_register request{{mappings->start, mappings->size()}, UFFDIO_REGISTER_MODE_WP};
  if (ioctl(events_.get(), UFFDIO_REGISTER, &request) != 0) return {};
  return mappings;
}

// munmap frees its addresses before it reports, so another thread may already be using them again.
// For just that time the kernel answers this request, which is otherwise invalid, with EAGAIN.
bool UnmapMonitor::release_under_way() const {
  uffdio_writeprotect nothing{};
  return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
}

bool UnmapMonitor::collect(std::uint64_t& cursor, std::vector<Range>& released) const {
  const bool settled = !release_under_way();
  while (reading_) std::this_thread::yield();
  const std::uint64_t first = std::exchange(cursor, written_.load());
  for (std::uint64_t next = first; next != cursor && next - first < kRingSize; ++next) {
    released.push_back({ring_[next % kRingSize].start, ring_[next % kRingSize].end});
  }
  if (written_ - first >= kRingSize) released.assign({{0, UINTPTR_MAX}});  // overrun
  return settled;
}

}  // namespace ibnem::memory
