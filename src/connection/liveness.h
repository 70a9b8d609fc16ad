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

// When a silent peer is probed, and when one that cannot be reached is given up.
//
// An outage lasts from the first need of a path until there is one. Its times are those of
// ConnectionManager::attentive(), on which only time that this process spent trying counts.
class Liveness {
 public:
  enum class Verdict : std::uint8_t { kWait, kLastTry, kTimedOut };
  // Datagrams from a peer that cannot be connected add at most this many timeouts to an outage.
  static constexpr unsigned kMostReprieves = 3;

  explicit Liveness(TimePoint now) : last_heard_(now), last_probe_(now) {}

  void on_heard(TimePoint now) { last_heard_ = now; }
  [[nodiscard]] TimePoint last_heard() const { return last_heard_; }
  // Data has moved on the main QP, or a probe was answered.
  void on_progress(TimePoint now) {
    last_heard_ = now;
    progressed_ = true;
    suspect_ = false;
  }
  void on_connected(TimePoint now);
  // A main QP that was up has failed. A silent fault is one that no event told of.
  void on_fault(bool silent, TimePoint attentive);
  // Whether the path passes handshakes and loses data. A handshake then proves nothing.
  [[nodiscard]] bool suspect() const { return suspect_; }
  // A datagram has come from the peer.
  void on_sign_of_life(TimePoint attentive, Duration timeout);
  // Whether the user has been told of its present silence.
  [[nodiscard]] bool warned() const { return warned_; }
  void set_warned(bool warned) { warned_ = warned; }

  void begin_outage(TimePoint attentive) { outage_began_ = std::min(outage_began_, attentive); }
  void restart_outage(TimePoint attentive) {
    end_outage();
    begin_outage(attentive);
  }
  // For time in which the peer was not even asked.
  void excuse(Duration span) {
    if (in_outage()) outage_began_ += span;
  }
  void end_outage() {
    outage_began_ = kNever;
    reprieve_ = 0;
    tried_last_ = false;
  }
  [[nodiscard]] bool in_outage() const { return outage_began_ != kNever; }
  // When the outage will have lasted so long.
  [[nodiscard]] TimePoint outage_reaches(Duration length) const {
    return in_outage() ? outage_began_ + length : kNever;
  }
  // kTimedOut never comes before a last try has had time for its answer.
  Verdict judge(TimePoint attentive, Duration timeout);
  // When judge() next has something to say.
  [[nodiscard]] TimePoint next_verdict(Duration timeout) const {
    return outage_reaches(tried_last_ ? timeout : timeout - last_try_takes(timeout));
  }
  static Duration last_try_takes(Duration timeout) { return std::min<Duration>(timeout / 8, 1s); }

  [[nodiscard]] TimePoint probe_due(const ProbeGrid& grid) const {
    if (last_probe_ == kAtOnce) return kAtOnce;
    return grid.after(std::max(last_heard_, last_probe_) + grid.interval / 2);
  }
  void on_probe(TimePoint now) { last_probe_ = now; }
  void probe_at_once() { last_probe_ = kAtOnce; }

 private:
  static constexpr TimePoint kAtOnce{};
  static constexpr unsigned kTicksInTimeout = 1024;

  TimePoint last_heard_;
  TimePoint last_probe_;
  TimePoint outage_began_ = kNever;
  std::uint16_t reprieve_ = 0;  // in ticks
  bool progressed_ : 1 = true;  // since the main QP came up
  bool suspect_ : 1 = false;
  bool tried_last_ : 1 = false;
  bool warned_ : 1 = false;
};

}  // namespace ibnem::connection
