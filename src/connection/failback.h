#pragma once

#include "connection/lane.h"
#include "connection/path_search.h"

namespace ibnem::connection {

// Finds a better path for a connection that is up: its own ports, once a fault has moved it and
// they work again, or for the main connection any that are faster. Only the leader has one, from
// the first time that there may be such a path.
class Failback {
 public:
  [[nodiscard]] static bool may_apply(const Lane& lane);

  explicit Failback(TimePoint now) : since_(now) {}

  // The connection has come up or migrated, and the wait starts anew.
  void restart(TimePoint now);
  // The connection has come up, perhaps not where take_choice() sent it.
  void on_connected(const Lane& lane, TimePoint now);
  // The QP has failed. A silent fault is one that took the adapter all its retries to find.
  void on_fault(const Lane& lane, bool silent);
  void on_pong(const Lane& lane, wire::Path path, TimePoint now);
  // Pings when that is due. Returns when it next needs to run.
  TimePoint step(const Lane& lane, TimePoint now);
  // Where to move now, if anywhere.
  std::optional<wire::Path> take_choice(TimePoint now);
  void on_returned() { home_was_down_ = false; }

 private:
  [[nodiscard]] bool wants_home(const Lane& lane, const PathMap& paths) const;
  [[nodiscard]] std::vector<wire::Path> targets(const Lane& lane) const;
  [[nodiscard]] TimePoint earliest(const Lane& lane) const;

  std::unique_ptr<PathSearch> search_;
  TimePoint since_;
  TimePoint next_ping_ = kNever;  // of home, after a search in vain
  std::uint32_t revisions_ = 0;
  std::optional<wire::Path> moving_to_;
  std::uint8_t setbacks_ = 0;  // that going to a faster network has met with
  std::uint8_t rounds_ = 0;    // that the search may take
  std::uint8_t moves_ = 0;
  bool searched_ = false;  // in vain, since the last change
  bool home_was_down_ = false;
};

}  // namespace ibnem::connection
