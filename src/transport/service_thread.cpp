#include "transport/service_thread.h"

#include <algorithm>

namespace ibnem::transport {

bool Wait::fired(int fd) const {
  return std::any_of(sources.begin(), sources.end(),
                     [fd](const pollfd& source) { return source.fd == fd && source.revents != 0; });
}

Result<std::unique_ptr<ServiceThread>> ServiceThread::start(const Doorbell& bell, const Log& log,
                                                            const verbs::Locality& locality,
                                                            Serve serve) {
  auto service = std::make_unique<ServiceThread>(bell);
  auto thread = start_thread("ibnem-service",
                             [self = service.get(), &log, locality, serve = std::move(serve)] {
                               locality.attract_this_thread();
                               self->run(log, serve);
                             });
  if (!thread) return thread.error();
  service->thread_ = std::move(*thread);
  return service;
}

ServiceThread::~ServiceThread() {
  stopping_ = true;
  bell_.ring();
  if (thread_.joinable()) thread_.join();
}

void ServiceThread::run(const Log& log, const Serve& serve) {
  Wait wait;
  while (!stopping_) {
    try {
      wait = serve(wait);
      wait.add(bell_.fd());
    } catch (const std::bad_alloc&) {
      log.say("is out of memory");
      wait = {{}, Clock::now() + 1s};
    }
    const auto rest = std::max<std::chrono::nanoseconds>(wait.deadline - Clock::now(), 0ns);
    const timespec timeout{rest / 1s, (rest % 1s).count()};
    ppoll(wait.sources.data(), wait.sources.size(), &timeout, nullptr);  // an error is a wake-up
    if (wait.fired(bell_.fd())) bell_.clear();
  }
}

}  // namespace ibnem::transport
