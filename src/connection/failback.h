#pragma once

#include "connection/lane.h"

namespace ibnem::connection {

// Decides when a connection that a fault has moved goes back to its own ports. Only the leader
// does, once a ping shows that they work again.
class Failback {
 public:
  // Pings those ports if that is due. Returns when it next is.
  TimePoint on_timer(const Lane& lane, TimePoint now);
  // Whether a pong on this path calls the connection back to it.
  [[nodiscard]] static bool leads_home(const Lane& lane, wire::Path path) {
    return home(lane) == path;
  }
  // Starts the wait anew, when the connection has come up or migrated.
  void restart(TimePoint now) { due_ = now + 2s * (1 << attempts_); }
  // Each attempt doubles the wait for the next, so that a flapping port is soon left alone.
  void on_attempt();
  void on_returned() { home_was_down_ = false; }

 private:
  static std::optional<wire::Path> home(const Lane& lane);

  TimePoint due_{};
  std::uint8_t attempts_ = 0;
  bool home_was_down_ = false;
};

}  // namespace ibnem::connection
