#include "connection/connection.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

// Six take 0.6 s, and ten about 4 s. At a job's start the requester may be that far behind.
constexpr unsigned kRepliesInRecovery = 6;
constexpr unsigned kRepliesOtherwise = 10;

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
  if (lane_.path != before && failback_) failback_->restart(now);
}

bool Connection::migrate(TimePoint now) {
  bool moved = false;
  if (state_ == State::kUp && !on_segments_)
    watching_path(now, [&] { moved = migration_.force(lane_, now); });
  return moved;
}

void Connection::probe() const {
  on_segments_ ? lane_.context.data_path.probe_segments() : lane_.probe();
}

void Connection::ask_for_ports() const {
  if (state_ == State::kUp && lane_.context.remote.first_unknown() != wire::kMaxPorts) {
    lane_.context.ping(path());
  }
}

void Connection::resume(wire::Path path, std::uint32_t epoch) {
  lane_.take_path(path);
  lane_.home = path;
  lane_.epochs.settle(epoch);
  state_ = State::kUp;
  attached_ = on_segments_ = has_segment_qp_ = true;
}

void Connection::drop(State next) {
  retire_qp();
  if (lane_.number == 0) lane_.context.data_path.detach_segments();
  enter(next);
}

void Connection::retire_qp() {
  PeerContext& context = lane_.context;
  hca::RcQp* const qp = std::exchange(lane_.qp, nullptr);
  if (pending_ && !pending_->transition->done) {
    context.cm.orphans.push_back({qp, pending_->transition});
  } else if (qp != nullptr) {
    context.cm.time_verbs([&] { context.data_path.retire(*qp); });
  }
  pending_.reset();
  attached_ = has_segment_qp_ = false;
  migration_ = {};
}

void Connection::release(wire::Path via) {
  drop(State::kDown);
  send_release(via, lane_.epochs.current());
}

void Connection::send_release(wire::Path via, std::uint32_t epoch) const {
  wire::Datagram notice = lane_.datagram(Type::kRelease, via);
  notice.epoch = epoch;
  notice.position = lane_.context.data_path.position();
  lane_.context.send(notice);
}

// A QP that is still in RESET serves any handshake on its adapter, which saves two commands to the
// firmware whenever both ends connect at once.
void Connection::begin_handshake(State next, wire::Path path, bool on_segments) {
  const ConnectionManager& cm = lane_.context.cm;
  const bool reusable = !on_segments && lane_.qp != nullptr && !attached_ && !pending_ &&
                        lane_.qp->verbs().events.failure == nullptr &&
                        lane_.port_generation == cm.generation(lane_.path) &&
                        lane_.port().address.adapter == cm.ports()[path.local].address.adapter;
  if (!reusable) retire_qp();
  enter(next);
  on_segments_ = on_segments;
  lane_.take_path(path);
  // A fresh starting PSN keeps out the late packets of any QP that was told of this number before.
  psn_ = lane_.context.cm.random() & 0xffffff;
}

void Connection::open(wire::Path path, TimePoint now) {
  const PeerContext& context = lane_.context;
  begin_handshake(
      State::kConnecting, path,
      lane_.number == 0 && !(context.claim.has_place() && context.paths().has_srqs(path)));
  lane_.epochs.propose(lane_.context.leader());
  send_request(now);
}

bool Connection::create_qp(hca::Purpose purpose) {
  if (lane_.qp != nullptr) return true;
  if (lane_.number != 0) purpose = hca::Purpose::kRail;
  PeerContext& context = lane_.context;
  const unsigned adapter = lane_.port().address.adapter;
  context.cm.time_verbs([&] {
    auto qp = context.data_path.create_qp(adapter, purpose, lane_.number);
    lane_.qp = qp ? *qp : nullptr;
    obstacle_ = qp ? "" : qp.error().message;
  });
  return lane_.qp != nullptr;
}

std::optional<std::uint32_t> Connection::open_segment_qp() {
  PeerContext& context = lane_.context;
  std::optional<std::uint32_t> qpn;
  context.cm.time_verbs([&] {
    auto opened = context.data_path.open_segments(lane_.port());
    if (opened) {
      qpn = *opened;
      obstacle_.clear();
      return;
    }
    if (on_segments_) obstacle_ = opened.error().message;
    if (opened.error().code != EAGAIN) context.cm.short_of_qps.set(lane_.port().address.adapter);
  });
  has_segment_qp_ = on_segments_ && qpn;
  return qpn;
}

void Connection::attach_segments(const wire::Datagram& peer, TimePoint now) {
  const PeerContext& context = lane_.context;
  std::shared_ptr<ibv_ah> handle = context.cm.address_for(peer);
  if (!handle) return on_attached(Error{"ibv_create_ah failed"}, peer.epoch, now);
  const verbs::Port& port = lane_.port();
  const wire::Path path = lane_.path;
  const wire::PortAddress& to = peer.sender.ports[path.remote];
  lane_.mtu = std::min(port.address.mtu, to.mtu);
  on_attached(context.data_path.attach_segments(
                  {port, verbs::address_vector(port, path.local_bits, to, path.remote_bits),
                   std::move(handle), peer.qpn, peer.psn, psn_, lane_.mtu},
                  agree(context.data_path.terms(port), peer.terms), peer.position),
              peer.epoch, now);
}

