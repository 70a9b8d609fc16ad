#pragma once

#include <utility>

#include "support/system.h"

namespace ibnem {

// Wakes a service thread, with one system call however often it is asked before the thread runs.
class Wakeup {
 public:
  explicit Wakeup(const EventFd& event) : event_(event) {}

  void request() {
    if (!std::exchange(pending_, true)) event_.signal();
  }
  // The thread calls this before it looks for work, or it would miss a request made meanwhile.
  void rearm() { pending_ = false; }

 private:
  const EventFd& event_;
  bool pending_ = false;
};

}  // namespace ibnem
