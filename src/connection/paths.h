// Which paths join two processes, best first.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "wire/datagram.h"

namespace ibnem::connection {

struct PathMap {
  std::span<const wire::PortAddress> local;
  std::span<const wire::PortAddress> remote;

  // Whether we can send on it, and whether, as far as we know, the peer can also receive.
  [[nodiscard]] bool usable(wire::Path path) const;
  [[nodiscard]] bool promising(wire::Path path) const;
  // The speed of its slower port.
  [[nodiscard]] std::uint16_t gigabits(wire::Path path) const;

  // Rails pair the ports off in order, so that both ends number them alike.
  [[nodiscard]] unsigned rail_count() const;
  [[nodiscard]] wire::Path rail(unsigned index, unsigned qp_of_port = 0) const;

  // Every usable path: the rails, then the crossings, then other LIDs.
  [[nodiscard]] std::vector<wire::Path> candidates() const;
  // The candidate that has least in common with one that failed.
  [[nodiscard]] std::optional<wire::Path> away_from(wire::Path failed) const;
  // The paths to which a queue pair on `current`, with this MTU, could migrate.
  [[nodiscard]] std::vector<wire::Path> alternates(wire::Path current, std::uint8_t mtu) const;
};

}  // namespace ibnem::connection
