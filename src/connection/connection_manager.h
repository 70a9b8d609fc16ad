#pragma once

#include <bitset>
#include <memory>
#include <string>
#include <vector>

#include "connection/cm_qp.h"
#include "flow/backoff.h"
#include "support/counters.h"
#include "support/log.h"

namespace ibnem::connection {

// This process as its peers see it: its identity and its ports. Guarded by the control lock.
class ConnectionManager {
 public:
  ConnectionManager(const Settings& given, Counters& tally, Log& logger,
                    std::vector<verbs::Port> ports);

  // Gives each of the adapter's ports a contact QP, if it has none.
  Status open_cm_qps(unsigned adapter, const std::shared_ptr<verbs::Device>& device);
  void close_cm_qp(unsigned port) { cm_qps_[port].reset(); }
  // Queries a port again; with no device, the port is dead. Returns whether it changed.
  bool refresh(unsigned port, const verbs::Device* device);

  // Fills in who we are, and sends along the datagram's path.
  void send(wire::Datagram datagram, std::uint64_t cookie,
            std::span<const verbs::PortAddress> ports);
  // Answers a datagram that belongs to no stream here, by the path that it came.
  void answer(const wire::Datagram& question, wire::Type type,
              wire::Refusal refusal = wire::Refusal::kNone);

  [[nodiscard]] const wire::Identity& identity() const { return identity_; }
  [[nodiscard]] const std::vector<verbs::Port>& ports() const { return ports_; }
  [[nodiscard]] CmQp* cm_qp(unsigned port) const { return cm_qps_[port].get(); }
  // Rises whenever the port's address changes, which strands the QPs that use it.
  [[nodiscard]] std::uint32_t generation(unsigned port) const { return generations_[port]; }
  void strand_qps(unsigned port) { ++generations_[port]; }

  const Settings& settings;
  Counters& counters;
  LinkFaults faults;
  Log& log;
  flow::Random random;
  std::uint64_t group = 0;
  std::int32_t rank = 0;
  // Adapters on which a connection is waiting for a queue pair.
  std::bitset<verbs::kMaxAdapters> short_of_qps;

 private:
  void publish(unsigned port);

  wire::Identity identity_;
  std::vector<verbs::Port> ports_;
  std::vector<std::unique_ptr<CmQp>> cm_qps_;
  std::vector<std::uint32_t> generations_;
};

// A stream's kind as its other end names it.
wire::StreamKind mirrored(wire::StreamKind kind);

}  // namespace ibnem::connection
