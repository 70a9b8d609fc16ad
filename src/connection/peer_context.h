#pragma once

#include <string>

#include "connection/connection_manager.h"
#include "connection/pair_claim.h"
#include "connection/paths.h"
#include "connection/remote.h"
#include "stream/data_path.h"

namespace ibnem::connection {

using stream::Events;
using stream::Fault;

struct StreamName {
  std::uint64_t peer_cookie;
  wire::StreamKind kind;
  std::uint32_t incarnation;

  bool operator==(const StreamName&) const = default;
};

// What all connections of one stream share: who is at the other end, and how to speak to them.
struct PeerContext {
  ConnectionManager& cm;
  stream::DataPath& data_path;
  StreamName name;
  Remote remote;
  std::int32_t rank = -1;  // -1 until known
  std::int32_t tag = 0;
  [[no_unique_address]] PairClaim claim;
  bool was_up = false;
  bool recovering = false;

  void deny_pair() { claim.deny(cm.places, data_path); }
  void release_place() { claim.release_place(cm.places); }
  std::uint32_t heat(TimePoint now) { return claim.heat.sample(data_path.traffic(), now); }
  // The end that wins simultaneous connects, and that proposes alternate paths.
  [[nodiscard]] bool leader() const;
  [[nodiscard]] PathMap paths() const { return {cm.identity().ports, remote.ports(), leader()}; }
  // Changes whenever a port of either end does.
  [[nodiscard]] std::uint32_t revisions() const {
    return static_cast<std::uint32_t>(cm.revision()) << 16 | remote.revision();
  }
  [[nodiscard]] ibv_ah_attr address_vector(wire::Path path) const {
    return verbs::address_vector(cm.ports()[path.local], path.local_bits,
                                 remote.ports()[path.remote], path.remote_bits);
  }
  [[nodiscard]] wire::Datagram datagram(wire::Type type, wire::Path path) const;
  void send(const wire::Datagram& datagram) const {
    cm.send(datagram, name.peer_cookie, remote.ports());
  }
  // A speculative one may well lead nowhere, and need not hurry.
  void ping(wire::Path path, bool speculative = false) const {
    cm.send(datagram(wire::Type::kPing, path), name.peer_cookie, remote.ports(), speculative);
  }
  // Lets the counter file say which link failed.
  void count_fault(wire::Path path) const;
  void log(wire::Path path, std::string_view what, TimePoint now) const;

  // "rank 5 on node18", and "mlx5_0:1 to LID 12".
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] std::string describe(wire::Path path) const;
  // The likeliest path from each of our ports, and the ports of both ends.
  [[nodiscard]] std::string describe_paths() const;
  [[nodiscard]] std::string describe_ports() const;
};

}  // namespace ibnem::connection
