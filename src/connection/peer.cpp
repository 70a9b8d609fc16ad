#include "connection/peer.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

// How long a goodbye waits for its answer. The peer may have exited already.
constexpr Duration kLinger = 2s;

}  // namespace

Peer::Peer(PeerContext context, TimePoint now)
    : context_(std::move(context)),
      main_(context_, 0),
      last_heard_(now),
      last_probe_(now),
      announced_revision_(context_.cm.identity().revision) {}

bool Peer::can_renumber() const {
  return context_.name.kind == wire::StreamKind::kPeer && !context_.was_up && !ended_ && !closing_;
}

void Peer::renumber(std::uint32_t incarnation) {
  main_.drop(State::kDown);
  context_.name.incarnation = incarnation;
}

void Peer::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.refusal == wire::Refusal::kWrongCookie) {
    on_refusal(datagram.refusal, now);
    return;
  }
  // A process's ports change their addresses, never their number.
  if (datagram.sender.revision > context_.remote.revision() &&
      datagram.sender.ports.size() >= context_.remote.ports().size()) {
    context_.remote = Remote(datagram.sender);
  }
  context_.rank = datagram.rank;
  switch (datagram.type) {
    case Type::kPing:
      context_.cm.answer(datagram, Type::kPong);
      break;
    case Type::kRefuse:
      if (datagram.lane == 0) on_refusal(datagram.refusal, now);
      break;
    case Type::kBye:
      context_.cm.answer(datagram, Type::kByeAck);
      end(concat(context_.describe(), " has closed the connection"));
      break;
    case Type::kByeAck:
      if (main_.state() == State::kDisconnecting) end({});
      break;
    default:
      if (datagram.lane != 0 && main_.state() == State::kDisconnecting) break;
      if (datagram.type == Type::kRequest && datagram.lane == 0 && datagram.recovers) {
        const std::uint32_t epoch = main_.epoch();
        main_.receive(datagram, now);
        if (main_.epoch() != epoch && context_.was_up) context_.recovering = true;
      } else {
        lane(datagram.lane).receive(datagram, now);
      }
      if (main_.state() == State::kDown) {
        last_heard_ = now;
        if (!has_work_) troubled_since_ = kNever;
      }
  }
}

void Peer::on_refusal(wire::Refusal refusal, TimePoint now) {
  using enum wire::Refusal;
  if (refusal == kBusy) {
    if (troubled_since_ != kNever) troubled_since_ = now;  // it is alive
  } else if (refusal == kFinalizing) {
    end(concat(context_.describe(), " has already finalized"));
  } else if (refusal == kGone) {
    give_up("it has closed this connection, or given it up");
  } else if (!context_.was_up) {
    give_up("another process answers at its address, so it has probably ended");
  }
}

void Peer::note_trouble(TimePoint now) {
  troubled_since_ = std::min(troubled_since_, now);
}

void Peer::on_main_fault(const Fault& fault, TimePoint now) {
  if (main_.state() == State::kUp) {
    // A path that passes handshakes and loses data must not restart the clock each time round.
    const Duration longest_retry = 4096ns * (1LL << context_.cm.settings.ack_timeout) * 32;
    if (progressed_ || !fault.path_dead || now - last_heard_ > longest_retry + probe_interval()) {
      troubled_since_ = now;
      main_.backoff().reset();
    }
    if (!closing_) {
      context_.count_fault(main_.path());
      context_.cm.log.say_limited(concat("lost its path to ", context_.describe(), " (",
                                         context_.describe(main_.path()), "): ", fault.cause),
                                  now);
    }
    context_.recovering = true;
  }
  note_trouble(now);
  cause_ = fault.cause;
  avoid_path_ = fault.path_dead;
  main_.drop(State::kError);
}

void Peer::on_main_up(TimePoint now) {
  ConnectionManager& cm = context_.cm;
  if (!context_.was_up) {
    ++cm.counters.connections;
  } else if (context_.recovering) {
    ++cm.counters.reconnects;
    if (!closing_) {
      cm.log.say_limited(concat("restored its path to ", context_.describe(), " (",
                                context_.describe(main_.path()), ")"),
                         now);
    }
  }
  context_.was_up = true;
  context_.recovering = false;
  progressed_ = false;
  avoid_path_ = false;
  last_heard_ = now;
}

