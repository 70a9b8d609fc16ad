#include "connection/liveness.h"

namespace ibnem::connection {
namespace {

Duration probe_interval(const Settings& settings) {
  return std::min<Duration>(125ms * settings.recovery_timeout, 5s);
}

}  // namespace

bool Liveness::is_new_outage(bool path_dead, const Settings& settings, TimePoint now) const {
  // An adapter makes at most eight tries, and may wait four times the timeout for each.
  const Duration longest_retry = 4096ns * (1LL << settings.ack_timeout) * 32;
  return progressed_ || !path_dead || now - last_heard_ > longest_retry + probe_interval(settings);
}

TimePoint Liveness::probe_due(const Settings& settings) const {
  return std::max(last_heard_, last_probe_) + probe_interval(settings);
}

}  // namespace ibnem::connection
