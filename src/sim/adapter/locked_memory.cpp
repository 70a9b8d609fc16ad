#include "sim/adapter/locked_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include "sim/adapter/objects.h"
#include "sim/adapter/queue_sizes.h"

namespace ibnem::sim {
namespace {

// By host, because one test process may stand for several.
std::array<std::uint64_t, kMaxHosts> pinned_bytes;

}  // namespace

std::uint64_t pin_limit(const OpenDevice& device) {
  if (device.adapter->memlock != Adapter::kFollowRlimit) return device.adapter->memlock;
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

bool pin(OpenDevice& device, std::uint64_t bytes) {
  std::uint64_t& pinned = pinned_bytes[device.adapter->host];
  if (pinned + bytes > pin_limit(device)) return false;
  pinned += bytes;
  device.pinned_bytes += bytes;
  return true;
}

void unpin(OpenDevice& device, std::uint64_t bytes) {
  pinned_bytes[device.adapter->host] -= bytes;
  device.pinned_bytes -= bytes;
}

bool QueueMemory::reserve(OpenDevice& device, std::uint64_t bytes) {
  bytes = round_up(bytes, getpagesize());
  const Guard guard(fabric->control);
  if (device.adapter->driver.pins_queues && !pin(device, bytes)) {
    errno = ENOMEM;
    return false;
  }
  device.shared->queue_bytes += bytes;
  Usage& usage = device.adapter->usage;
  usage.peak_queue_bytes.note(usage.queue_bytes += bytes);
  device_ = &device;
  bytes_ = bytes;
  return true;
}

QueueMemory::~QueueMemory() {
  if (device_ == nullptr) return;
  const Guard guard(fabric->control);
  if (device_->adapter->driver.pins_queues) unpin(*device_, bytes_);
  device_->shared->queue_bytes -= bytes_;
  device_->adapter->usage.queue_bytes -= bytes_;
}

}  // namespace ibnem::sim
