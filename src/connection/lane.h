#pragma once

#include "connection/peer_context.h"
#include "connection/state.h"

namespace ibnem::connection {

// Where a connection stands at present: its QP, its path and its epoch. The handshake sets these,
// and a migration changes the path.
struct Lane {
  PeerContext& context;
  hca::RcQp* qp = nullptr;  // its adapter owns it
  Epochs epochs;
  std::uint32_t port_generation = 0;  // of the local port, when the path was taken
  wire::Path path;
  wire::Path home;          // where it belongs: the first of the fastest paths that it has had
  std::uint8_t number = 0;  // 0 for the main connection
  std::uint8_t mtu = 0;

  [[nodiscard]] const verbs::Port& port() const { return context.cm.ports()[path.local]; }

  [[nodiscard]] wire::Datagram datagram(wire::Type type, wire::Path via) const {
    wire::Datagram datagram = context.datagram(type, via);
    datagram.lane = number;
    datagram.epoch = epochs.current();
    return datagram;
  }

  void take_path(wire::Path next) {
    path = next;
    port_generation = context.cm.generation(next);
  }

  // Tells the data path the QP's port and speed, which set its share of a striped read.
  void report_route() const {
    context.data_path.route(*qp, path.local, context.paths().gigabits(path));
  }

  // Posts a zero-length RDMA read, which fails if the path is dead.
  void probe() const { context.data_path.probe(*qp); }
};

}  // namespace ibnem::connection
