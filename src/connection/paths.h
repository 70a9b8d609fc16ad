// Which paths could join two processes, judged by their addresses alone. docs/paths.md explains.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "wire/datagram.h"

namespace ibnem::connection {

// How far apart two addresses look. Only a ping can tell whether they reach each other.
enum class Distance : std::uint8_t {
  kSameNetwork,  // one InfiniBand prefix and subnet manager, one IPv6 /64 or one IPv4 /24
  kNearby,       // one IPv4 /16; a GID has no netmask to say more
  kRouted,
  kLinkLocal,  // RoCE v2, where the addresses say nothing
  kRoceV1,     // likewise, and no switch can tell its traffic class
  kUnlikely,   // two subnet managers under one prefix, or RoCE v1 between networks
};

// Whether we can send on it.
bool usable(std::span<const wire::PortAddress> local, std::span<const wire::PortAddress> remote,
            wire::Path path);

struct PathMap {
  std::span<const wire::PortAddress> local;
  std::vector<wire::PortAddress> remote;
  bool leader = true;  // its preferences break ties, so that both ends rank the paths alike

  [[nodiscard]] bool usable(wire::Path path) const {
    return connection::usable(local, remote, path);
  }
  // Whether it is usable and, as far as we know, the peer can also receive.
  [[nodiscard]] bool promising(wire::Path path) const;
  // Whether an RC QP on it could carry packets. The path must be usable.
  [[nodiscard]] bool has_srqs(wire::Path path) const {
    return !local[path.local].lacks_srq && !remote[path.remote].lacks_srq;
  }
  // The speed of its slower port.
  [[nodiscard]] std::uint16_t gigabits(wire::Path path) const;
  // The path must be usable.
  [[nodiscard]] Distance distance(wire::Path path) const;
  [[nodiscard]] bool looks_near(wire::Path path) const {
    return distance(path) <= Distance::kNearby;
  }
  // Whether its ports have one name, and look near.
  [[nodiscard]] bool joins_namesakes(wire::Path path) const;

  // Every usable path, the best first: by speed, distance, link layer, and both ends' own order.
  [[nodiscard]] std::vector<wire::Path> candidates() const;
  // False if no candidate can be faster. Far cheaper than listing them.
  [[nodiscard]] bool may_have_faster(wire::Path path) const;
  // True if there would be no path even if every port were up.
  [[nodiscard]] bool nothing_shared() const;
  // The paths to which a queue pair on `current`, with this MTU, could migrate.
  [[nodiscard]] std::vector<wire::Path> alternates(wire::Path current, std::uint8_t mtu) const;

  // How many QPs it takes to fill the path's ports, and the path for one of them.
  [[nodiscard]] unsigned qps_to_fill(wire::Path path) const;
  [[nodiscard]] wire::Path for_qp(wire::Path path, unsigned qp) const;
};

// What two paths have in common: 0 for nothing, 1 or 2 for ports, and 3 if they are the same.
int overlap(wire::Path a, wire::Path b);

// Stable, and works each path's key out once.
void sort_by(std::vector<wire::Path>& paths, auto key_of) {
  std::vector<std::pair<decltype(key_of(wire::Path{})), wire::Path>> keyed;
  keyed.reserve(paths.size());
  for (const wire::Path path : paths) keyed.emplace_back(key_of(path), path);
  std::stable_sort(keyed.begin(), keyed.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  for (std::size_t i = 0; i < paths.size(); ++i) paths[i] = keyed[i].second;
}

}  // namespace ibnem::connection
