#include "connection/peer.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

using wire::Type;

// How long a goodbye waits for its answer. The peer may have exited already.
constexpr Duration kLinger = 2s;
// A peer that misses every goodbye may wait a whole RECOVERY_TIMEOUT for our last acknowledgement.
// So they must come often enough to get through between outages.
constexpr Duration kLongestBetweenGoodbyes = 160ms;
// A new connection keeps its QPs for long enough to carry what it was made for.
constexpr Duration kLeastTenure = 5ms;
constexpr std::size_t kAnnouncements = 4;
// Segments that have had no answer in so many epochs are lost by a path that passes handshakes.
constexpr unsigned kMostSilences = 3;
// A handshake for segments asks the name servers after so many requests, and one that nothing waits
// for ends after so many more.
constexpr unsigned kRequestsBeforeSeeking = 4;
constexpr unsigned kIdleRequests = 9;
constexpr const char* kForced = "RECONNECT_TEST_INTERVAL asks for that";

// A large message may be registered before there is a connection. That will most likely run on
// the best path, and otherwise on the likeliest.
std::uint16_t guess_adapters(const PeerContext& context, TimePoint now) {
  const auto adapter_of_first = [&](const std::vector<wire::Path>& paths) {
    return 1U << context.cm.ports()[paths.empty() ? 0 : paths[0].local].address.adapter;
  };
  std::vector<wire::Path> paths = Connector::rank(context, now);
  const unsigned best = adapter_of_first(paths);
  put_likeliest_first(context, paths);
  return best | adapter_of_first(paths);
}

}  // namespace

Peer::Peer(PeerContext context, TimePoint now)
    : context_(std::move(context)),
      main_(context_, 0),
      keepalive_(now),
      announced_revision_(context_.cm.revision()) {
  context_.data_path.expect_adapters(guess_adapters(context_, now));
  context_.claim.heat.sample(0, now);
  const flow::PairPlaces& places = context_.cm.places;
  using enum stream::RdmaOffer;
  context_.data_path.stream().rdma_offer =
      places.capacity() == 0 ? kNone : (places.small_job() ? kAll : kLarge);
}

Peer::Peer(PeerContext context, const Resting& resting, TimePoint now)
    : context_(std::move(context)),
      main_(context_, 0),
      keepalive_(now),
      announced_revision_(context_.cm.revision()) {
  context_.was_up = true;
  context_.claim.heat = resting.heat;
  main_.resume(resting.path, resting.epoch);
}

// Its rails' epochs must never start again, and one on a slower network has yet to go back.
bool Peer::can_rest() const {
  if (!up() || !main_.on_segments() || context_.name.kind != wire::StreamKind::kPeer ||
      context_.claim.has_place() || pairs_.rails() != nullptr || closing_ || liveness().suspect() ||
      silences_ > 1) {
    return false;
  }
  const wire::Path home = main_.lane().home;
  if (main_.path() == home) return true;
  const PathMap paths = context_.paths();
  return paths.gigabits(main_.path()) >= paths.gigabits(home);
}

Peer::Resting Peer::resting() const {
  return {context_.name.incarnation, context_.rank, main_.lane().epochs.current(), main_.path(),
          context_.claim.heat};
}

bool Peer::can_renumber() const {
  return context_.name.kind == wire::StreamKind::kPeer && !context_.was_up && !ended_ && !closing_;
}

void Peer::renumber(std::uint32_t incarnation) {
  connector_.reset();
  main_.drop(State::kDown);
  context_.name.incarnation = incarnation;
}

void Peer::receive(const wire::Datagram& datagram, TimePoint now) {
  if (datagram.refusal == wire::Refusal::kWrongCookie) {
    on_stranger(datagram, now);
    return;
  }
  const bool learned = context_.remote.learn(datagram.sender.ports);
  context_.rank = datagram.rank;
  liveness().set_warned(false);
  // If the obstacle is at this end, nothing that the peer says will remove it.
  if (main_.state() != State::kDisconnecting && main_.obstacle().empty()) {
    liveness().on_sign_of_life(context_.cm.attentive(now), context_.cm.recovery_timeout());
  }
  if (datagram.crowded) {
    silences_ = 0;
    liveness().on_progress(now);
  }
  switch (datagram.type) {
    case Type::kPing:
      context_.cm.answer(datagram, Type::kPong);
      return;
    case Type::kRefuse:
      on_refusal(datagram, now);
      return;
    case Type::kBye:
      context_.cm.answer(datagram, Type::kByeAck);
      end(concat(context_.describe(), " has closed the connection"));
      return;
    case Type::kByeAck:
      if (main_.state() == State::kDisconnecting) end({});
      return;
    case Type::kPong:
      on_pong(datagram.path.mirrored(), now);
      if (learned) main_.ask_for_ports();
      break;
    default:
      if (datagram.lane == 0) {
        main_.receive(datagram, now);
      } else if (main_.state() != State::kDisconnecting) {
        pairs_.rails_for(main_).receive(datagram, now);
      }
  }
  if (main_.state() == State::kDown) {
    liveness().on_heard(now);
    if (!has_work_) liveness().end_outage();
  }
}

