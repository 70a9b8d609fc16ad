#pragma once

#include <atomic>

#include "support/system.h"

namespace ibnem {

// Asks the thread that writes the counter file for a fresh one. The loss of a peer usually ends the
// job, so the news of it waits for that file, but not for a file system that is slow.
class WriteRequests {
 public:
  static constexpr Duration kPatience = 1s;

  explicit WriteRequests(EventFd event) : wakeup(std::move(event)) {}

  // These two need the control lock.
  void ask(TimePoint now) {
    patient_until_ = now + kPatience;
    ++asked_;
    wakeup.signal();
  }
  [[nodiscard]] bool awaited(TimePoint now) const { return now < patient_until_ && pending(); }

  [[nodiscard]] bool pending() const { return served_ != asked_; }
  void serve(auto write) {
    const unsigned asked = asked_;
    write();
    served_ = asked;
  }

  const EventFd wakeup;

 private:
  std::atomic<unsigned> asked_ = 0;
  std::atomic<unsigned> served_ = 0;
  TimePoint patient_until_{};
};

}  // namespace ibnem
