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

void Connection::retire_qp() {
  if (qp_ != nullptr) context_.data_path.retire(*std::exchange(qp_, nullptr));
  attached_ = false;
  migration_ = {};
  answering_path_.reset();
}

void Connection::drop(State next) {
  retire_qp();
  enter(next);
}

void Connection::release(wire::Path via) {
  drop(State::kDown);
  wire::Datagram notice = datagram(Type::kRelease, via);
  notice.position = context_.data_path.position();
  context_.send(notice);
}

void Connection::open(wire::Path path, TimePoint now) {
  drop(State::kConnecting);
  path_ = path;
  port_generation_ = context_.cm.generation(path.local);
  epochs_.propose(context_.leader());
  send_request(now);
}

bool Connection::create_qp(hca::Purpose purpose) {
  if (lane_ != 0) purpose = hca::Purpose::kRail;
  const unsigned adapter = context_.cm.ports()[path_.local].address.adapter;
  auto qp = context_.data_path.create_qp(adapter, purpose, lane_);
  if (!qp) {
    obstacle_ = qp.error().message;
    if (lane_ == 0) context_.cm.short_of_qps.set(adapter);
    return false;
  }
  obstacle_.clear();
  qp_ = *qp;
  // A fresh starting PSN keeps late packets of an earlier QP with this number out.
  psn_ = context_.cm.random() & 0xffffff;
  return true;
}

ibv_ah_attr Connection::vector(wire::Path path) const {
  return verbs::address_vector(context_.cm.ports()[path.local], path.local_bits,
                               context_.remote.ports()[path.remote], path.remote_bits);
}

bool Connection::connect_qp(const wire::Datagram& peer) {
  const verbs::Port& local = context_.cm.ports()[path_.local];
  const wire::PortAddress& remote = context_.remote.ports()[path_.remote];
  const Settings& settings = context_.cm.settings;
  const wire::Terms terms = agree(context_.data_path.terms(local), peer.terms);
  mtu_ = std::min(local.address.mtu, remote.mtu);
  Status status =
      qp_->verbs().connect(local, {vector(path_), peer.qpn, peer.psn, psn_, mtu_, terms.read_depth,
                                   static_cast<std::uint8_t>(settings.ack_timeout),
                                   static_cast<std::uint8_t>(settings.retry_count)});
  if (status) {
    status = context_.data_path.attach(*qp_, terms, peer.position, remote.adapter);
  }
  if (!status) {
    obstacle_ = status.error().message;
    drop(lane_ == 0 ? State::kError : State::kDown);
    return false;
  }
  attached_ = true;
  epochs_.settle(peer.epoch);
  report_route();
  return true;
}

void Connection::report_route() {
  context_.data_path.route(*qp_, path_.local,
                           std::min(context_.cm.ports()[path_.local].address.gigabits,
                                    context_.remote.ports()[path_.remote].gigabits));
}

wire::Datagram Connection::datagram(Type type, wire::Path path) const {
  wire::Datagram datagram = context_.datagram(type, path);
  datagram.lane = lane_;
  datagram.epoch = epochs_.current();
  return datagram;
}

void Connection::send_handshake(Type type, TimePoint now) {
  wire::Datagram handshake = datagram(type, path_);
  handshake.terms = context_.data_path.terms(context_.cm.ports()[path_.local]);
  handshake.position = context_.data_path.position();
  handshake.qpn = qp_->verbs().number();
  handshake.psn = psn_;
  context_.send(handshake);
  backoff_.schedule(now, context_.cm.random);
}

void Connection::send_request(TimePoint now) {
  using enum hca::Purpose;
  if (qp_ || create_qp(context_.recovering ? kEssential : kFirst)) {
    send_handshake(Type::kRequest, now);
  } else {
    backoff_.reset();  // the wait is for a QP of our own, which burdens nobody
    backoff_.schedule(now, context_.cm.random);
  }
}

