#pragma once

#include <poll.h>

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "support/clock.h"
#include "support/log.h"
#include "support/system.h"
#include "support/thread.h"
#include "verbs/locality.h"

namespace ibnem::transport {

// What a service thread sleeps on, and afterwards what woke it.
struct Wait {
  std::vector<pollfd> sources;
  TimePoint deadline{};

  void add(int fd) { sources.push_back({fd, POLLIN, 0}); }
  [[nodiscard]] bool fired(int fd) const;
};

// A thread that sleeps until its eventfd, its descriptors or its deadline call, and then serves.
class ServiceThread {
 public:
  struct Duties {
    std::function<Wait(const Wait& woken)> serve;
    // Cheap enough for every wake-up. Returns when it is next due.
    std::function<TimePoint(TimePoint now)> flush;
  };

  static Result<std::unique_ptr<ServiceThread>> start(const EventFd& wakeup, const Log& log,
                                                      const verbs::Locality& locality,
                                                      Duties duties);
  explicit ServiceThread(const EventFd& wakeup) : wakeup_(wakeup) {}
  ~ServiceThread();

 private:
  void run(const Log& log, const Duties& duties);

  const EventFd& wakeup_;
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace ibnem::transport