// A pong shows that its path works both ways, whichever part sent the ping.
void Peer::on_pong(wire::Path path, TimePoint now) {
  const PathMap paths = context_.paths();
  if (!paths.usable(path)) return;
  context_.cm.history.note_answer(paths, path);
  keepalive_.stop_search();
  if (connector_) connector_->on_pong(path, now);
  main_.on_pong(path, now);
  if (Rails* rails = pairs_.rails()) rails->on_pong(path, now);
}

// Subnets reuse LIDs and adapters reuse QP numbers, so a stranger's refusal rules out only a path.
// Even one at the peer's own port may have got the number in a reset, and the peer may yet call us.
// Nobody calls a stream of MPI_Comm_connect, though.
void Peer::on_stranger(const wire::Datagram& refusal, TimePoint now) {
  const wire::Path path = refusal.path.mirrored();
  const PathMap paths = context_.paths();
  if (refusal.lane != 0 || !connector_ || !paths.usable(path)) return;
  connector_->on_stranger(path, now);
  context_.cm.sought.insert(context_.name.peer_cookie);
  cause_ = "another process answers at its address";
  if (context_.name.kind == wire::StreamKind::kConnect && !context_.was_up &&
      refusal.sender.ports[path.remote].gids == paths.remote[path.remote].gids) {
    give_up(concat(cause_.c_str(), ", so it has probably ended"), now);
  }
}

void Peer::on_refusal(const wire::Datagram& datagram, TimePoint now) {
  using enum wire::Refusal;
  const wire::Refusal refusal = datagram.refusal;
  if (refusal == kNoPair) return Pairs::on_refusal(main_, datagram, now);
  if (datagram.lane != 0) return;
  if (refusal == kBusy) {
    if (liveness().in_outage())
      liveness().restart_outage(context_.cm.attentive(now));  // it is alive
    if (connector_) connector_->on_busy(now);
  } else if (refusal == kFinalizing) {
    end(concat(context_.describe(), " has already finalized"));
  } else if (refusal == kGone) {
    give_up("it has closed this connection, or given it up", now);
  }
}

void Peer::report_lost_path(wire::Path path, const std::string& cause, TimePoint now) {
  context_.recovering = true;
  if (closing_) return;
  if (cause != kForced) context_.count_fault(path);
  context_.log(
      path,
      concat("lost its path to ", context_.describe(), " (", context_.describe(path), "): ", cause),
      now);
}

// The peer may only be stopped, or out of receives. A handshake tells, since it has buffers of its
// own, and it finds another path if this one is dead.
std::optional<Fault> Peer::on_silence(bool answered, TimePoint now) {
  silences_ = answered ? 1 : silences_ + 1;
  if (!has_work_) {
    silences_ = 0;
    main_.drop(State::kDown);
    liveness().probe_at_once();
  } else if (silences_ == kMostSilences) {
    silences_ = 0;
    return Fault{0, true, "its datagrams get no answer"};
  } else {
    renewing_ = true;
    silent_path_ = main_.path();
    main_.open(silent_path_, now);
  }
  return {};
}

// A silent fault is one that no event told of, so that the adapter ran out of retries.
void Peer::on_main_fault(const Fault& fault, bool silent, TimePoint now) {
  using enum Connector::Cause;
  Connector::Cause cause = fault.path_dead ? kDeadPath : kNone;
  if (main_.state() == State::kUp) {
    liveness().on_fault(silent, context_.cm.attentive(now));
    if (liveness().suspect()) {
      cause = kLosingPath;
    } else {
      main_.backoff().reset();
    }
    main_.note_fault(silent);
    report_lost_path(main_.path(), fault.cause, now);
  }
  cause_ = fault.cause;
  main_.drop(State::kError);
  if (!connector_) connector_ = std::make_unique<Connector>(main_, now);
  connector_->on_fault(cause);
}

