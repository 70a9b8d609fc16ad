#include "connection/connection.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

constexpr unsigned kPingsPerRetry = 4;
constexpr unsigned kRepliesBeforeGivingUp = 6;

wire::Terms agree(const wire::Terms& a, const wire::Terms& b) {
  return {std::min(a.buffer_size, b.buffer_size), std::min(a.max_read, b.max_read),
          std::min(a.window, b.window), std::min(a.read_depth, b.read_depth),
          static_cast<std::uint16_t>(a.features & b.features)};
}

}  // namespace

void Connection::enter(State next) {
  IBNEM_ASSERT(is_legal(state_, next));
  state_ = next;
}

void Connection::watching_path(TimePoint now, auto step) {
  const wire::Path before = lane_.path;
  step();
  if (lane_.path != before) failback_.restart(now);
}

bool Connection::migrate(TimePoint now) {
  bool moved = false;
  if (state_ == State::kUp) watching_path(now, [&] { moved = migration_.force(lane_, now); });
  return moved;
}

void Connection::drop(State next) {
  if (lane_.qp != nullptr) lane_.context.data_path.retire(*std::exchange(lane_.qp, nullptr));
  attached_ = false;
  migration_ = {};
  answering_path_.reset();
  enter(next);
}

void Connection::release(wire::Path via) {
  drop(State::kDown);
  wire::Datagram notice = lane_.datagram(Type::kRelease, via);
  notice.position = lane_.context.data_path.position();
  lane_.context.send(notice);
}

void Connection::open(wire::Path path, TimePoint now) {
  drop(State::kConnecting);
  lane_.take_path(path);
  lane_.epochs.propose(lane_.context.leader());
  send_request(now);
}

bool Connection::create_qp(hca::Purpose purpose) {
  if (lane_.number != 0) purpose = hca::Purpose::kRail;
  const unsigned adapter = lane_.port().address.adapter;
  auto qp = lane_.context.data_path.create_qp(adapter, purpose, lane_.number);
  if (!qp) {
    obstacle_ = qp.error().message;
    if (lane_.number == 0) lane_.context.cm.short_of_qps.set(adapter);
    return false;
  }
  obstacle_.clear();
  lane_.qp = *qp;
  // A fresh starting PSN keeps late packets of an earlier QP with this number out.
  psn_ = lane_.context.cm.random() & 0xffffff;
  return true;
}

bool Connection::connect_qp(const wire::Datagram& peer) {
  const verbs::Port& local = lane_.port();
  const wire::PortAddress& remote = lane_.context.remote.ports()[lane_.path.remote];
  const Settings& settings = lane_.context.cm.settings;
  const wire::Terms terms = agree(lane_.context.data_path.terms(local), peer.terms);
  lane_.mtu = std::min(local.address.mtu, remote.mtu);
  Status status = lane_.qp->verbs().connect(
      local, {lane_.context.address_vector(lane_.path), peer.qpn, peer.psn, psn_, lane_.mtu,
              terms.read_depth, static_cast<std::uint8_t>(settings.ack_timeout),
              static_cast<std::uint8_t>(settings.retry_count)});
  if (status) {
    status = lane_.context.data_path.attach(*lane_.qp, terms, peer.position, remote.adapter);
  }
  if (!status) {
    obstacle_ = status.error().message;
    drop(lane_.number == 0 ? State::kError : State::kDown);
    return false;
  }
  attached_ = true;
  lane_.epochs.settle(peer.epoch);
  lane_.report_route();
  return true;
}

void Connection::send_handshake(Type type, TimePoint now) {
  wire::Datagram handshake = lane_.datagram(type, lane_.path);
  handshake.terms = lane_.context.data_path.terms(lane_.port());
  handshake.position = lane_.context.data_path.position();
  handshake.qpn = lane_.qp->verbs().number();
  handshake.psn = psn_;
  lane_.context.send(handshake);
  backoff_.schedule(now, lane_.context.cm.random);
}

void Connection::send_request(TimePoint now) {
  using enum hca::Purpose;
  if (lane_.qp || create_qp(lane_.context.recovering ? kEssential : kFirst)) {
    send_handshake(Type::kRequest, now);
  } else {
    backoff_.reset();  // trying our own adapter again sends nothing, so it need not slow down
    backoff_.schedule(now, lane_.context.cm.random);
  }
}

// Silence may be a dead path or a busy peer. A new path costs a new QP and epoch, so the
// request moves only to one that has answered a ping while its own stayed silent.
void Connection::retry_request(TimePoint now) {
  ++lane_.context.cm.counters.handshake_retries;
  if (answering_path_ && lane_.context.paths().usable(*answering_path_)) {
    open(*answering_path_, now);
    return;
  }
  send_request(now);
  if (lane_.number != 0 || !lane_.qp) return;
  std::vector<wire::Path> others = lane_.context.paths().candidates();
  std::erase(others, lane_.path);
  const std::size_t first = (std::max(backoff_.attempts(), 2U) - 2) * kPingsPerRetry;
  for (std::size_t i = 0; i < std::min<std::size_t>(kPingsPerRetry, others.size()); ++i) {
    lane_.context.send(lane_.datagram(Type::kPing, others[(first + i) % others.size()]));
  }
}

