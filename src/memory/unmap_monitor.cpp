#include "memory/unmap_monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <thread>

#include "support/text.h"
#include "support/valgrind.h"

// A cluster's headers are often older than its kernel, or than the nodes that the build will run
// on. These are the kernel's own values, from Linux 5.11 and 5.7. An older kernel refuses them.
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_WRITEPROTECT
struct uffdio_writeprotect {
  uffdio_range range;
  __u64 mode;
};
#define UFFDIO_WRITEPROTECT _IOWR(UFFDIO, 0x06, uffdio_writeprotect)
#endif

namespace ibnem::memory {
namespace {

// A forked child that kept the descriptor would keep the watch alive after our thread has gone,
// and our next munmap would then wait for ever.
std::atomic<int> descriptor_to_close_in_child = -1;

void close_in_child() {
  if (const int fd = descriptor_to_close_in_child.exchange(-1); fd >= 0) close(fd);
}

Result<UniqueFd> open_userfaultfd(std::uint64_t features) {
  constexpr int kFlags = O_CLOEXEC | O_NONBLOCK;
  UniqueFd fd(static_cast<int>(syscall(SYS_userfaultfd, kFlags | UFFD_USER_MODE_ONLY)));
  if (!fd && errno == EINVAL) fd = UniqueFd(static_cast<int>(syscall(SYS_userfaultfd, kFlags)));
  uffdio_api api{UFFD_API, features};
  if (!fd || ioctl(fd.get(), UFFDIO_API, &api) != 0) {
    return Error{concat("userfaultfd is not available: ", describe_errno(errno))};
  }
  return fd;
}

// Write-protect mode with nothing protected: we get the events, and never a page fault. The other
// modes would make the kernel's own first touch of a page fail, as in read(2) or ibv_reg_mr.
bool register_range(const UniqueFd& userfaultfd, Range range) {
  uffdio_register request{{range.start, range.size()}, UFFDIO_REGISTER_MODE_WP};
  return ioctl(userfaultfd.get(), UFFDIO_REGISTER, &request) == 0;
}

// Without write-protect mode a monitor could watch nothing. Only a trial tells: some kernels
// advertise the mode on architectures that lack it.
Result<UniqueFd> open_for_release_events() {
  // It runs one thread at a time, so munmap would wait for ever for ours to read the event.
  if (under_valgrind()) return Error{"valgrind is running"};
  // This descriptor asks for no events, or munmap would wait for somebody to read one.
  auto trial = open_userfaultfd(0);
  if (!trial) return trial.error();
  void* page = mmap(nullptr, page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const auto start = reinterpret_cast<std::uintptr_t>(page);
  const bool watched = page != MAP_FAILED && register_range(*trial, {start, start + page_size()});
  const int cause = errno;
  if (page != MAP_FAILED) munmap(page, page_size());
  if (watched) {
    return open_userfaultfd(UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                            UFFD_FEATURE_EVENT_REMAP);
  }
  if (cause != EINVAL) return Error{concat("userfaultfd cannot watch: ", describe_errno(cause))};
  return Error{
      "this kernel's userfaultfd has no write-protect mode, which came with Linux 5.7 on x86-64 "
      "and 6.10 on arm64"};
}

}  // namespace

Result<std::shared_ptr<UnmapMonitor>> UnmapMonitor::shared() {
  static std::mutex guard;
  static std::weak_ptr<UnmapMonitor> instance;
  static const int fork_handler_status = pthread_atfork(nullptr, nullptr, close_in_child);
  const std::lock_guard lock(guard);
  if (auto monitor = instance.lock()) return monitor;
  if (fork_handler_status != 0) return Error{"cannot install a fork handler"};

  auto events = open_for_release_events();
  if (!events) return events.error();
  auto stop = EventFd::create();
  if (!stop) return stop.error();
  auto monitor = std::make_shared<UnmapMonitor>(std::move(*events), std::move(*stop));
  auto thread = Thread::start("ibnem-monitor", [raw = monitor.get()] { raw->run(); });
  if (!thread) return thread.error();
  monitor->thread_ = std::move(*thread);
  descriptor_to_close_in_child = monitor->events_.get();
  instance = monitor;
  return monitor;
}

UnmapMonitor::~UnmapMonitor() {
  stopping_ = true;
  stop_.signal();
  thread_.join();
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
      entry.unmapped = event.event != UFFD_EVENT_REMOVE;
      ++written_;
    }
    reading_ = false;
  }
  // Ending a thread releases memory, which may be watched: so stop watching first.
  descriptor_to_close_in_child = -1;
  events_ = UniqueFd();
}

bool UnmapMonitor::watch(Range range) const {
  return register_range(events_, range);
}

// munmap frees its addresses before it reports, so another thread may already be using them again.
// For just that time the kernel answers this request, which is otherwise invalid, with EAGAIN.
bool UnmapMonitor::release_under_way() const {
  uffdio_writeprotect nothing{};
  return ioctl(events_.get(), UFFDIO_WRITEPROTECT, &nothing) != 0 && errno == EAGAIN;
}

bool UnmapMonitor::collect(std::uint64_t& cursor, std::vector<Release>& released) const {
  // The caller's own releases have been read by the time they return, and our threads release
  // nothing that the application could have had since.
  const bool settled = Thread::caller_is_alone() || !release_under_way();
  while (reading_) std::this_thread::yield();
  const std::uint64_t first = std::exchange(cursor, written_.load());
  for (std::uint64_t next = first; next != cursor && next - first < kRingSize; ++next) {
    const Entry& entry = ring_[next % kRingSize];
    released.push_back({{entry.start, entry.end}, entry.unmapped});
  }
  if (written_ - first >= kRingSize) released.assign(1, {{0, UINTPTR_MAX}, true});  // overrun
  return settled;
}

}  // namespace ibnem::memory
