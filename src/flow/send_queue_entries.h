#pragma once

#include <algorithm>
#include <cstdint>

namespace ibnem::flow {

// Work requests in flight on all QPs of one CQ. Any of them may be flushed, signaled or not, so
// the CQ has an entry for each.
struct CqBudget {
  std::uint32_t size = 0;
  std::uint32_t used = 0;
  // The rest is for QPs that await no completion, since peers that are stuck may have all of this.
  std::uint32_t common = size - size / 4;
};

// One send queue's entries, and which requests to signal. An entry comes free only when its own or
// a later request's completion is polled.
class SendQueueEntries {
 public:
  SendQueueEntries(std::uint32_t depth, CqBudget& budget)
      : budget_(budget), depth_(depth), interval_(std::clamp(depth / 2, 1U, 16U)) {}
  SendQueueEntries(const SendQueueEntries&) = delete;
  SendQueueEntries& operator=(const SendQueueEntries&) = delete;
  ~SendQueueEntries() { complete(posted_); }

  [[nodiscard]] bool has_room() const {
    return posted_ - completed_ < depth_ &&
           (!budget_exhausted() || (budget_.used < budget_.size && !awaits_completion()));
  }

  [[nodiscard]] bool budget_exhausted() const { return budget_.used >= budget_.common; }

  // Takes an entry, and returns whether its request must be signaled. Past half the budget all are,
  // since unsignaled requests on idle QPs hold their share for good.
  bool take(bool signal) {
    ++posted_;
    ++budget_.used;
    signal = signal || posted_ - signaled_ >= interval_ || 2 * budget_.used > budget_.size;
    if (signal) signaled_ = posted_;
    return signal;
  }
  // The number of the request last taken.
  [[nodiscard]] std::uint32_t serial() const { return posted_; }

  void complete(std::uint32_t serial) {
    if (is_complete(serial)) return;
    budget_.used -= serial - completed_;
    completed_ = serial;
  }
  [[nodiscard]] bool is_complete(std::uint32_t serial) const {
    return static_cast<std::int32_t>(serial - completed_) <= 0;
  }
  [[nodiscard]] bool awaits_completion() const { return !is_complete(signaled_); }

 private:
  CqBudget& budget_;
  std::uint32_t depth_;
  std::uint32_t interval_;
  std::uint32_t posted_ = 0;
  std::uint32_t signaled_ = 0;
  std::uint32_t completed_ = 0;
};

}  // namespace ibnem::flow