void Peer::on_main_up(TimePoint now) {
  ConnectionManager& cm = context_.cm;
  if (renewing_ && !main_.path().same_ports(silent_path_)) {
    report_lost_path(silent_path_, "its datagrams got no answer", now);
  }
  renewing_ = false;
  if (!context_.was_up) {
    ++cm.counters.connections;
  } else if (context_.recovering) {
    ++cm.counters.reconnects;
    if (!closing_) {
      context_.log(main_.path(),
                   concat("restored its path to ", context_.describe(), " (",
                          context_.describe(main_.path()), ")"),
                   now);
    }
  }
  context_.was_up = true;
  context_.recovering = false;
  liveness().on_connected(now);
  main_.ask_for_ports();
}

TimePoint Peer::step(TimePoint now) {
  if (ended_) return kNever;
  const Events events = context_.data_path.take_events();
  // A send gets a whole timeout, however long the peer has ignored our pings.
  if (events.has_work && !has_work_ && !context_.recovering && main_.state() == State::kDown) {
    liveness().end_outage();
  }
  has_work_ = events.has_work;
  closing_ = events.closing;
  if (events.abandoned) {
    end(concat(context_.describe(), " has failed"));
    return kNever;
  }
  if (events.confirmed) main_.confirm(now);
  if (main_.take_arrival()) on_main_up(now);
  if (events.progressed) liveness().on_progress(now);
  if (!liveness().suspect() && main_.state() == State::kUp) {
    liveness().end_outage();
    main_.backoff().reset();
  }
  if (main_.state() == State::kDisconnecting || (closing_ && !has_work_)) return say_goodbye(now);

  TimePoint next = progress_main(events, now);
  if (ended_) return kNever;
  // Data may flow on a connection that has just come up, and end the stream before the next step.
  if (main_.take_arrival()) on_main_up(now);
  if (main_.state() == State::kDown && !connector_) context_.release_place();
  next = std::min(next, pairs_.step(main_, events, now));
  if (main_.equipped()) {
    const std::uint16_t adapter = 1U << main_.lane().port().address.adapter;
    const Rails* rails = pairs_.rails();
    context_.data_path.expect_adapters(rails != nullptr ? rails->add_adapters(adapter) : adapter);
  }
  announce_ports();
  next = std::min(next, keepalive_.probe(main_, events, connector_ != nullptr, now));
  return std::min(next, enforce_timeout(events, now));
}

TimePoint Peer::progress_main(const Events& events, TimePoint now) {
  std::optional<Fault> fault = main_.take_fault(now);
  const bool had_event = fault.has_value();
  for (const Fault& reported : events.faults) {
    if (reported.lane == 0) fault = reported;
  }
  if (!fault && events.silent && up() && main_.on_segments()) {
    fault = on_silence(events.answered, now);
  }
  const bool tests_reconnects = context_.cm.settings.reconnect_test_interval != 0;
  if (!fault && events.path_test_due && tests_reconnects && up()) fault = Fault{0, false, kForced};
  if (fault) on_main_fault(*fault, !had_event && fault->path_dead, now);

  if (!tests_reconnects && (path_test_due_ || events.path_test_due)) {
    path_test_due_ = !main_.migrate(now);
  }

  const bool wanted = has_work_ || (context_.was_up && main_.state() == State::kError);
  const bool in_vain = main_.state() == State::kConnecting && main_.on_segments() && !has_work_ &&
                       main_.backoff().attempts() > kIdleRequests;
  if (in_vain || (main_.state() == State::kError && !wanted)) main_.drop(State::kDown);
  const State state = main_.state();
  if (state == State::kConnecting || (wanted && !main_.equipped())) return connect_main(now);
  connector_.reset();
  queued_ = false;
  if (state == State::kDown) return kNever;
  if (state != State::kUp) liveness().begin_outage(context_.cm.attentive(now));
  const TimePoint next = main_.step(now);
  return main_.state() == state ? next : now;
}

