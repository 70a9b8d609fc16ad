#include "connection/paths.h"

#include <tuple>

namespace ibnem::connection {
namespace {

using wire::Gid;
using wire::Path;
using wire::PortAddress;

// UCX has one QP read at most 35 to 38 GB/s, on XDR and NDR ports.
constexpr unsigned kGigabitsPerQp = 280;

std::uint8_t wrap_bits(unsigned bits, const PortAddress& port) {
  return bits & ((1U << port.lmc) - 1);
}

bool compatible(const Gid& a, const Gid& b) {
  return a.roce_v1 == b.roce_v1 && a.family() == b.family();
}

void add_once(std::vector<Path>& paths, Path path) {
  if (std::find(paths.begin(), paths.end(), path) == paths.end()) paths.push_back(path);
}

// Adds the usable paths between two ports.
void add_between(const PathMap& map, Path ports, std::vector<Path>& paths) {
  const PortAddress& from = map.local[ports.local];
  if (!from.ethernet) {
    if (!map.usable(ports)) return;
    paths.push_back(ports);
    if (map.for_qp(ports, 1) != ports) paths.push_back(map.for_qp(ports, 1));
    return;
  }
  for (std::size_t ours = 0; ours < from.gids.size(); ++ours) {
    for (std::size_t theirs = 0; theirs < map.remote[ports.remote].gids.size(); ++theirs) {
      ports.local_bits = ours;
      ports.remote_bits = theirs;
      if (map.usable(ports)) paths.push_back(ports);
    }
  }
}

// The usable paths between the pairs of ports that `wanted` accepts, the best first.
std::vector<Path> ranked(const PathMap& map, auto wanted) {
  std::vector<Path> paths;
  for (std::size_t from = 0; from < map.local.size(); ++from) {
    for (std::size_t to = 0; to < map.remote.size(); ++to) {
      const Path ports{static_cast<std::uint8_t>(from), static_cast<std::uint8_t>(to)};
      if (wanted(ports)) add_between(map, ports, paths);
    }
  }
  sort_by(paths, [&map](Path path) {
    const Path leaders = map.leader ? path : path.mirrored();
    // A port that the peer last called dead may be back, so it stays on the list.
    return std::tuple(!map.promising(path), -map.gigabits(path), map.distance(path),
                      !map.has_srqs(path), map.local[path.local].ethernet,
                      path.local_bits + path.remote_bits, path.local + path.remote, leaders.local,
                      leaders.local_bits);
  });
  return paths;
}

}  // namespace

int overlap(Path a, Path b) {
  return (a.local == b.local ? 1 : 0) + (a.remote == b.remote ? 1 : 0) + (a == b ? 1 : 0);
}

bool usable(std::span<const PortAddress> local, std::span<const PortAddress> remote, Path path) {
  if (path.local >= local.size() || path.remote >= remote.size()) return false;
  const PortAddress& from = local[path.local];
  const PortAddress& to = remote[path.remote];
  if (!from.active || !to.known || from.ethernet != to.ethernet) return false;
  if (!from.ethernet) {
    return path.local_bits == wrap_bits(path.local_bits, from) &&
           path.remote_bits == wrap_bits(path.remote_bits, to);
  }
  return path.local_bits < from.gids.size() && path.remote_bits < to.gids.size() &&
         compatible(from.gids[path.local_bits], to.gids[path.remote_bits]);
}

bool PathMap::promising(Path path) const {
  return usable(path) && remote[path.remote].active;
}

std::uint16_t PathMap::gigabits(Path path) const {
  return std::min(local[path.local].gigabits, remote[path.remote].gigabits);
}

Distance PathMap::distance(Path path) const {
  using enum Distance;
  const PortAddress& from = local[path.local];
  const PortAddress& to = remote[path.remote];
  if (!from.ethernet) {
    if (!from.gids.empty() && !to.gids.empty() && from.gids[0].bytes_in_common(to.gids[0]) < 8) {
      return kRouted;
    }
    return from.manager_lid == to.manager_lid ? kSameNetwork : kUnlikely;
  }
  const Gid& gid = from.gids[path.local_bits];
  if (gid.family() == Gid::Family::kLinkLocal) return gid.roce_v1 ? kRoceV1 : kLinkLocal;
  const bool ipv4 = gid.family() == Gid::Family::kIpv4;
  const std::size_t common = gid.bytes_in_common(to.gids[path.remote_bits]);
  const bool near = common >= (ipv4 ? 14U : 8U);
  if (gid.roce_v1) return near ? kRoceV1 : kUnlikely;
  if (!near) return kRouted;
  return ipv4 && common == 14 ? kNearby : kSameNetwork;
}

bool PathMap::joins_namesakes(Path path) const {
  return local[path.local].label == remote[path.remote].label && looks_near(path);
}

std::vector<Path> PathMap::candidates() const {
  return ranked(*this, [](Path /*ports*/) { return true; });
}

bool PathMap::may_have_faster(Path path) const {
  const auto faster = [speed = gigabits(path)](const PortAddress& port) {
    return port.active && port.gigabits > speed;
  };
  return std::any_of(local.begin(), local.end(), faster) &&
         std::any_of(remote.begin(), remote.end(), faster);
}

bool PathMap::nothing_shared() const {
  for (const PortAddress& from : local) {
    for (const PortAddress& to : remote) {
      // A port that is down may come up with any GID.
      if (!to.known || (from.ethernet == to.ethernet && !(from.active && to.active))) return false;
    }
  }
  return candidates().empty();
}

std::vector<Path> PathMap::alternates(Path current, std::uint8_t mtu) const {
  const auto fits = [mtu](const PortAddress& now, const PortAddress& next) {
    return now.migrates && next.migrates && now.adapter == next.adapter && next.mtu >= mtu;
  };
  const auto ports_fit = [&](Path path) {
    return fits(local[current.local], local[path.local]) &&
           fits(remote[current.remote], remote[path.remote]);
  };
  std::vector<Path> paths = ranked(*this, ports_fit);
  // With one port, those that change one LID may be all that is left while the last path is dead.
  const std::uint8_t local_bits = wrap_bits(current.local_bits + 1, local[current.local]);
  const std::uint8_t remote_bits = wrap_bits(current.remote_bits + 1, remote[current.remote]);
  add_once(paths, {current.local, current.remote, local_bits, remote_bits});
  add_once(paths, {current.local, current.remote, current.local_bits, remote_bits});
  add_once(paths, {current.local, current.remote, local_bits, current.remote_bits});
  std::erase_if(paths,
                [&](Path path) { return path == current || !promising(path) || !ports_fit(path); });
  sort_by(paths, [current](Path path) { return overlap(path, current); });
  return paths;
}

unsigned PathMap::qps_to_fill(Path path) const {
  // An adapter sends all of a QP's packets over one member of a bond.
  const unsigned members = std::max(local[path.local].members, remote[path.remote].members);
  const unsigned per_member = (gigabits(path) - 1) / (members * kGigabitsPerQp) + 1;
  return std::min(members * per_member, wire::kMaxQpsPerPort);
}

Path PathMap::for_qp(Path path, unsigned qp) const {
  if (local[path.local].ethernet) return path;
  return {path.local, path.remote, wrap_bits(qp, local[path.local]),
          wrap_bits(qp, remote[path.remote])};
}

}  // namespace ibnem::connection
