#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "support/system.h"
#include "support/thread.h"

namespace ibnem::connection {

// Runs verbs that may block for seconds, each on a thread of its own, so that none waits behind
// another. Guarded by the control lock, which the threads never take.
class BackgroundCalls {
 public:
  // `wakeup` is signalled whenever a call has returned.
  explicit BackgroundCalls(const EventFd& wakeup) : wakeup_(wakeup) {}
  BackgroundCalls(const BackgroundCalls&) = delete;

  // collect() runs `then` once `call` has returned. If the process may have no more threads, the
  // call is made here and now.
  void start(std::function<void()> call, std::function<void()> then, unsigned group);
  void collect();
  // Blocks until the group's calls have returned. collect() must follow.
  void await(unsigned group);

 private:
  struct Call {
    std::function<void()> then;
    unsigned group = 0;
    std::atomic<bool> returned = false;
    Thread thread;  // last, to be joined first
  };

  const EventFd& wakeup_;
  std::list<Call> calls_;
};

}  // namespace ibnem::connection
