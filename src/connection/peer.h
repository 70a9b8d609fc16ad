#pragma once

#include <optional>
#include <string>

#include "connection/liveness.h"
#include "connection/rails.h"

namespace ibnem::connection {

// The control side of one stream: when to connect, recover, probe, close and give up.
// Guarded by the control lock.
class Peer {
 public:
  Peer(PeerContext context, TimePoint now);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  // Call step() afterwards.
  void receive(const wire::Datagram& datagram, TimePoint now);
  // Returns when it next needs to run.
  TimePoint step(TimePoint now);

  // When the peer was last heard from, if the main QP is up on this adapter.
  [[nodiscard]] std::optional<TimePoint> last_heard_on(unsigned adapter) const;
  // Whether it could give its QPs up, as of the last step.
  [[nodiscard]] bool idle(TimePoint now) const;
  void give_up_qps();

  [[nodiscard]] const PeerContext& context() const { return context_; }
  // A stream that has never been up takes on a higher incarnation if its peer has counted further.
  [[nodiscard]] bool can_renumber() const;
  void renumber(std::uint32_t incarnation);
  // Once it has ended, all its QPs are detached. The cause is empty after our own close.
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] const Note& cause() const { return cause_; }

 private:
  void on_refusal(wire::Refusal refusal, TimePoint now);
  void on_main_fault(const Fault& fault, TimePoint now);
  void on_main_up(TimePoint now);

  TimePoint progress_main(const Events& events, TimePoint now);
  TimePoint on_liveness_timer(const Events& events, TimePoint now);
  TimePoint say_goodbye(TimePoint now);
  void ping_everywhere();
  void give_up(const std::string& cause);
  void end(std::string cause);

  PeerContext context_;
  Connection main_;
  Rails rails_;
  Note cause_;  // of the present outage, or of the end
  [[no_unique_address]] Liveness liveness_;
  std::uint32_t announced_revision_;  // of our ports, as the peer was last told
  std::uint8_t pings_ = 0;
  bool avoid_path_ = false;  // the last main QP found its path dead
  bool has_work_ = false;
  bool closing_ = false;
  bool migration_test_due_ = false;
  bool ended_ = false;
};

}  // namespace ibnem::connection
