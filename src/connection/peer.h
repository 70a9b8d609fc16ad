#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "connection/connection.h"

namespace ibnem::connection {

// The control side of one stream: when to connect, recover, probe, close and give up.
// Guarded by the control lock.
class Peer {
 public:
  Peer(Party party, TimePoint now);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;

  // Call step() afterwards.
  void receive(const wire::Datagram& datagram, TimePoint now);
  // Returns when it next needs to run.
  TimePoint step(TimePoint now);

  // When it last did anything, if it could give up a pair on this adapter.
  [[nodiscard]] std::optional<TimePoint> last_heard_on(unsigned adapter) const;
  // As of the last step.
  [[nodiscard]] bool idle(TimePoint now) const;
  void give_up_pairs();

  [[nodiscard]] const Party& party() const { return party_; }
  // A stream that has never been up takes on a higher incarnation if its peer has counted further.
  [[nodiscard]] bool can_renumber() const;
  void renumber(std::uint32_t incarnation);
  // Once set, all its pairs are detached. Holds the cause, which is empty after our own close.
  [[nodiscard]] const std::optional<std::string>& ending() const { return ending_; }

 private:
  Connection* find_lane(std::uint8_t lane);
  Connection& lane(std::uint8_t lane);
  void on_refusal(wire::Refusal refusal, TimePoint now);
  void on_main_fault(const Fault& fault, TimePoint now);
  void on_main_up(TimePoint now);
  void note_trouble(TimePoint now);

  TimePoint tend_main(const News& news, TimePoint now);
  TimePoint tend_rails(const News& news, TimePoint now);
  TimePoint tend_liveness(const News& news, TimePoint now);
  TimePoint say_goodbye(TimePoint now);
  [[nodiscard]] Duration probe_interval() const;
  void ping_everywhere();
  void give_up(const std::string& cause);
  void end(std::string cause);

  Party party_;
  Connection main_;
  std::vector<std::unique_ptr<Connection>> rails_;
  std::optional<std::string> ending_;
  std::string cause_;  // of the trouble now
  TimePoint last_heard_;
  TimePoint last_probe_;
  TimePoint troubled_since_ = kNever;
  TimePoint goodbye_ends_ = kNever;
  std::uint64_t packets_at_test_ = 0;
  std::uint32_t announced_revision_;
  std::uint8_t pings_ = 0;
  bool progressed_ = true;  // since the main pair came up
  bool avoid_path_ = false;
  bool has_work_ = false;
  bool closing_ = false;
};

}  // namespace ibnem::connection
