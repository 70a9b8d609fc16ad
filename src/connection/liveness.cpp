// Finds out whether a silent peer is still there, and gives it up if it is not.
#include "connection/peer.h"
#include "support/text.h"

namespace ibnem::connection {
namespace {

constexpr unsigned kPingsAtOnce = 4;

}  // namespace

Duration Peer::probe_interval() const {
  return std::min<Duration>(125ms * context_.cm.settings.recovery_timeout, 5s);
}

void Peer::ping_everywhere() {
  const std::vector<wire::Path> paths = context_.paths().candidates();
  for (std::size_t i = 0; i < std::min<std::size_t>(kPingsAtOnce, paths.size()); ++i) {
    context_.send(context_.datagram(wire::Type::kPing, paths[pings_++ % paths.size()]));
  }
}

TimePoint Peer::on_liveness_timer(const Events& events, TimePoint now) {
  const Duration timeout = std::chrono::seconds(context_.cm.settings.recovery_timeout);
  const Duration interval = probe_interval();

  if (!context_.was_up && !has_work_ && !events.watched && main_.state() == State::kDown) {
    troubled_since_ = kNever;
    last_heard_ = now;
  }
  // Every datagram lists our ports, so a ping tells the peer that they changed.
  const std::uint32_t revision = context_.cm.identity().revision;
  if (std::exchange(announced_revision_, revision) != revision && context_.was_up) {
    pings_ = 0;
    ping_everywhere();
  }
  if (now >= std::max(last_heard_, last_probe_) + interval) {
    last_probe_ = now;
    if (main_.state() == State::kUp) {
      main_.probe();
    } else if (main_.state() == State::kDown) {
      note_trouble(now);
      ping_everywhere();
    }
  }
  const TimePoint next_probe = std::max(last_heard_, last_probe_) + interval;
  if (main_.state() == State::kUp || troubled_since_ == kNever) return next_probe;
  if (now < troubled_since_ + timeout) return std::min(next_probe, troubled_since_ + timeout);

  const Note& cause = main_.obstacle().empty() ? cause_ : main_.obstacle();
  give_up(concat("no path to it has worked for ", context_.cm.settings.recovery_timeout, " s (",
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
  // A stale request can leave a stream that nobody here ever wanted.
  const bool mattered = context_.was_up || has_work_ || main_.epoch() == 0;
  if (mattered && !closing_) {
    ++context_.cm.counters.peers_lost;
    context_.cm.log.say(concat(message, "."));
  }
  end(concat(context_.cm.log.who(), " ", message));
}

}  // namespace ibnem::connection
