#pragma once

#include <optional>
#include <string>

#include "connection/connector.h"
#include "connection/keepalive.h"
#include "connection/pairs.h"

namespace ibnem::connection {

// The control side of one stream: when to connect, recover and close.
// Guarded by the control lock.
class Peer {
 public:
  // All that it needs, beside the peer's identity, while can_rest().
  struct Resting {
    std::uint32_t incarnation;
    std::int32_t rank;
    std::uint32_t epoch;
    wire::Path path;
    flow::Heat heat;
  };

  Peer(PeerContext context, TimePoint now);
  Peer(PeerContext context, const Resting& resting, TimePoint now);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  // Call step() afterwards.
  void receive(const wire::Datagram& datagram, TimePoint now);
  // What a name server says of its ports. Call step() afterwards.
  void learn(const std::vector<wire::PortAddress>& ports) { context_.remote.learn(ports); }
  // Returns when it next needs to run.
  TimePoint step(TimePoint now);

  // When the peer was last heard from, if the main QP is up on this adapter.
  [[nodiscard]] std::optional<TimePoint> last_heard_on(unsigned adapter) const;
  // Whether it could give its QPs up, as of the last step.
  [[nodiscard]] bool idle(TimePoint now) const;
  void give_up_qps();

  // Whether the last step found that it has earned a place among the RC_MAX. Then, and before a
  // request for a QP, the directory answers with one of the next two, and a step.
  [[nodiscard]] bool bids() const { return pairs_.bids(); }
  bool take_place(TimePoint now) { return pairs_.take_place(main_, now); }
  void deny_place() { pairs_.deny_place(main_); }
  void yield_place(TimePoint now) { pairs_.yield_place(main_, now); }
  [[nodiscard]] bool up() const { return main_.state() == State::kUp; }
  std::uint32_t heat(TimePoint now) { return context_.heat(now); }

  // Whether it runs on segments, with nothing to settle.
  [[nodiscard]] bool can_rest() const;
  [[nodiscard]] Resting resting() const;

  [[nodiscard]] const PeerContext& context() const { return context_; }
  [[nodiscard]] const Connection& main() const { return main_; }
  // A stream that has never been up takes on a higher incarnation if its peer has counted further.
  [[nodiscard]] bool can_renumber() const;
  void renumber(std::uint32_t incarnation);
  // Once it has ended, all its QPs are detached. The cause is empty after our own close.
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] const Note& cause() const { return cause_; }

 private:
  void on_pong(wire::Path path, TimePoint now);
  void on_stranger(const wire::Datagram& refusal, TimePoint now);
  void on_refusal(const wire::Datagram& refusal, TimePoint now);
  void on_main_fault(const Fault& fault, bool silent, TimePoint now);
  void on_main_up(TimePoint now);
  std::optional<Fault> on_silence(bool answered, TimePoint now);
  void report_lost_path(wire::Path path, const std::string& cause, TimePoint now);

  TimePoint progress_main(const Events& events, TimePoint now);
  TimePoint connect_main(TimePoint now);
  TimePoint enforce_timeout(const Events& events, TimePoint now);
  TimePoint say_goodbye(TimePoint now);
  void announce_ports();
  void give_up(const std::string& cause, TimePoint now);
  void end(std::string cause);
  Liveness& liveness() { return keepalive_.liveness(); }
  [[nodiscard]] const Liveness& liveness() const { return keepalive_.liveness(); }

  PeerContext context_;
  Connection main_;
  Pairs pairs_;
  std::unique_ptr<Connector> connector_;  // only while it has work
  Note cause_;                            // of the present outage, or of the end
  [[no_unique_address]] Keepalive keepalive_;
  std::uint16_t announced_revision_;  // of our ports, as the peer was last told
  wire::Path silent_path_;            // on which segments have had no answer, while `renewing_`
  std::uint8_t silences_ : 2 = 0;     // epochs in a row in which none had
  bool renewing_ : 1 = false;
  bool has_work_ : 1 = false;
  bool closing_ : 1 = false;
  bool queued_ : 1 = false;  // at the handshake gate
  bool path_test_due_ : 1 = false;
  bool ended_ : 1 = false;
};

}  // namespace ibnem::connection
