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

  // The range's memory region on one adapter.
  struct Mr {
    std::shared_ptr<verbs::Device> device;
    verbs::PinBudget::Charge charge;
    verbs::MemoryRegion region;
  };

  // Registers with each of `devices` that is not null, and is in the bit mask. Stops at the first
  // failure.
  Status add(const verbs::Devices& devices, unsigned adapters = ~0U);

  [[nodiscard]] Result<Mr> make_mr(const std::shared_ptr<verbs::Device>& device) const;
  void replace(unsigned adapter, Mr mr) { std::swap(mrs_[adapter], mr); }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] const ibv_mr* mr(unsigned adapter) const { return mrs_[adapter].region.get(); }
  // False too if the adapter was reopened since.
  [[nodiscard]] bool valid_on(unsigned adapter, const verbs::Device* device) const {
    return device != nullptr && mrs_[adapter].device.get() == device;
  }

 private:
  void* start_;
  std::size_t bytes_;
  int access_;
  std::array<Mr, wire::kMaxAdapters> mrs_;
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
