#pragma once

#include <pthread.h>

#include <functional>
#include <memory>

#include "support/result.h"

namespace ibnem {

// A thread for short, urgent work. It takes no signals, which belong to the application. Its stack
// is small, where std::thread's would be as large as "ulimit -s".
class Thread {
 public:
  Thread() = default;
  static Result<Thread> start(const char* name, std::function<void()> body);

  // Whether the calling thread is the only one of the process that is not of this class. False
  // where that cannot be known without a system call.
  static bool caller_is_alone();

  // The destructor joins too.
  void join() { running_.reset(); }

 private:
  struct Running {
    std::function<void()> body;
    pthread_t id;
  };
  struct Joiner {
    void operator()(Running* running) const;
  };

  std::unique_ptr<Running, Joiner> running_;
};

}  // namespace ibnem
