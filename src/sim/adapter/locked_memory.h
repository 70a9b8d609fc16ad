// The locked-memory limit, and what counts against it.
#pragma once

#include <cstdint>
#include <utility>

namespace ibnem::sim {

struct OpenDevice;

// The most that this process may pin.
std::uint64_t pin_limit(const OpenDevice& device);
// These need Fabric::control. pin() returns false if the limit would be passed.
bool pin(OpenDevice& device, std::uint64_t bytes);
void unpin(OpenDevice& device, std::uint64_t bytes);

// The pages of one queue. Reserving them and giving them back take Fabric::control.
class QueueMemory {
 public:
  QueueMemory() = default;
  ~QueueMemory();
  QueueMemory(const QueueMemory&) = delete;
  QueueMemory& operator=(const QueueMemory&) = delete;

  // Once only. False, with errno set, if the limit would be passed.
  bool reserve(OpenDevice& device, std::uint64_t bytes);
  void swap(QueueMemory& other) {
    std::swap(device_, other.device_);
    std::swap(bytes_, other.bytes_);
  }

 private:
  OpenDevice* device_ = nullptr;
  std::uint64_t bytes_ = 0;
};

}  // namespace ibnem::sim
