#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

namespace ibnem::verbs {

// The part of the locked-memory limit that memory regions may take. The driver pins its queues
// under the same limit, and a large send that left no room for its own QP would never be sent.
class PinBudget {
 public:
  struct Refund {
    std::uint64_t bytes;
    void operator()(PinBudget* budget) const { budget->used_ -= bytes; }
  };
  // The budget must outlive it.
  using Charge = std::unique_ptr<PinBudget, Refund>;

  explicit PinBudget(std::uint64_t locked_limit)
      : most_(locked_limit - std::min(locked_limit / 8, kMostForQueues)) {}

  // Null if there is not that much left. Any thread may call it.
  Charge charge(std::uint64_t bytes) {
    const bool fits = (used_ += bytes) <= most_;
    Charge charge(this, Refund{bytes});
    if (!fits) charge.reset();
    return charge;
  }

 private:
  static constexpr std::uint64_t kMostForQueues = 256 << 20;

  const std::uint64_t most_;
  std::atomic<std::uint64_t> used_ = 0;
};

}  // namespace ibnem::verbs