TimePoint Peer::connect_main(TimePoint now) {
  if (!connector_) connector_ = std::make_unique<Connector>(main_, now);
  keepalive_.stop_search();
  const std::optional<Duration> waited = connector_->pass_gate(now);
  queued_ = !waited;
  if (!waited) return kNever;  // the directory wakes it
  if (main_.state() != State::kConnecting) {
    const bool begins_on_pair = context_.cm.places.small_job() &&
                                context_.data_path.stream().rdma_offer != stream::RdmaOffer::kNone;
    if (begins_on_pair && !take_place(now)) deny_place();
  } else if (main_.on_segments() && context_.was_up &&
             main_.backoff().attempts() > kRequestsBeforeSeeking) {
    context_.cm.sought.insert(context_.name.peer_cookie);
  }
  liveness().excuse(*waited);
  liveness().begin_outage(context_.cm.attentive(now));
  const TimePoint next = connector_->step(now);
  if (!connector_->take_doubt(now)) return next;
  if (context_.paths().nothing_shared()) {
    give_up(concat("the two nodes share no kind of network. ", context_.describe_ports(),
                   ". Compare DEVICES and GID_INDEX on both"),
            now);
  } else {
    context_.cm.log.say_limited(concat("may share no network with ", context_.describe(),
                                       ", and goes on trying. ", context_.describe_ports(), "."),
                                now);
  }
  return now;
}

TimePoint Peer::say_goodbye(TimePoint now) {
  if (main_.state() != State::kDisconnecting) {
    if (!context_.was_up && main_.state() == State::kDown) {
      end({});
      return kNever;
    }
    connector_.reset();
    pairs_.drop(main_);
    main_.drop(State::kDisconnecting);
    main_.backoff().reset();
    liveness().restart_outage(now);  // its clock now times the goodbye
  }
  const TimePoint goodbye_ends = liveness().outage_reaches(kLinger);
  if (now >= goodbye_ends) {
    end({});
    return kNever;
  }
  flow::Backoff& backoff = main_.backoff();
  if (now >= backoff.due()) {
    context_.send(context_.datagram(Type::kBye, main_.path()));
    const auto paths =
        backoff.attempts() > 0 ? likeliest_paths(context_) : std::vector<wire::Path>{};
    if (!paths.empty()) {
      context_.send(context_.datagram(Type::kBye, paths[backoff.attempts() % paths.size()]));
    }
    context_.cm.schedule(backoff, now, kLongestBetweenGoodbyes);
  }
  return std::min(backoff.due(), goodbye_ends);
}

// Every datagram lists our ports, the one that changed last first, so a ping tells the peer.
void Peer::announce_ports() {
  const std::uint16_t revision = context_.cm.revision();
  if (std::exchange(announced_revision_, revision) == revision || !context_.was_up) return;
  std::vector<wire::Path> paths = likeliest_paths(context_);
  const PathMap map = context_.paths();
  sort_by(paths, [&](wire::Path path) { return path != main_.path() || !map.promising(path); });
  paths.resize(std::min(paths.size(), kAnnouncements));
  for (const wire::Path path : paths) context_.ping(path);
}

TimePoint Peer::enforce_timeout(const Events& events, TimePoint now) {
  if (queued_) return kNever;
  const auto [verdict, next] = keepalive_.judge(main_, events, now);
  if (verdict == Liveness::Verdict::kLastTry && connector_) connector_->search_afresh();
  if (verdict == Liveness::Verdict::kTimedOut)
    give_up(Keepalive::explain_timeout(main_, cause_), now);
  return next;
}

void Peer::give_up(const std::string& cause, TimePoint now) {
  const std::string tried = context_.describe_paths();
  const std::string message = concat("gave up on ", context_.describe(),
                                     tried.empty() ? "" : concat(" (", tried, ")"), ": ", cause);
  // A stale request can leave a stream that nobody here ever wanted, and that is no loss.
  const bool mattered = context_.was_up || has_work_ || main_.lane().epochs.current() == 0;
  if (mattered && !closing_) {
    ++context_.cm.counters.peers_lost;
    context_.cm.log.say(concat(message, "."), main_.lane().port().guid);
    if (WriteRequests* requests = context_.cm.write_requests) requests->ask(now);
  }
  end(concat(context_.cm.log.who(), " ", message));
}

std::optional<TimePoint> Peer::last_heard_on(unsigned adapter) const {
  if (!up() || main_.on_segments() || main_.lane().port().address.adapter != adapter) return {};
  return liveness().last_heard();
}

bool Peer::idle(TimePoint now) const {
  return main_.state() == State::kUp && !has_work_ && now - liveness().last_heard() >= kLeastTenure;
}

void Peer::give_up_qps() {
  pairs_.release(main_);
  main_.release(main_.path());
  liveness().end_outage();
  ++context_.cm.counters.connections_recycled;
}

void Peer::end(std::string cause) {
  connector_.reset();
  pairs_.drop(main_);
  main_.drop(State::kDown);
  cause_ = std::move(cause);
  ended_ = true;
}

}  // namespace ibnem::connection