// Silence may be a dead path or a busy peer. A new path costs a new QP and epoch, so the
// request moves only to one that has answered a ping while its own stayed silent.
void Connection::retry_request(TimePoint now) {
  ++context_.cm.counters.handshake_retries;
  if (answering_path_ && context_.paths().usable(*answering_path_)) {
    open(*answering_path_, now);
    return;
  }
  send_request(now);
  if (lane_ != 0 || !qp_) return;
  std::vector<wire::Path> others = context_.paths().candidates();
  std::erase(others, path_);
  const std::size_t first = (std::max(backoff_.attempts(), 2U) - 2) * kPingsPerRetry;
  for (std::size_t i = 0; i < std::min<std::size_t>(kPingsPerRetry, others.size()); ++i) {
    context_.send(datagram(Type::kPing, others[(first + i) % others.size()]));
  }
}

void Connection::on_request(const wire::Datagram& request, TimePoint now) {
  if (state_ == State::kDisconnecting) return;
  if (state_ == State::kAccepting && request.epoch == epochs_.current()) {
    send_handshake(Type::kReply, now);
    return;
  }
  if (!epochs_.admits(request.epoch, state_ == State::kConnecting && qp_)) return;
  const wire::Path path = request.path.mirrored();
  if (!context_.paths().usable(path)) return;
  drop(State::kAccepting);
  path_ = path;
  port_generation_ = context_.cm.generation(path.local);
  if (!create_qp(hca::Purpose::kEssential)) {
    enter(State::kDown);
    context_.cm.answer(request, Type::kRefuse, wire::Refusal::kBusy);
  } else if (connect_qp(request)) {
    replies_ = 1;
    send_handshake(Type::kReply, now);
  }
}

void Connection::establish(TimePoint now) {
  enter(State::kUp);
  arrived_ = true;
  return_due_ = now + 2s * (1 << returns_);
  context_.data_path.start(*qp_);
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
      if (state_ == State::kConnecting && qp_ && connect_qp(datagram)) establish(now);
      if (state_ == State::kUp) context_.send(this->datagram(Type::kReady, path_));
      break;
    case Type::kReady:
      if (state_ == State::kAccepting) establish(now);
      break;
    case Type::kRelease:
      if (!attached_) break;
      context_.data_path.acknowledge(datagram.position);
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
  if (qp_ && qp_->verbs().events.failure != nullptr)
    return Fault{lane_, false, qp_->verbs().events.failure};
  if (attached_ && std::exchange(qp_->verbs().events.path_changed, false))
    read_migration_state(now);

  const verbs::Port& port = context_.cm.ports()[path_.local];
  if (port_generation_ != context_.cm.generation(path_.local)) {
    return Fault{lane_, !port.address.active,
                 concat(port.name, ": ",
                        port.address.active ? "its address or queues changed" : port.trouble)};
  }
  // A handshake may try a port that the peer last called dead; a live QP need not wait to see.
  if (state_ == State::kUp ? context_.paths().promising(path_) : context_.paths().usable(path_)) {
    return {};
  }
  if (migrate(now)) return {};
  return Fault{
      lane_, true,
      port.address.active ? "the peer's port is down" : concat(port.name, ": ", port.trouble)};
}

TimePoint Connection::step(TimePoint now) {
  if (state_ == State::kUp) return std::min(on_alternate_timer(now), on_return_timer(now));
  if (state_ != State::kConnecting && state_ != State::kAccepting) return kNever;
  if (now < backoff_.due()) return backoff_.due();
  if (state_ == State::kConnecting) {
    retry_request(now);
  } else if (replies_++ < kRepliesBeforeGivingUp) {
    ++context_.cm.counters.handshake_retries;
    send_handshake(Type::kReply, now);
  } else {
    drop(lane_ == 0 ? State::kError : State::kDown);
  }
  return backoff_.due();
}

}  // namespace ibnem::connection
