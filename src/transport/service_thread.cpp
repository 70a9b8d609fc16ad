#include "transport/service_thread.h"

#include <algorithm>

namespace ibnem::transport {

bool Wait::fired(int fd) const {
  for (const pollfd& source : sources) {
    if (source.fd == fd) return source.revents != 0;
  }
  return false;
}

Result<std::unique_ptr<ServiceThread>> ServiceThread::start(const EventFd& wakeup, const Log& log,
                                                            const verbs::Locality& locality,
                                                            Duties duties) {
  auto service = std::make_unique<ServiceThread>(wakeup);
  auto thread = Thread::start("ibnem-service",
                              [self = service.get(), &log, locality, duties = std::move(duties)] {
                                locality.attract_this_thread();
                                self->run(log, duties);
                              });
  if (!thread) return thread.error();
  service->thread_ = std::move(*thread);
  return service;
}

ServiceThread::~ServiceThread() {
  stopping_ = true;
  wakeup_.signal();
  thread_.join();
}

void ServiceThread::run(const Log& log, const Duties& duties) {
  Wait wait;
  for (bool called = true; !stopping_;) {
    TimePoint now = Clock::now();
    TimePoint flush_due = kNever;
    try {
      if (called || now >= wait.deadline) {
        if (wait.fired(wakeup_.fd())) wakeup_.clear();
        wait = duties.serve(wait);
        wait.add(wakeup_.fd());
        now = Clock::now();
      }
      flush_due = duties.flush(now);
    } catch (const std::bad_alloc&) {
      log.say("is out of memory");
      wait = {{}, now + 1s};
    }
    if (stopping_) return;  // its signal may have been cleared along with an earlier one
    const auto rest =
        std::max<std::chrono::nanoseconds>(std::min(wait.deadline, flush_due) - now, 0ns);
    const timespec timeout{rest / 1s, (rest % 1s).count()};
    // An error is a wake-up.
    called = ppoll(wait.sources.data(), wait.sources.size(), &timeout, nullptr) != 0;
  }
}

}  // namespace ibnem::transport