void Connection::connect_qp(const wire::Datagram& peer, TimePoint now) {
  if (on_segments_) return attach_segments(peer, now);
  const PeerContext& context = lane_.context;
  const Settings& settings = context.cm.settings;
  const wire::Terms terms = agree(context.data_path.terms(lane_.port()), peer.terms);
  lane_.mtu = std::min(lane_.port().address.mtu, context.remote.ports()[lane_.path.remote].mtu);
  const verbs::RcParameters parameters{context.address_vector(lane_.path),
                                       peer.qpn,
                                       peer.psn,
                                       psn_,
                                       lane_.mtu,
                                       terms.read_depth,
                                       ack_timeout_of(settings),
                                       static_cast<std::uint8_t>(settings.retry_count)};
  pending_ = std::make_unique<Pending>(
      Pending{context.cm.connect(lane_.qp->verbs(), lane_.port(), parameters), terms, peer.position,
              peer.epoch});
  if (pending_->transition->done) attach(now);
}

void Connection::attach(TimePoint now) {
  const PeerContext& context = lane_.context;
  const std::unique_ptr<Pending> peer = std::move(pending_);
  Status status = peer->transition->status;
  if (status) {
    status =
        context.data_path.attach(*lane_.qp, peer->terms, peer->position,
                                 context.remote.ports()[lane_.path.remote].adapter, peer->epoch);
  }
  if (status) lane_.report_route();
  on_attached(status, peer->epoch, now);
}

void Connection::on_attached(const Status& status, std::uint32_t epoch, TimePoint now) {
  if (!status) {
    obstacle_ = status.error().message;
    drop(lane_.number == 0 ? State::kError : State::kDown);
    return;
  }
  attached_ = true;
  lane_.epochs.settle(epoch);
  if (state_ == State::kAccepting) {
    replies_ = 1;
    send_handshake(Type::kReply, now);
  } else {
    establish(now);
    lane_.context.send(lane_.datagram(Type::kReady, lane_.path));
  }
}

void Connection::send_handshake(Type type, TimePoint now) {
  const PeerContext& context = lane_.context;
  wire::Datagram handshake = lane_.datagram(type, lane_.path);
  handshake.terms = context.data_path.terms(lane_.port());
  handshake.position = context.data_path.position();
  handshake.psn = psn_;
  handshake.segments = on_segments_;
  const std::optional<std::uint32_t> qpn =
      on_segments_ ? open_segment_qp() : lane_.qp->verbs().number();
  if (qpn) {
    handshake.qpn = *qpn;
    handshake.crowded = on_segments_ && context.data_path.crowded(lane_.port());
    context.send(handshake);
  }
  context.cm.schedule(backoff_, now);
}

void Connection::send_request(TimePoint now) {
  using enum hca::Purpose;
  PeerContext& context = lane_.context;
  if (!on_segments_ && !create_qp(context.recovering ? kEssential : kFirst) && lane_.number == 0 &&
      open_segment_qp()) {
    context.deny_pair();
    on_segments_ = true;
  }
  if (on_segments_ ? open_segment_qp().has_value() : lane_.qp != nullptr) {
    send_handshake(Type::kRequest, now);
  } else {
    backoff_.reset();  // trying our own adapter again sends nothing, so it need not slow down
    lane_.context.cm.schedule(backoff_, now);
  }
}

void Connection::on_request(const wire::Datagram& request, TimePoint now) {
  PeerContext& context = lane_.context;
  if (state_ == State::kDisconnecting || (pending_ && request.epoch <= pending_->epoch)) return;
  if (state_ == State::kAccepting && attached_ && request.epoch == lane_.epochs.current()) {
    send_handshake(Type::kReply, now);
    return;
  }
  const bool connecting = state_ == State::kConnecting && equipped();
  const wire::Path path = request.path.mirrored();
  if (!context.paths().usable(path)) return;
  if (!lane_.epochs.admits(request.epoch, connecting)) {
    // It was accepted, and has broken since. An end that is down proposes no other epoch.
    if (state_ == State::kDown) send_release(path, request.epoch);
    return;
  }
  if (!request.segments &&
      (!context.claim.has_place() || (lane_.number == 0 && !context.paths().has_srqs(path)))) {
    context.cm.answer(request, Type::kRefuse, wire::Refusal::kNoPair);
    return;
  }
  begin_handshake(State::kAccepting, path, request.segments);
  if (on_segments_ ? !open_segment_qp() : !create_qp(hca::Purpose::kEssential)) {
    const bool segments_would_do = !on_segments_ && lane_.number == 0 && open_segment_qp();
    if (segments_would_do) context.deny_pair();
    drop(State::kDown);
    context.cm.answer(request, Type::kRefuse,
                      segments_would_do ? wire::Refusal::kNoPair : wire::Refusal::kBusy);
    return;
  }
  if (lane_.number == 0 && request.recovers && context.was_up) context.recovering = true;
  connect_qp(request, now);
}

