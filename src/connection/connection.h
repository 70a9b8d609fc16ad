#pragma once

#include <memory>
#include <optional>
#include <string>

#include "connection/peer_context.h"
#include "connection/state.h"
#include "support/note.h"

namespace ibnem::connection {

// One lane of a stream: a succession of queue pairs, each made by a three-way handshake over UD
// (connection.cpp), and each kept armed with an alternate path (migration.cpp).
class Connection {
 public:
  Connection(PeerContext& context, std::uint8_t lane) : context_(context), lane_(lane) {}

  // Retires any QP, and proposes a new one under a new epoch.
  void open(wire::Path path, TimePoint now);
  // Retires any QP.
  void drop(State next);
  // Drops the QP, and says so over `via` so that the peer need not find out the slow way.
  void release(wire::Path via);
  // Called once the peer is known to be ready.
  void establish(TimePoint now);

  void receive(const wire::Datagram& datagram, TimePoint now);
  // Resends and re-arms. Returns when it next needs to run.
  TimePoint step(TimePoint now);
  // A fault that an asynchronous event, a change of port or a failed verb has caused.
  std::optional<Fault> take_fault(TimePoint now);
  // A zero-length RDMA read, which shows whether the path works. It must be up.
  void probe() { context_.data_path.probe(*qp_); }
  // Moves to the alternate path, if one is armed.
  bool migrate(TimePoint now);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] wire::Path path() const { return path_; }
  [[nodiscard]] std::uint8_t lane() const { return lane_; }
  [[nodiscard]] std::uint32_t epoch() const { return epochs_.current(); }
  [[nodiscard]] bool has_qp() const { return qp_ != nullptr; }
  // Whether it has come up since the last call.
  bool take_arrival() { return std::exchange(arrived_, false); }
  [[nodiscard]] const Note& obstacle() const { return obstacle_; }
  flow::Backoff& backoff() { return backoff_; }

 private:
  struct Migration {
    enum class Phase : std::uint8_t { kUnarmed, kLoaded, kArmed };

    std::uint32_t serial = 0;
    std::uint32_t revisions = 0;  // of both ends' ports when it was loaded

    std::uint16_t remote_lid = 0;
    Phase phase = Phase::kUnarmed;
    wire::Path alternate;  // loaded, unless unarmed
    bool awaits_answer : 1 = false;
    bool announce : 1 = false;  // the log said that the alternate was used up
    flow::Backoff backoff;
  };

  void enter(State next);
  void retire_qp();
  bool create_qp(hca::Purpose purpose);
  bool connect_qp(const wire::Datagram& peer);
  [[nodiscard]] wire::Datagram datagram(wire::Type type, wire::Path path) const;
  void send_handshake(wire::Type type, TimePoint now);
  void send_request(TimePoint now);
  void retry_request(TimePoint now);
  void on_request(const wire::Datagram& request, TimePoint now);
  void on_pong(wire::Path path, TimePoint now);
  void report_route();
  [[nodiscard]] ibv_ah_attr vector(wire::Path path) const;

  [[nodiscard]] std::uint32_t revisions() const;
  TimePoint on_alternate_timer(TimePoint now);
  void on_alternate(const wire::Datagram& datagram, TimePoint now);
  bool load_alternate(wire::Path path);
  void read_migration_state(TimePoint now);
  TimePoint on_return_timer(TimePoint now);
  [[nodiscard]] std::optional<wire::Path> home() const;
  void return_home(wire::Path path, TimePoint now);

  PeerContext& context_;
  hca::RcQp* qp_ = nullptr;  // its adapter owns it
  flow::Backoff backoff_;
  Migration migration_;
  Note obstacle_;  // why the last attempt to connect failed here
  TimePoint return_due_{};
  Epochs epochs_;
  std::uint32_t psn_ = 0;
  std::uint32_t port_generation_ = 0;
  wire::Path path_;
  std::optional<wire::Path> answering_path_;  // answered a ping while path_ was silent
  std::uint8_t lane_;
  std::uint8_t mtu_ = 0;
  std::uint8_t returns_ = 0;
  std::uint8_t replies_ = 0;
  State state_ = State::kDown;
  bool attached_ = false;
  bool arrived_ = false;
  bool home_was_down_ = false;
};

}  // namespace ibnem::connection
