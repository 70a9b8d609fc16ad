#include "connection/liveness.h"

namespace ibnem::connection {

Duration ProbeGrid::interval_for(const Settings& settings) {
  return std::min<Duration>(125ms * settings.recovery_timeout, 5s);
}

void Liveness::on_connected(TimePoint now) {
  last_heard_ = now;
  progressed_ = false;
  if (suspect_) {
    probe_at_once();
  } else {
    end_outage();
  }
}

void Liveness::on_fault(bool silent, TimePoint attentive) {
  suspect_ = silent && !progressed_;
  if (!suspect_) end_outage();
  begin_outage(attentive);
}

void Liveness::on_sign_of_life(TimePoint attentive, Duration timeout) {
  if (!in_outage() || suspect_) return;
  const Duration tick = timeout / kTicksInTimeout;
  const auto ticks = std::min<Duration::rep>((attentive - outage_began_) / tick,
                                             kMostReprieves * kTicksInTimeout - reprieve_);
  if (ticks <= 0) return;
  reprieve_ += ticks;
  outage_began_ += ticks * tick;
  tried_last_ = false;
}

Liveness::Verdict Liveness::judge(TimePoint attentive, Duration timeout) {
  const TimePoint due = next_verdict(timeout);
  if (attentive < due) return Verdict::kWait;
  if (tried_last_) return Verdict::kTimedOut;
  tried_last_ = true;
  excuse(attentive - due);
  return Verdict::kLastTry;
}

}  // namespace ibnem::connection
