#include "connection/connection.h"

#include <cassert>

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

constexpr unsigned kPingsPerRetry = 4;
constexpr unsigned kRepliesBeforeGivingUp = 6;

wire::Terms agree(const wire::Terms& a, const wire::Terms& b) {
  return {std::min(a.buffer_size, b.buffer_size), std::min(a.max_read, b.max_read),
          std::min(a.window, b.window), std::min(a.read_depth, b.read_depth)};
}

}  // namespace

void Connection::enter(State next) {
  assert(is_legal(state_, next));
  state_ = next;
}

void Connection::retire_pair() {
  if (std::exchange(attached_, false)) party_.carrier.detach(lane_);
  pair_.reset();
  migration_ = {};
  answering_path_.reset();
}

void Connection::drop(State next) {
  retire_pair();
  enter(next);
}

void Connection::release(wire::Path via) {
  drop(State::kDown);
  wire::Datagram notice = datagram(Type::kRelease, via);
  notice.position = party_.carrier.position();
  party_.send(notice);
}

void Connection::open(wire::Path path, TimePoint now) {
  drop(State::kConnecting);
  path_ = path;
  port_generation_ = party_.site.generation(path.local);
  epochs_.propose(party_.leader());
  send_request(now);
}

bool Connection::create_pair(Carrier::Purpose purpose) {
  if (lane_ != 0) purpose = Carrier::Purpose::kRail;
  const unsigned adapter = party_.site.ports()[path_.local].address.adapter;
  auto pair = party_.carrier.create_pair(adapter, purpose);
  if (!pair) {
    obstacle_ = pair.error().message;
    if (lane_ == 0) party_.site.short_of_pairs.set(adapter);
    return false;
  }
  obstacle_.clear();
  pair_ = std::move(*pair);
  // A fresh starting PSN keeps late packets of an earlier pair with this number out.
  psn_ = party_.site.random() & 0xffffff;
  return true;
}

ibv_ah_attr Connection::vector(wire::Path path) const {
  return verbs::address_vector(party_.site.ports()[path.local], path.local_bits,
                               party_.remote.ports()[path.remote], path.remote_bits);
}

bool Connection::connect_pair(const wire::Datagram& peer) {
  const verbs::Port& local = party_.site.ports()[path_.local];
  const verbs::PortAddress& remote = party_.remote.ports()[path_.remote];
  const Settings& settings = party_.site.settings;
  const wire::Terms terms = agree(party_.carrier.terms(local), peer.terms);
  mtu_ = std::min(local.address.mtu, remote.mtu);
  Failure failure =
      pair_->connect(local, {vector(path_), peer.qpn, peer.psn, psn_, mtu_, terms.read_depth,
                             static_cast<std::uint8_t>(settings.ack_timeout),
                             static_cast<std::uint8_t>(settings.retry_count)});
  if (!failure) {
    failure = party_.carrier.attach(
        {lane_, pair_, terms, peer.position, local.address.adapter, remote.adapter});
  }
  if (failure) {
    obstacle_ = failure->message;
    drop(lane_ == 0 ? State::kError : State::kDown);
    return false;
  }
  attached_ = true;
  epochs_.settle(peer.epoch);
  report_route();
  return true;
}

void Connection::report_route() {
  party_.carrier.route(lane_, path_.local,
                       std::min(party_.site.ports()[path_.local].address.gigabits,
                                party_.remote.ports()[path_.remote].gigabits));
}

wire::Datagram Connection::datagram(Type type, wire::Path path) const {
  wire::Datagram datagram = party_.datagram(type, path);
  datagram.lane = lane_;
  datagram.epoch = epochs_.current();
  return datagram;
}

void Connection::send_handshake(Type type, TimePoint now) {
  wire::Datagram handshake = datagram(type, path_);
  handshake.terms = party_.carrier.terms(party_.site.ports()[path_.local]);
  handshake.position = party_.carrier.position();
  handshake.qpn = pair_->number();
  handshake.psn = psn_;
  party_.send(handshake);
  backoff_.schedule(now, party_.site.random);
}

void Connection::send_request(TimePoint now) {
  using enum Carrier::Purpose;
  if (pair_ || create_pair(party_.recovering ? kEssential : kFirst)) {
    send_handshake(Type::kRequest, now);
  } else {
    backoff_.reset();  // the wait is for a pair of our own, which burdens nobody
    backoff_.schedule(now, party_.site.random);
  }
}

