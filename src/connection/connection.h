#pragma once

#include <optional>

#include "connection/failback.h"
#include "connection/path_migration.h"
#include "support/note.h"

namespace ibnem::connection {

// One lane of a stream: a succession of queue pairs, each made by a three-way handshake over UD. On
// lane 0 a handshake may begin an epoch of segments instead. Those go on during the next one.
class Connection {
 public:
  Connection(PeerContext& context, std::uint8_t lane) : lane_{.context = context, .number = lane} {}

  // Retires any QP that has been connected, and proposes a new epoch: with a QP, if the stream has
  // a place and the path has SRQs.
  void open(wire::Path path, TimePoint now);
  // Takes up an epoch of segments where an earlier object has left it.
  void resume(wire::Path path, std::uint32_t epoch);
  // Retires any QP, and stops any segments.
  void drop(State next);
  // Drops the QP, and says so over `via`, so that the peer does not learn of it by a timeout.
  void release(wire::Path via);
  // Lets an accepted QP send. For when the peer's QP is known to be ready to receive.
  void confirm(TimePoint now);

  void receive(const wire::Datagram& datagram, TimePoint now);
  void on_pong(wire::Path path, TimePoint now);
  // Resends and re-arms. Returns when it next needs to run.
  TimePoint step(TimePoint now);
  // A fault that an asynchronous event, a change of port or a failed verb has caused.
  std::optional<Fault> take_fault(TimePoint now);
  // For a QP that was up, before it is dropped. Silent if the adapter ran out of retries.
  void note_fault(bool silent) {
    if (failback_) failback_->on_fault(lane_, silent);
  }
  // Asks for a sign of life, whose lack will be a fault or a silence.
  void probe() const;
  // A card or a datagram may have had no room for all the peer's ports. A pong lists the next.
  void ask_for_ports() const;
  // Moves to the alternate path, if one is armed.
  bool migrate(TimePoint now);

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] const Lane& lane() const { return lane_; }
  [[nodiscard]] wire::Path path() const { return lane_.path; }
  // Of the present handshake, or else the last.
  [[nodiscard]] bool on_segments() const { return on_segments_; }
  // Whether that handshake has the QP that it needs at this end.
  [[nodiscard]] bool equipped() const { return lane_.qp != nullptr || has_segment_qp_; }
  // The peer's half of the handshake is here, and our QP is on its way to RTS.
  [[nodiscard]] bool answered() const { return pending_ != nullptr; }
  // Whether it has come up since the last call.
  bool take_arrival() {
    const bool arrived = arrived_;
    arrived_ = false;
    return arrived;
  }
  [[nodiscard]] const Note& obstacle() const { return obstacle_; }
  void clear_obstacle() { obstacle_.clear(); }
  flow::Backoff& backoff() { return backoff_; }

 private:
  // What attach() will need of the peer's request or reply, once the transition is done.
  struct Pending {
    std::shared_ptr<const Transition> transition;
    wire::Terms terms;
    wire::Position position;
    std::uint32_t epoch;
  };

  void enter(State next);
  void retire_qp();
  void begin_handshake(State next, wire::Path path, bool on_segments);
  bool create_qp(hca::Purpose purpose);
  // Returns its number.
  std::optional<std::uint32_t> open_segment_qp();
  void attach_segments(const wire::Datagram& peer, TimePoint now);
  void on_attached(const Status& status, std::uint32_t epoch, TimePoint now);
  void connect_qp(const wire::Datagram& peer, TimePoint now);
  void attach(TimePoint now);
  void establish(TimePoint now);
  void send_handshake(wire::Type type, TimePoint now);
  void send_request(TimePoint now);
  void send_release(wire::Path via, std::uint32_t epoch) const;
  void on_request(const wire::Datagram& request, TimePoint now);
  TimePoint step_while_up(TimePoint now);
  // Runs a step of `migration_`, which may find that the QP has moved.
  void watching_path(TimePoint now, auto step);

  Lane lane_;
  PathMigration migration_;
  std::unique_ptr<Failback> failback_;
  std::unique_ptr<Pending> pending_;
  flow::Backoff backoff_;
  Note obstacle_;  // why the last attempt to connect failed at this end
  std::uint32_t psn_ = 0;
  std::uint8_t replies_ = 0;  // sent in this handshake
  State state_ = State::kDown;
  bool attached_ : 1 = false;  // the QP is connected, and the data path has it
  bool arrived_ : 1 = false;
  bool on_segments_ : 1 = false;
  bool has_segment_qp_ : 1 = false;
};

}  // namespace ibnem::connection
