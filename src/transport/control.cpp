#include "transport/control.h"

namespace ibnem::transport {
namespace {

// How soon the service threads notice that the application has left, and the longest that credits
// wait for company.
constexpr Duration kTick = 10ms;
constexpr Duration kFlushCheck = 1ms;
constexpr Duration kOtherThreadsCheck = 100ms;

}  // namespace

Status Control::open_adapters() {
  if (auto status = engine_.grow_send_pool(Clock::now()); !status) return status;
  for (const auto& adapter : engine_.adapters()) {
    const std::shared_ptr<verbs::Device> device = engine_.devices()[adapter->index];
    if (auto status = cm_.open_cm_qps(adapter->index, device); !status) return status;
    if (auto status = engine_.open_queues(*adapter, device); !status) return status;
  }
  return {};
}

std::vector<unsigned> Control::ports_of(const Adapter& adapter) const {
  std::vector<unsigned> ports;
  for (unsigned port = 0; port < cm_.ports().size(); ++port) {
    if (cm_.ports()[port].address.adapter == adapter.index) ports.push_back(port);
  }
  return ports;
}

void Control::receive_datagrams(unsigned port, TimePoint now) {
  for (const auto& datagram : cm_.cm_qp(port)->receive()) {
    if (datagram && datagram->path.remote == port) {
      directory_.receive(*datagram, now);
    } else {
      ++cm_.counters.handshakes_refused;
    }
  }
}

void Control::add_sources(const Adapter& adapter, Wait& wait) {
  if (const auto& device = engine_.devices()[adapter.index]) wait.add(device->context()->async_fd);
  if (adapter.completions) wait.add(adapter.completions->fd());
  for (const unsigned port : ports_of(adapter)) {
    if (const auto* cm_qp = cm_.cm_qp(port)) wait.add(cm_qp->queue().fd());
  }
}

Wait Control::serve(unsigned index, const Wait& woken) {
  const std::lock_guard lock(mutex_);
  const TimePoint now = Clock::now();
  Adapter& adapter = *engine_.adapters()[index];

  const auto& device = engine_.devices()[index];
  if (device && woken.fired(device->context()->async_fd)) read_events(adapter, now);
  if (adapter.completions && woken.fired(adapter.completions->fd())) {
    engine_.on_completion_event(adapter);
  }
  repair(adapter, now);
  for (const unsigned port : ports_of(adapter)) {
    const auto* cm_qp = cm_.cm_qp(port);
    if (cm_qp != nullptr && woken.fired(cm_qp->queue().fd())) receive_datagrams(port, now);
  }

  if (index == 0 && now >= next_tick_) {
    next_tick_ = now + kTick;
    engine_.tick(now);
  }
  const TimePoint due = directory_.run(Clock::now());
  engine_.grow_send_pool(now).ignore();  // if it cannot, sends wait for the buffers that it has
  const bool flushing = engine_.reap_links(now);

  engine_.wake_caller_if_due();

  Wait wait;
  add_sources(adapter, wait);
  wait.deadline = std::min({due, index == 0 ? next_tick_ : now + kOtherThreadsCheck,
                            flushing ? now + kFlushCheck : kNever});
  return wait;
}

}  // namespace ibnem::transport