void Connection::on_request(const wire::Datagram& request, TimePoint now) {
  if (state_ == State::kDisconnecting) return;
  if (state_ == State::kAccepting && request.epoch == lane_.epochs.current()) {
    send_handshake(Type::kReply, now);
    return;
  }
  if (!lane_.epochs.admits(request.epoch, state_ == State::kConnecting && lane_.qp)) return;
  const wire::Path path = request.path.mirrored();
  if (!lane_.context.paths().usable(path)) return;
  drop(State::kAccepting);
  lane_.take_path(path);
  if (!create_qp(hca::Purpose::kEssential)) {
    enter(State::kDown);
    lane_.context.cm.answer(request, Type::kRefuse, wire::Refusal::kBusy);
  } else if (connect_qp(request)) {
    replies_ = 1;
    send_handshake(Type::kReply, now);
  }
}

void Connection::establish(TimePoint now) {
  enter(State::kUp);
  arrived_ = true;
  failback_.restart(now);
  lane_.context.data_path.start(*lane_.qp);
}

void Connection::on_pong(wire::Path path, TimePoint now) {
  if (state_ == State::kConnecting && path != lane_.path && !answering_path_)
    answering_path_ = path;
  if (state_ != State::kUp || !Failback::leads_home(lane_, path)) return;
  failback_.on_attempt();
  if (!migration_.has_alternate_on(path)) {
    open(path, now);
  } else if (!migrate(now)) {
    return;
  }
  failback_.on_returned();
  ++lane_.context.cm.counters.path_returns;
}

void Connection::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.type == Type::kRequest) {
    on_request(datagram, now);
    return;
  }
  if (datagram.epoch != lane_.epochs.current()) return;
  switch (datagram.type) {
    case Type::kReply:
      if (state_ == State::kConnecting && lane_.qp && connect_qp(datagram)) establish(now);
      if (state_ == State::kUp) lane_.context.send(lane_.datagram(Type::kReady, lane_.path));
      break;
    case Type::kReady:
      if (state_ == State::kAccepting) establish(now);
      break;
    case Type::kRelease:
      if (!attached_) break;
      lane_.context.data_path.acknowledge(datagram.position);
      drop(State::kDown);
      break;
    case Type::kPong:
      on_pong(datagram.path.mirrored(), now);
      break;
    case Type::kProposeAlternate:
    case Type::kAcceptAlternate:
      if (state_ == State::kUp)
        watching_path(now, [&] { migration_.receive(lane_, datagram, now); });
      break;
    default:
      break;
  }
}

std::optional<Fault> Connection::take_fault(TimePoint now) {
  if (state_ != State::kConnecting && !attached_) return {};
  if (lane_.qp && lane_.qp->verbs().events.failure != nullptr) {
    return Fault{lane_.number, false, lane_.qp->verbs().events.failure};
  }
  if (attached_ && std::exchange(lane_.qp->verbs().events.path_changed, false)) {
    watching_path(now, [&] { migration_.query(lane_, now); });
  }

  const verbs::Port& port = lane_.port();
  if (lane_.port_generation != lane_.context.cm.generation(lane_.path.local)) {
    return Fault{lane_.number, !port.address.active,
                 concat(port.name, ": ",
                        port.address.active ? "its address or queues changed" : port.trouble)};
  }
  // A handshake may try a port that the peer last called dead; a live QP need not wait to see.
  if (state_ == State::kUp ? lane_.context.paths().promising(lane_.path)
                           : lane_.context.paths().usable(lane_.path)) {
    return {};
  }
  if (migrate(now)) return {};
  return Fault{
      lane_.number, true,
      port.address.active ? "the peer's port is down" : concat(port.name, ": ", port.trouble)};
}

TimePoint Connection::step(TimePoint now) {
  if (state_ == State::kUp) {
    TimePoint next = kNever;
    watching_path(now, [&] { next = migration_.on_timer(lane_, now); });
    return std::min(next, failback_.on_timer(lane_, now));
  }
  if (state_ != State::kConnecting && state_ != State::kAccepting) return kNever;
  if (now < backoff_.due()) return backoff_.due();
  if (state_ == State::kConnecting) {
    retry_request(now);
  } else if (replies_++ < kRepliesBeforeGivingUp) {
    ++lane_.context.cm.counters.handshake_retries;
    send_handshake(Type::kReply, now);
  } else {
    drop(lane_.number == 0 ? State::kError : State::kDown);
  }
  return backoff_.due();
}

}  // namespace ibnem::connection
