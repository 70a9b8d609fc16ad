#include "connection/liveness.h"

namespace ibnem::connection {

Duration ProbeGrid::interval_for(const Settings& settings) {
  return std::min<Duration>(125ms * settings.recovery_timeout, 5s);
}

bool Liveness::is_new_outage(bool path_dead, const Settings& settings, TimePoint now) const {
  // An adapter makes at most eight tries, and may wait four times the timeout for each.
  const Duration longest_retry = 4096ns * (1LL << ack_timeout_of(settings)) * 32;
  return progressed_ || !path_dead ||
         now - last_heard_ > longest_retry + 2 * ProbeGrid::interval_for(settings);
}

}  // namespace ibnem::connection
