#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "verbs/device.h"

namespace ibnem::memory {

// A range of memory, registered with some of the process's adapters.
class Registration {
 public:
  Registration(const void* start, std::size_t bytes, int access)
      : start_(const_cast<void*>(start)), bytes_(bytes), access_(access) {}

  // One adapter's hold on the range.
  struct Mr {
    std::shared_ptr<verbs::Device> device;
    verbs::MemoryRegion region;
  };

  // Registers with each of `devices` that is not null. Stops at the first failure.
  Status add(const verbs::Devices& devices);

  // In two steps, so that the slow one can run outside a lock. Returns the pin it replaces.
  [[nodiscard]] Result<Mr> make_mr(const std::shared_ptr<verbs::Device>& device) const;
  Mr exchange(unsigned adapter, Mr mr);

  [[nodiscard]] const ibv_mr* region(unsigned adapter) const { return mrs_[adapter].region.get(); }
  // False too if the adapter was reopened since.
  [[nodiscard]] bool valid_on(unsigned adapter, const verbs::Device* device) const {
    return device != nullptr && mrs_[adapter].device.get() == device;
  }

 private:
  void* start_;
  std::size_t bytes_;
  int access_;
  std::array<Mr, verbs::kMaxAdapters> mrs_;
};

// Whole pages of our own, registered for receiving and sending.
class PinnedPages {
 public:
  static Result<std::unique_ptr<PinnedPages>> create(std::size_t bytes,
                                                     const verbs::Devices& devices);
  static std::size_t round_up(std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return pages_.get(); }
  [[nodiscard]] std::size_t size() const { return pages_.get_deleter().bytes; }
  [[nodiscard]] Registration& registration() { return registration_; }

 private:
  struct Unmapper {
    std::size_t bytes;
    void operator()(std::byte* pages) const;
  };
  PinnedPages(std::byte* pages, std::size_t bytes)
      : pages_(pages, Unmapper{bytes}), registration_(pages, bytes, IBV_ACCESS_LOCAL_WRITE) {}

  std::unique_ptr<std::byte, Unmapper> pages_;
  Registration registration_;
};

}  // namespace ibnem::memory
