#include "connection/keepalive.h"

#include "support/text.h"

namespace ibnem::connection {
namespace {

// A probe by ping tries further paths if the likeliest has not answered in so long.
constexpr Duration kProbePatience = 100ms;

}  // namespace

TimePoint Keepalive::probe(const Connection& main, const Events& events, bool connecting,
                           TimePoint now) {
  const PeerContext& context = main.lane().context;
  const bool up = main.state() == State::kUp;
  const bool idle = main.state() == State::kDown && !connecting;
  // Segments that await an acknowledgement have probes of their own.
  const bool awaited =
      events.watched || (events.has_work && !main.on_segments()) || liveness_.suspect() ||
      (up ? context.remote.first_unknown() != wire::kMaxPorts : !idle || !events.bound);
  if (!idle || !awaited || (search_ && search_->outdated())) search_.reset();
  if (!awaited) {  // so it may exit without being missed
    if (idle) liveness_.end_outage();
    return kNever;
  }
  const ProbeGrid grid = context.cm.probe_grid();
  if (now >= liveness_.probe_due(grid)) {
    liveness_.on_probe(now);
    if (!up && liveness_.in_outage()) context.cm.sought.insert(context.name.peer_cookie);
    if (up) {
      main.probe();
      main.ask_for_ports();
    } else if (idle && !search_) {
      liveness_.begin_outage(context.cm.attentive(now));
      const std::vector<wire::Path> paths = likeliest_paths(context);
      if (!paths.empty()) context.ping(paths.front());
      search_ =
          std::make_unique<PathSearch>(context, paths, now + kProbePatience, PathSearch::Options{});
    }
  }
  return std::min(liveness_.probe_due(grid), search_ ? search_->step(now) : kNever);
}

Keepalive::Ruling Keepalive::judge(Connection& main, const Events& events, TimePoint now) {
  using enum Liveness::Verdict;
  const PeerContext& context = main.lane().context;
  ConnectionManager& cm = context.cm;
  // With no RC QP to probe, a peer that is stopped or has finalized looks like one that is lost.
  const bool only_waits = events.bound && !events.has_work && !events.owed_answer &&
                          (!context.was_up || main.state() == State::kDown || main.on_segments());
  if (main.state() == State::kUp || !liveness_.in_outage() || (only_waits && liveness_.warned())) {
    return {kWait, kNever};
  }
  const Duration timeout = cm.recovery_timeout();
  switch (liveness_.judge(cm.attentive(now), timeout)) {
    case kWait:
      return {kWait, now + (liveness_.next_verdict(timeout) - cm.attentive(now))};
    case kLastTry:
      cm.sought.insert(context.name.peer_cookie);
      main.backoff().reset();
      search_.reset();
      liveness_.probe_at_once();
      return {kLastTry, now};
    case kTimedOut:
      break;
  }
  if (!only_waits) return {kTimedOut, kNever};
  liveness_.set_warned(true);
  cm.log.say_limited(
      concat("has had no answer from ", context.describe(), " for ", cm.settings.recovery_timeout,
             " s, and goes on waiting. It may be stopped in a debugger, have "
             "finalized, or be cut off."),
      now);
  return {kWait, kNever};
}

std::string Keepalive::explain_timeout(const Connection& main, const Note& last_fault) {
  const PeerContext& context = main.lane().context;
  const Note& cause = main.obstacle().empty() ? last_fault : main.obstacle();
  return concat("no path to it has worked for ", context.cm.settings.recovery_timeout, " s (",
                cause.empty() ? "it does not answer" : cause.c_str(), "). ",
                context.was_up ? "" : concat(context.describe_ports(), ". "),
                "Check that it runs and that the fabric joins both nodes. If it is stopped in a "
                "debugger, or to wait longer, raise ",
                kSettingPrefix, "RECOVERY_TIMEOUT");
}

}  // namespace ibnem::connection
