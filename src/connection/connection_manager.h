#pragma once

#include <bitset>
#include <string>
#include <vector>

#include "connection/cm_channel.h"
#include "flow/backoff.h"
#include "support/counters.h"
#include "support/log.h"

namespace ibnem::connection {

// This process as its peers see it: its identity and its ports. Guarded by the control lock.
class ConnectionManager {
 public:
  struct Self {
    std::uint64_t cookie;
    std::string host;
    std::uint64_t group;
    std::int32_t rank;
    std::uint64_t seed;  // of PSNs and jitter
  };

  ConnectionManager(const Settings& given, Counters& tally, Log& logger, CmChannel& channel,
                    std::vector<verbs::Port> ports, const Self& self);

  void set_cm_qpn(unsigned port, std::uint32_t qpn);
  // Takes up a port's state as just queried. Returns whether it has changed.
  bool update_port(unsigned port, const verbs::Port& queried);

  // Fills in who we are, and sends along the datagram's path.
  void send(wire::Datagram datagram, std::uint64_t cookie,
            std::span<const wire::PortAddress> ports);
  // Answers a datagram that belongs to no stream here, by the path that it came.
  void answer(const wire::Datagram& question, wire::Type type,
              wire::Refusal refusal = wire::Refusal::kNone);

  [[nodiscard]] const wire::Identity& identity() const { return identity_; }
  [[nodiscard]] const std::vector<verbs::Port>& ports() const { return ports_; }
  // Rises whenever the port's address changes, which strands the QPs that use it.
  [[nodiscard]] std::uint32_t generation(unsigned port) const { return generations_[port]; }
  void strand_qps(unsigned port) { ++generations_[port]; }

  const Settings& settings;
  Counters& counters;
  LinkFaults faults;
  Log& log;
  flow::Random random;
  std::uint64_t group;
  std::int32_t rank;
  // Adapters on which a connection is waiting for a queue pair.
  std::bitset<wire::kMaxAdapters> short_of_qps;

 private:
  void publish(unsigned port);

  CmChannel& channel_;
  wire::Identity identity_;
  std::vector<verbs::Port> ports_;
  std::vector<std::uint32_t> generations_;
};

// A stream's kind as its other end names it.
wire::StreamKind mirrored(wire::StreamKind kind);

}  // namespace ibnem::connection