// Silence may be a dead path or a busy peer. A new path costs a new pair and epoch, so the
// request moves only to one that has answered a ping while its own stayed silent.
void Connection::retry_request(TimePoint now) {
  ++party_.site.counters.handshake_retries;
  if (answering_path_ && party_.paths().usable(*answering_path_)) {
    open(*answering_path_, now);
    return;
  }
  send_request(now);
  if (lane_ != 0 || !pair_) return;
  std::vector<wire::Path> others = party_.paths().candidates();
  std::erase(others, path_);
  const std::size_t first = (std::max(backoff_.attempts(), 2U) - 2) * kPingsPerRetry;
  for (std::size_t i = 0; i < std::min<std::size_t>(kPingsPerRetry, others.size()); ++i) {
    party_.send(datagram(Type::kPing, others[(first + i) % others.size()]));
  }
}

void Connection::on_request(const wire::Datagram& request, TimePoint now) {
  if (state_ == State::kDisconnecting) return;
  if (state_ == State::kAccepting && request.epoch == epochs_.current()) {
    send_handshake(Type::kReply, now);
    return;
  }
  if (!epochs_.admits(request.epoch, state_ == State::kConnecting && pair_)) return;
  const wire::Path path = request.path.mirrored();
  if (!party_.paths().usable(path)) return;
  drop(State::kAccepting);
  path_ = path;
  port_generation_ = party_.site.generation(path.local);
  if (!create_pair(Carrier::Purpose::kEssential)) {
    enter(State::kDown);
    party_.site.answer(request, Type::kRefuse, wire::Refusal::kBusy);
  } else if (connect_pair(request)) {
    replies_ = 1;
    send_handshake(Type::kReply, now);
  }
}

void Connection::establish(TimePoint now) {
  enter(State::kUp);
  arrived_ = true;
  return_due_ = now + 2s * (1 << returns_);
  party_.carrier.start(lane_);
}

void Connection::on_pong(wire::Path path, TimePoint now) {
  if (state_ == State::kConnecting && path != path_ && !answering_path_) answering_path_ = path;
  if (state_ == State::kUp) return_home(path, now);
}

void Connection::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.type == Type::kRequest) {
    on_request(datagram, now);
    return;
  }
  if (datagram.epoch != epochs_.current()) return;
  switch (datagram.type) {
    case Type::kReply:
      if (state_ == State::kConnecting && pair_ && connect_pair(datagram)) establish(now);
      if (state_ == State::kUp) party_.send(this->datagram(Type::kReady, path_));
      break;
    case Type::kReady:
      if (state_ == State::kAccepting) establish(now);
      break;
    case Type::kRelease:
      if (!attached_) break;
      party_.carrier.acknowledge(datagram.position);
      drop(State::kDown);
      break;
    case Type::kPong:
      on_pong(datagram.path.mirrored(), now);
      break;
    case Type::kProposeAlternate:
    case Type::kAcceptAlternate:
      if (state_ == State::kUp) on_alternate(datagram, now);
      break;
    default:
      break;
  }
}

std::optional<Fault> Connection::take_fault(TimePoint now) {
  if (state_ != State::kConnecting && !attached_) return {};
  if (pair_ && pair_->events.failure != nullptr) return Fault{lane_, false, pair_->events.failure};
  if (attached_ && std::exchange(pair_->events.path_changed, false)) read_migration_state(now);

  const verbs::Port& port = party_.site.ports()[path_.local];
  if (port_generation_ != party_.site.generation(path_.local)) {
    return Fault{lane_, !port.address.active,
                 concat(port.name, ": ",
                        port.address.active ? "its address or queues changed" : port.trouble)};
  }
  // A handshake may try a port that the peer last called dead; a live pair need not wait to see.
  if (state_ == State::kUp ? party_.paths().promising(path_) : party_.paths().usable(path_)) {
    return {};
  }
  if (migrate(now)) return {};
  return Fault{
      lane_, true,
      port.address.active ? "the peer's port is down" : concat(port.name, ": ", port.trouble)};
}

TimePoint Connection::step(TimePoint now) {
  if (state_ == State::kUp) return std::min(tend_alternate(now), tend_return(now));
  if (state_ != State::kConnecting && state_ != State::kAccepting) return kNever;
  if (now < backoff_.due()) return backoff_.due();
  if (state_ == State::kConnecting) {
    retry_request(now);
  } else if (replies_++ < kRepliesBeforeGivingUp) {
    ++party_.site.counters.handshake_retries;
    send_handshake(Type::kReply, now);
  } else {
    drop(lane_ == 0 ? State::kError : State::kDown);
  }
  return backoff_.due();
}

}  // namespace ibnem::connection
