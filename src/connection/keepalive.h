#pragma once

#include <string>

#include "connection/connection.h"
#include "connection/liveness.h"
#include "connection/path_search.h"

namespace ibnem::connection {

// Probes a silent peer while anything waits for it, and says when to give it up.
class Keepalive {
 public:
  struct Ruling {
    Liveness::Verdict verdict;
    TimePoint next;  // when it next needs to run
  };

  explicit Keepalive(TimePoint now) : liveness_(now) {}

  Liveness& liveness() { return liveness_; }
  [[nodiscard]] const Liveness& liveness() const { return liveness_; }

  // `connecting` if a Connector already searches for a path. Returns when it next needs to run.
  TimePoint probe(const Connection& main, const Events& events, bool connecting, TimePoint now);
  void stop_search() { search_.reset(); }

  // Begins the last try itself. A peer that may only be stopped gets a warning, and no timeout.
  Ruling judge(Connection& main, const Events& events, TimePoint now);
  // For the user, after a timeout.
  static std::string explain_timeout(const Connection& main, const Note& last_fault);

 private:
  std::unique_ptr<PathSearch> search_;  // for a sign of life, while there is no QP to probe
  [[no_unique_address]] Liveness liveness_;
};

}  // namespace ibnem::connection
