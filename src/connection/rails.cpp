#include "connection/rails.h"

namespace ibnem::connection {
namespace {

constexpr unsigned kRailAttempts = 7;

}  // namespace

Connection& Rails::on_lane(PeerContext& context, std::uint8_t lane) {
  for (Connection& rail : rails_) {
    if (rail.lane().number == lane) return rail;
  }
  return rails_.emplace_front(context, lane);
}

void Rails::receive(const Connection& main, const wire::Datagram& datagram, TimePoint now) {
  on_lane(main.lane().context, datagram.lane).receive(datagram, now);
}

void Rails::open_missing(const Connection& main, TimePoint now) {
  PeerContext& context = main.lane().context;
  const PathMap paths = context.paths();
  for (unsigned index = 0; index < paths.rail_count(); ++index) {
    for (unsigned qp = 0; qp < context.cm.settings.qps_per_port; ++qp) {
      const wire::Path path = paths.rail(index, qp);
      if (!paths.promising(path) || (qp == 0 && path.same_ports(main.path()))) continue;
      Connection& rail = on_lane(context, 1 + qp * wire::kMaxPorts + index);
      if (rail.state() != State::kDown || now < rail.backoff().due()) continue;
      rail.backoff().reset();
      rail.open(path, now);
    }
  }
}

TimePoint Rails::step(const Connection& main, const Events& events, TimePoint now) {
  if (events.wants_rails && main.state() == State::kUp) open_missing(main, now);
  TimePoint next = kNever;
  for (Connection& rail : rails_) {
    if (rail.take_arrival()) ++main.lane().context.cm.counters.rail_connections;
    const bool reported =
        std::any_of(events.faults.begin(), events.faults.end(),
                    [&](const Fault& fault) { return fault.lane == rail.lane().number; });
    const bool hopeless = rail.state() == State::kConnecting &&
                          (rail.lane().qp == nullptr || rail.backoff().attempts() > kRailAttempts);
    if (reported || hopeless || rail.take_fault(now)) {
      rail.release(main.path());
      // A rail that broke is tried again at once. One that cannot connect waits for the next probe.
      if (!hopeless) next = now;
    }
    next = std::min(next, rail.step(now));
  }
  return next;
}

void Rails::drop_all() {
  for (Connection& rail : rails_) rail.drop(State::kDown);
}

void Rails::release_all(const Connection& main) {
  for (Connection& rail : rails_) {
    if (rail.lane().qp != nullptr) rail.release(main.path());
  }
}

}  // namespace ibnem::connection
