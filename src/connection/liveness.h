#pragma once

#include <algorithm>

#include "support/clock.h"
#include "support/settings.h"

namespace ibnem::connection {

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

  // An outage lasts from the first need of a path until one has carried something.
  void begin_outage(TimePoint now) { outage_began_ = std::min(outage_began_, now); }
  void restart_outage(TimePoint now) { outage_began_ = now; }
  void end_outage() { outage_began_ = kNever; }
  [[nodiscard]] bool in_outage() const { return outage_began_ != kNever; }
  // When the outage will have lasted so long.
  [[nodiscard]] TimePoint outage_reaches(Duration length) const {
    return in_outage() ? outage_began_ + length : kNever;
  }

  [[nodiscard]] TimePoint probe_due(const Settings& settings) const;
  void on_probe(TimePoint now) { last_probe_ = now; }

 private:
  TimePoint last_heard_;
  TimePoint last_probe_;
  TimePoint outage_began_ = kNever;
  bool progressed_ = true;  // since the main QP came up
};

}  // namespace ibnem::connection
