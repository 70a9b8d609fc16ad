#pragma once

#include "connection/connection.h"
#include "connection/path_search.h"

namespace ibnem::connection {

// Brings a stream's main connection up: waits its turn, chooses a path, and moves the request if
// another path answers while that one does not. It exists only until then.
class Connector {
 public:
  // How the last main QP ended.
  enum class Cause : std::uint8_t {
    kNone,        // there was none, or its path is not to blame
    kDeadPath,    // the adapter ran out of retries, or a port went down
    kLosingPath,  // the adapter ran out of retries, and nothing had passed since the handshake
  };

  Connector(Connection& main, TimePoint now);
  Connector(const Connector&) = delete;
  ~Connector();

  void on_fault(Cause cause);
  void on_pong(wire::Path path, TimePoint now);
  void on_stranger(wire::Path path, TimePoint now);
  void on_busy(TimePoint now) { stuck_since_ = std::min(stuck_since_, now); }
  // Whatever has been asked in vain is asked again at the next step.
  void search_afresh() {
    search_.reset();
    retries_searched_ = 0;
  }

  // Nothing is sent until the handshake gate has let it through. Then returns how long that took,
  // once, and zero after that.
  std::optional<Duration> pass_gate(TimePoint now);
  // After pass_gate(). Returns when it next needs to run.
  TimePoint step(TimePoint now);
  // True once, if the ports look as if nothing joins the two nodes.
  bool take_doubt(TimePoint now);

  // The paths to try, the best first.
  static std::vector<wire::Path> rank(const PeerContext& context, TimePoint now);

 private:
  [[nodiscard]] std::vector<wire::Path> choices(TimePoint now) const;
  void begin_search(TimePoint now);
  TimePoint begin_attempt(TimePoint now);

  Connection& main_;
  PeerContext& context_;
  std::optional<PathSearch> search_;
  TimePoint began_;
  TimePoint stuck_since_ = kNever;  // for want of a QP at one end
  std::uint32_t revisions_;
  unsigned retries_searched_ = 1;  // each later retry of the request starts a search
  wire::Path previous_;            // of the last main QP
  Cause cause_ = Cause::kNone;
  bool queued_ = true;
  bool doubt_taken_ = false;
};

}  // namespace ibnem::connection
