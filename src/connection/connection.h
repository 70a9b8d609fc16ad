#pragma once

#include <optional>

#include "connection/failback.h"
#include "connection/path_migration.h"
#include "support/note.h"

namespace ibnem::connection {

// One lane of a stream: a succession of queue pairs, each made by a three-way handshake over UD.
class Connection {
 public:
  Connection(PeerContext& context, std::uint8_t lane) : lane_{.context = context, .number = lane} {}

  // Retires any QP, and proposes a new one under a new epoch.
  void open(wire::Path path, TimePoint now);
  // Retires any QP.
  void drop(State next);
  // Drops the QP, and says so over `via`, so that the peer does not learn of it by a timeout.
  void release(wire::Path via);
  // Lets the QP send. For when the peer's QP is known to be ready to receive.
  void establish(TimePoint now);

  void receive(const wire::Datagram& datagram, TimePoint now);
  // Resends and re-arms. Returns when it next needs to run.
  TimePoint step(TimePoint now);
  // A fault that an asynchronous event, a change of port or a failed verb has caused.
  std::optional<Fault> take_fault(TimePoint now);
  // Moves to the alternate path, if one is armed.
  bool migrate(TimePoint now);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const Lane& lane() const { return lane_; }
  [[nodiscard]] wire::Path path() const { return lane_.path; }
  // Whether it has come up since the last call.
  bool take_arrival() { return std::exchange(arrived_, false); }
  [[nodiscard]] const Note& obstacle() const { return obstacle_; }
  flow::Backoff& backoff() { return backoff_; }

 private:
  void enter(State next);
  bool create_qp(hca::Purpose purpose);
  bool connect_qp(const wire::Datagram& peer);
  void send_handshake(wire::Type type, TimePoint now);
  void send_request(TimePoint now);
  void retry_request(TimePoint now);
  void on_request(const wire::Datagram& request, TimePoint now);
  void on_pong(wire::Path path, TimePoint now);
  // Runs a step of `migration_`, which may find that the QP has moved.
  void watching_path(TimePoint now, auto step);

  Lane lane_;
  PathMigration migration_;
  [[no_unique_address]] Failback failback_;
  std::optional<wire::Path> answering_path_;  // answered a ping while the request's was silent
  flow::Backoff backoff_;
  Note obstacle_;  // why the last attempt to connect failed at this end
  std::uint32_t psn_ = 0;
  std::uint8_t replies_ = 0;  // sent in this handshake
  State state_ = State::kDown;
  bool attached_ = false;  // the QP is connected, and the data path has it
  bool arrived_ = false;
};

}  // namespace ibnem::connection
