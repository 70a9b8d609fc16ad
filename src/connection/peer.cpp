#include "connection/peer.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

// How long a goodbye waits for its answer. The peer may have exited already.
constexpr Duration kLinger = 2s;
// A new connection keeps its QPs for long enough to carry what it was made for.
constexpr Duration kLeastTenure = 5ms;
constexpr unsigned kPingsAtOnce = 4;

}  // namespace

Peer::Peer(PeerContext context, TimePoint now)
    : context_(std::move(context)),
      main_(context_, 0),
      liveness_(now),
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
      if (datagram.lane == 0) {
        const std::uint32_t epoch = main_.lane().epochs.current();
        main_.receive(datagram, now);
        const bool accepted =
            datagram.type == Type::kRequest && main_.lane().epochs.current() != epoch;
        if (accepted && datagram.recovers && context_.was_up) context_.recovering = true;
      } else if (main_.state() != State::kDisconnecting) {
        rails_.receive(main_, datagram, now);
      }
      if (main_.state() == State::kDown) {
        liveness_.on_heard(now);
        if (!has_work_) liveness_.end_outage();
      }
  }
}

void Peer::on_refusal(wire::Refusal refusal, TimePoint now) {
  using enum wire::Refusal;
  if (refusal == kBusy) {
    if (liveness_.in_outage()) liveness_.restart_outage(now);  // it is alive
  } else if (refusal == kFinalizing) {
    end(concat(context_.describe(), " has already finalized"));
  } else if (refusal == kGone) {
    give_up("it has closed this connection, or given it up");
  } else if (!context_.was_up) {
    give_up("another process answers at its address, so it has probably ended");
  }
}

void Peer::on_main_fault(const Fault& fault, TimePoint now) {
  if (main_.state() == State::kUp) {
    if (liveness_.is_new_outage(fault.path_dead, context_.cm.settings, now)) {
      liveness_.restart_outage(now);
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
  liveness_.begin_outage(now);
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
  avoid_path_ = false;
  liveness_.on_connected(now);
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
  if (events.progressed) liveness_.on_progress(now);
  if (liveness_.progressed() && main_.state() == State::kUp) {
    liveness_.end_outage();
    main_.backoff().reset();
  }
  if (main_.state() == State::kDisconnecting || (closing_ && !has_work_)) return say_goodbye(now);

  TimePoint next = progress_main(events, now);
  next = std::min(next, rails_.step(main_, events, now));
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
  if (main_.lane().qp != nullptr || main_.state() == State::kConnecting) {
    if (main_.state() != State::kUp) liveness_.begin_outage(now);
    const TimePoint next = main_.step(now);
    return main_.state() == State::kError ? now : next;
  }
  if (!wanted) return kNever;

  liveness_.begin_outage(now);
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
    rails_.drop_all();
    main_.drop(State::kDisconnecting);
    main_.backoff().reset();
    liveness_.restart_outage(now);  // its clock now times the goodbye
  }
  const TimePoint goodbye_ends = liveness_.outage_reaches(kLinger);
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

void Peer::ping_everywhere() {
  const std::vector<wire::Path> paths = context_.paths().candidates();
  for (std::size_t i = 0; i < std::min<std::size_t>(kPingsAtOnce, paths.size()); ++i) {
    context_.send(context_.datagram(Type::kPing, paths[pings_++ % paths.size()]));
  }
}

TimePoint Peer::on_liveness_timer(const Events& events, TimePoint now) {
  const Settings& settings = context_.cm.settings;
  // Nobody waits for this peer, so it may exit without being missed.
  if (!context_.was_up && !has_work_ && !events.watched && main_.state() == State::kDown) {
    liveness_.end_outage();
    liveness_.on_heard(now);
  }
  // Every datagram lists our ports, so a ping tells the peer that they changed.
  const std::uint32_t revision = context_.cm.identity().revision;
  if (std::exchange(announced_revision_, revision) != revision && context_.was_up) {
    pings_ = 0;
    ping_everywhere();
  }
  if (now >= liveness_.probe_due(settings)) {
    liveness_.on_probe(now);
    if (main_.state() == State::kUp) {
      main_.lane().probe();
    } else if (main_.state() == State::kDown) {
      liveness_.begin_outage(now);
      ping_everywhere();
    }
  }
  const TimePoint deadline =
      main_.state() == State::kUp
          ? kNever
          : liveness_.outage_reaches(std::chrono::seconds(settings.recovery_timeout));
  if (now < deadline) return std::min(liveness_.probe_due(settings), deadline);

  const Note& cause = main_.obstacle().empty() ? cause_ : main_.obstacle();
  give_up(concat("no path to it has worked for ", settings.recovery_timeout, " s (",
                 cause.empty() ? "it does not answer" : cause.c_str(),
                 "). Check that it runs and that the fabric joins both nodes; to wait longer, "
                 "raise ",
                 kSettingPrefix, "RECOVERY_TIMEOUT"));
  return kNever;
}

void Peer::give_up(const std::string& cause) {
  std::string tried;
  for (unsigned rail = 0; rail < context_.paths().rail_count(); ++rail) {
    tried += concat(rail == 0 ? "" : ", ", context_.describe(context_.paths().rail(rail)));
  }
  const std::string message = concat("gave up on ", context_.describe(), " (", tried, "): ", cause);
  // A stale request can leave a stream that nobody here ever wanted, and that is no loss.
  const bool mattered = context_.was_up || has_work_ || main_.lane().epochs.current() == 0;
  if (mattered && !closing_) {
    ++context_.cm.counters.peers_lost;
    context_.cm.log.say(concat(message, "."));
  }
  end(concat(context_.cm.log.who(), " ", message));
}

std::optional<TimePoint> Peer::last_heard_on(unsigned adapter) const {
  if (main_.state() != State::kUp || main_.lane().port().address.adapter != adapter) return {};
  return liveness_.last_heard();
}

bool Peer::idle(TimePoint now) const {
  return main_.state() == State::kUp && !has_work_ && now - liveness_.last_heard() >= kLeastTenure;
}

void Peer::give_up_qps() {
  rails_.release_all(main_);
  main_.release(main_.path());
  liveness_.end_outage();
  ++context_.cm.counters.connections_recycled;
}

void Peer::end(std::string cause) {
  rails_.drop_all();
  main_.drop(State::kDown);
  cause_ = std::move(cause);
  ended_ = true;
}

}  // namespace ibnem::connection
