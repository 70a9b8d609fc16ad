// A stream's further queue pairs. They are made when a large message wants them, and a broken one
// is simply dropped: its reads are repeated on the others.
#include "connection/peer.h"

namespace ibnem::connection {
namespace {

constexpr unsigned kRailAttempts = 7;
// Long enough for a new connection to carry what it was made for.
constexpr Duration kLeastTenure = 5ms;

}  // namespace

Connection* Peer::find_lane(std::uint8_t lane) {
  if (lane == 0) return &main_;
  for (Connection& rail : rails_) {
    if (rail.lane() == lane) return &rail;
  }
  return nullptr;
}

Connection& Peer::lane(std::uint8_t lane) {
  Connection* found = find_lane(lane);
  return found != nullptr ? *found : rails_.emplace_front(context_, lane);
}

TimePoint Peer::progress_rails(const Events& events, TimePoint now) {
  const PathMap paths = context_.paths();
  if (events.wants_rails && main_.state() == State::kUp) {
    for (unsigned index = 0; index < paths.rail_count(); ++index) {
      for (unsigned qp = 0; qp < context_.cm.settings.qps_per_port; ++qp) {
        const wire::Path path = paths.rail(index, qp);
        if (!paths.promising(path) || (qp == 0 && path.same_ports(main_.path()))) continue;
        Connection& rail = lane(1 + qp * wire::kMaxPorts + index);
        if (rail.state() != State::kDown || now < rail.backoff().due()) continue;
        rail.backoff().reset();
        rail.open(path, now);
      }
    }
  }

  TimePoint next = kNever;
  for (Connection& rail : rails_) {
    if (rail.take_arrival()) ++context_.cm.counters.rail_connections;
    const bool reported = std::any_of(events.faults.begin(), events.faults.end(),
                                      [&](const Fault& f) { return f.lane == rail.lane(); });
    const bool hopeless = rail.state() == State::kConnecting &&
                          (!rail.has_qp() || rail.backoff().attempts() > kRailAttempts);
    if (reported || hopeless || rail.take_fault(now)) {
      rail.release(main_.path());
      if (!hopeless) next = now;  // one round of attempts at once, and more with each probe
    }
    next = std::min(next, rail.step(now));
  }
  return next;
}

std::optional<TimePoint> Peer::last_heard_on(unsigned adapter) const {
  if (main_.state() != State::kUp) return {};
  if (context_.cm.ports()[main_.path().local].address.adapter != adapter) return {};
  return last_heard_;
}

bool Peer::idle(TimePoint now) const {
  return main_.state() == State::kUp && !has_work_ && now - last_heard_ >= kLeastTenure;
}

void Peer::give_up_qps() {
  for (Connection& rail : rails_) {
    if (rail.has_qp()) rail.release(main_.path());
  }
  main_.release(main_.path());
  troubled_since_ = kNever;
  ++context_.cm.counters.connections_recycled;
}

}  // namespace ibnem::connection