TimePoint Peer::step(TimePoint now) {
  if (ended_) return kNever;
  const Events events = context_.data_path.take_events();
  has_work_ = events.has_work;
  closing_ = events.closing;
  if (events.abandoned) {
    end(concat(context_.describe(), " has failed"));
    return kNever;
  }
  if (events.confirmed && main_.state() == State::kAccepting) main_.establish(now);
  if (main_.take_arrival()) on_main_up(now);
  if (events.progressed) last_heard_ = now;
  progressed_ = progressed_ || events.progressed;
  if (progressed_ && main_.state() == State::kUp) {
    troubled_since_ = kNever;
    main_.backoff().reset();
  }
  if (main_.state() == State::kDisconnecting || (closing_ && !has_work_)) return say_goodbye(now);

  TimePoint next = progress_main(events, now);
  next = std::min(next, progress_rails(events, now));
  return std::min(next, on_liveness_timer(events, now));
}

TimePoint Peer::progress_main(const Events& events, TimePoint now) {
  std::optional<Fault> fault = main_.take_fault(now);
  for (const Fault& reported : events.faults) {
    if (reported.lane == 0) fault = reported;
  }
  if (fault) on_main_fault(*fault, now);

  if (migration_test_due_ || events.migration_test_due) migration_test_due_ = !main_.migrate(now);

  const bool wanted = has_work_ || (context_.was_up && main_.state() == State::kError);
  if (main_.state() == State::kError && !wanted) main_.drop(State::kDown);
  if (main_.has_qp() || main_.state() == State::kConnecting) {
    if (main_.state() != State::kUp) note_trouble(now);
    const TimePoint next = main_.step(now);
    return main_.state() == State::kError ? now : next;
  }
  if (!wanted) return kNever;

  note_trouble(now);
  if (now < main_.backoff().due() && main_.state() == State::kError) return main_.backoff().due();
  const PathMap paths = context_.paths();
  std::optional<wire::Path> path = main_.path();
  if (avoid_path_) {
    path = paths.away_from(main_.path());
  } else if (!paths.promising(*path)) {
    const std::vector<wire::Path> candidates = paths.candidates();
    path = candidates.empty() ? std::nullopt : std::optional(candidates.front());
  }
  if (!path) {
    if (cause_.empty()) cause_ = "no active port here has the link layer of one of its ports";
    return kNever;  // a port event brings us back
  }
  main_.open(*path, now);
  return main_.backoff().due();
}

TimePoint Peer::say_goodbye(TimePoint now) {
  if (main_.state() != State::kDisconnecting) {
    if (!context_.was_up && main_.state() == State::kDown) {
      end({});
      return kNever;
    }
    for (Connection& rail : rails_) rail.drop(State::kDown);
    main_.drop(State::kDisconnecting);
    main_.backoff().reset();
    troubled_since_ = now;
  }
  const TimePoint goodbye_ends = troubled_since_ + kLinger;
  if (now >= goodbye_ends) {
    end({});
    return kNever;
  }
  flow::Backoff& backoff = main_.backoff();
  if (now >= backoff.due()) {
    context_.send(context_.datagram(Type::kBye, main_.path()));
    const std::vector<wire::Path> paths = context_.paths().candidates();
    if (backoff.attempts() > 0 && !paths.empty()) {
      context_.send(context_.datagram(Type::kBye, paths[backoff.attempts() % paths.size()]));
    }
    backoff.schedule(now, context_.cm.random);
  }
  return std::min(backoff.due(), goodbye_ends);
}

void Peer::end(std::string cause) {
  for (Connection& rail : rails_) rail.drop(State::kDown);
  main_.drop(State::kDown);
  cause_ = std::move(cause);
  ended_ = true;
}

}  // namespace ibnem::connection
