#pragma once

#include <algorithm>

#include "support/clock.h"
#include "support/settings.h"

namespace ibnem::connection {

// The instants at which silent peers are probed. All peers share them, so that an idle rank wakes
// once for all, however many they are.
struct ProbeGrid {
  static Duration interval_for(const Settings& settings);

  [[nodiscard]] TimePoint after(TimePoint time) const {
    const Duration past_tick = (time.time_since_epoch() + offset) % interval;
    return time + interval - (past_tick < 0s ? past_tick + interval : past_tick);
  }

  Duration interval;
  Duration offset;  // of the wall clock, by which the nodes' grids agree
};

// The clocks that say when a silent peer is probed, and when an unreachable one is given up.
class Liveness {
 public:
  explicit Liveness(TimePoint now) : last_heard_(now), last_probe_(now) {}

  void on_heard(TimePoint now) { last_heard_ = now; }
  [[nodiscard]] TimePoint last_heard() const { return last_heard_; }
  // Data has moved on the main QP, or a probe was answered.
  void on_progress(TimePoint now) {
    last_heard_ = now;
    progressed_ = true;
  }
  // A new main QP proves nothing until there is progress on it.
  void on_connected(TimePoint now) {
    last_heard_ = now;
    progressed_ = false;
  }
  [[nodiscard]] bool progressed() const { return progressed_; }
  // Whether the failure of a main QP that was up begins a new outage. If not, the path passes
  // handshakes and loses data, and restarting the timeout each time round would never end.
  [[nodiscard]] bool is_new_outage(bool path_dead, const Settings& settings, TimePoint now) const;

  // An outage lasts from the first need of a path until one has carried something. Its times
  // are those of ConnectionManager::attentive().
  void begin_outage(TimePoint now) { outage_began_ = std::min(outage_began_, now); }
  void restart_outage(TimePoint now) { outage_began_ = now; }
  // For time in which the peer was not even asked.
  void excuse(Duration span) {
    if (in_outage()) outage_began_ += span;
  }
  void end_outage() { outage_began_ = kNever; }
  [[nodiscard]] bool in_outage() const { return outage_began_ != kNever; }
  // When the outage will have lasted so long.
  [[nodiscard]] TimePoint outage_reaches(Duration length) const {
    return in_outage() ? outage_began_ + length : kNever;
  }

  [[nodiscard]] TimePoint probe_due(const ProbeGrid& grid) const {
    return grid.after(std::max(last_heard_, last_probe_) + grid.interval / 2);
  }
  void on_probe(TimePoint now) { last_probe_ = now; }

 private:
  TimePoint last_heard_;
  TimePoint last_probe_;
  TimePoint outage_began_ = kNever;
  bool progressed_ = true;  // since the main QP came up
};

}  // namespace ibnem::connection
