#pragma once

#include <bitset>
#include <climits>
#include <set>
#include <string>
#include <vector>

#include "connection/cm_channel.h"
#include "connection/handshake_gate.h"
#include "connection/liveness.h"
#include "connection/path_history.h"
#include "flow/backoff.h"
#include "flow/pair_places.h"
#include "hca/rc_qp.h"
#include "support/log.h"
#include "support/record.h"
#include "support/write_requests.h"

namespace ibnem::connection {

// This process as its peers see it: its identity and its ports, and what all its streams'
// connections share. Guarded by the control lock.
class ConnectionManager {
 public:
  struct Self {
    std::uint64_t cookie;
    std::string host;
    std::uint64_t group;
    std::int32_t rank;
    std::uint64_t seed;  // of PSNs and jitter
    Duration wall_clock_offset{};
    int spare_qps = INT_MAX;  // beside those for UD
    int ranks_on_node = 1;
    int remote_ranks = 0;
  };
  // A QP whose connection dropped it during a transition. It is retired once that is done.
  struct Orphan {
    hca::RcQp* qp;
    std::shared_ptr<const Transition> transition;
  };

  ConnectionManager(const Settings& given, Counters& tally, Log& logger, CmChannel& channel,
                    std::vector<verbs::Port> ports, const Self& self);

  void set_cm_qpn(unsigned port, std::uint32_t qpn);
  // Takes up a port's state as just queried. Returns whether it has changed.
  bool update_port(unsigned port, const verbs::Port& queried);

  // Fills in who we are, and sends along the datagram's path.
  void send(wire::Datagram datagram, std::uint64_t cookie, std::span<const wire::PortAddress> ports,
            bool speculative = false);
  // The start of an answer, by the path that the question came.
  static wire::Datagram reply_to(const wire::Datagram& question, wire::Type type);
  // Answers a datagram that belongs to no stream here.
  void answer(const wire::Datagram& question, wire::Type type,
              wire::Refusal refusal = wire::Refusal::kNone);

  std::shared_ptr<const Transition> connect(verbs::QueuePair& qp, const verbs::Port& port,
                                            const verbs::RcParameters& parameters);
  // The address handle of the way back, for a handshake of segments. If that is null for now, the
  // datagram comes again once it is resolved.
  std::shared_ptr<ibv_ah> address_for(const wire::Datagram& handshake);

  // Verbs that go to the firmware queue behind those of the node's other ranks, and meanwhile
  // nothing is sent or read. That time must not count against a peer.
  void time_verbs(auto verbs) {
    const TimePoint began = channel_.stopwatch();
    verbs();
    in_verbs_ += channel_.stopwatch() - began;
  }
  // The directory calls this with each `now` that it is given, and then says when it is next due.
  // If it runs much later than that, this process was stopped.
  void begin_turn(TimePoint now);
  void expect_turn(TimePoint due) { turn_due_ = std::max(due, turn_); }
  // `now`, on a clock that stands still during such verbs and stops.
  [[nodiscard]] TimePoint attentive(TimePoint now) const { return now - inattention_; }
  [[nodiscard]] Duration recovery_timeout() const {
    return std::chrono::seconds(settings.recovery_timeout);
  }
  // Starts a retry timer from the true present, which such verbs have put later than `now`.
  void schedule(flow::Backoff& backoff, TimePoint now, Duration cap = flow::Backoff::kCap) {
    backoff.schedule(now + in_verbs_, random, cap);
  }
  [[nodiscard]] ProbeGrid probe_grid() const {
    return {ProbeGrid::interval_for(settings), wall_clock_offset_};
  }

  [[nodiscard]] const wire::Identity& identity() const { return identity_; }
  [[nodiscard]] const std::vector<verbs::Port>& ports() const { return ports_; }
  // Changes whenever one of our ports does.
  [[nodiscard]] std::uint16_t revision() const { return revision_; }
  // Changes whenever the path's local address does, which strands the QPs that use it.
  [[nodiscard]] std::uint32_t generation(wire::Path path) const {
    const Generations& of_port = generations_[path.local];
    return of_port.all + (ports_[path.local].address.ethernet ? of_port.gids[path.local_bits] : 0);
  }
  void strand_qps(unsigned port) { ++generations_[port].all; }

  const Settings& settings;
  Counters& counters;
  LinkFaults faults;
  struct PortTroubles {
    std::uint64_t faults = 0;  // of the connections that ran on it
    std::uint64_t flaps = 0;
  };
  std::array<PortTroubles, wire::kMaxPorts> troubles;
  WriteRequests* write_requests = nullptr;  // if the counter file is kept up to date
  Log& log;
  flow::Random random;
  std::uint64_t group;
  std::int32_t rank;
  // Adapters on which a connection is waiting for a queue pair.
  std::bitset<wire::kMaxAdapters> short_of_qps;
  flow::PairPlaces places;
  PathHistory history;
  HandshakeGate gate;
  std::vector<Orphan> orphans;
  // The cookies of silent peers, whose addresses the name servers are to be asked for.
  std::set<std::uint64_t> sought;

 private:
  struct Generations {
    std::uint32_t all = 0;
    std::array<std::uint32_t, wire::kMaxGids> gids{};
  };

  void publish(unsigned port);

  CmChannel& channel_;
  wire::Identity identity_;
  std::vector<verbs::Port> ports_;
  std::vector<Generations> generations_;
  Duration wall_clock_offset_;
  TimePoint turn_{};
  TimePoint turn_due_ = kNever;
  Duration in_verbs_{};     // in this turn
  Duration inattention_{};  // before it
  std::uint16_t revision_ = 0;
  std::uint8_t last_changed_ = 0;  // port
};

// A stream's kind as its other end names it.
wire::StreamKind mirrored(wire::StreamKind kind);

}  // namespace ibnem::connection