void Connection::confirm(TimePoint now) {
  if (state_ == State::kAccepting && attached_) establish(now);
}

void Connection::establish(TimePoint now) {
  enter(State::kUp);
  arrived_ = true;
  const PeerContext& context = lane_.context;
  const PathMap paths = context.paths();
  if (paths.usable(lane_.path)) context.cm.history.note_answer(paths, lane_.path);
  if (lane_.number != 0 || !context.was_up ||
      paths.gigabits(lane_.path) > paths.gigabits(lane_.home)) {
    lane_.home = lane_.path;
  }
  if (failback_) failback_->on_connected(lane_, now);
  on_segments_ ? context.data_path.start_segments() : context.data_path.start(*lane_.qp);
}

void Connection::on_pong(wire::Path path, TimePoint now) {
  if (state_ == State::kUp && failback_) failback_->on_pong(lane_, path, now);
}

void Connection::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.type == Type::kRequest) {
    on_request(datagram, now);
    return;
  }
  if (datagram.epoch != lane_.epochs.current()) return;
  switch (datagram.type) {
    case Type::kReply:
      if (state_ == State::kUp) {
        lane_.context.send(lane_.datagram(Type::kReady, lane_.path));
      } else if (state_ == State::kConnecting && equipped() && !pending_ &&
                 datagram.segments == on_segments_ && datagram.path.mirrored() == lane_.path) {
        connect_qp(datagram, now);
      }
      break;
    case Type::kReady:
      confirm(now);
      break;
    case Type::kRelease:
      if (!attached_ && state_ != State::kConnecting) break;
      lane_.context.data_path.acknowledge(datagram.position);
      drop(State::kDown);
      break;
    case Type::kProposeAlternate:
    case Type::kAcceptAlternate:
      if (state_ != State::kUp || on_segments_) break;
      watching_path(now, [&] { migration_.receive(lane_, datagram, now); });
      break;
    default:
      break;
  }
}

std::optional<Fault> Connection::take_fault(TimePoint now) {
  if (state_ != State::kConnecting && !equipped()) return {};
  if (lane_.qp != nullptr) {
    verbs::QueuePair::Events& events = lane_.qp->verbs().events;
    if (events.failure != nullptr) return Fault{lane_.number, false, events.failure};
    if (attached_ && std::exchange(events.path_changed, false)) {
      watching_path(now, [&] { migration_.query(lane_, now); });
    }
  }
  const verbs::Port& port = lane_.port();
  if (lane_.port_generation != lane_.context.cm.generation(lane_.path)) {
    return Fault{lane_.number, !port.address.active,
                 concat(port.name, ": ",
                        port.address.active ? "its address or queues changed" : port.trouble)};
  }
  // A handshake may try a port that the peer last called dead; a live QP need not wait to see.
  const PathMap paths = lane_.context.paths();
  if (state_ == State::kUp ? paths.promising(lane_.path) : paths.usable(lane_.path)) return {};
  if (migrate(now)) return {};
  return Fault{
      lane_.number, true,
      port.address.active ? "the peer's port is down" : concat(port.name, ": ", port.trouble)};
}

TimePoint Connection::step_while_up(TimePoint now) {
  TimePoint next = kNever;
  if (!on_segments_) watching_path(now, [&] { next = migration_.on_timer(lane_, now); });
  if (!failback_ && Failback::may_apply(lane_)) failback_ = std::make_unique<Failback>(now);
  if (!failback_) return next;
  next = std::min(next, failback_->step(lane_, now));
  const std::optional<wire::Path> better = failback_->take_choice(now);
  if (!better) return next;
  if (!migration_.has_alternate_on(*better) || !migrate(now)) open(*better, now);
  failback_->on_returned();
  ++lane_.context.cm.counters.path_returns;
  return now;
}

TimePoint Connection::step(TimePoint now) {
  if (state_ == State::kUp) return step_while_up(now);
  if (pending_) {
    if (!pending_->transition->done) return kNever;
    attach(now);
    return now;
  }
  if (state_ != State::kConnecting && state_ != State::kAccepting) return kNever;
  if (now < backoff_.due()) return backoff_.due();
  const PeerContext& context = lane_.context;
  if (state_ == State::kConnecting) {
    ++context.cm.counters.handshake_retries;
    send_request(now);
  } else if (replies_++ < (context.recovering ? kRepliesInRecovery : kRepliesOtherwise)) {
    ++context.cm.counters.handshake_retries;
    send_handshake(Type::kReply, now);
  } else {
    drop(lane_.number == 0 ? State::kError : State::kDown);
  }
  return backoff_.due();
}

}  // namespace ibnem::connection
