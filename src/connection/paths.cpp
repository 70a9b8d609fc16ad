#include "connection/paths.h"

#include <algorithm>

namespace ibnem::connection {
namespace {

using wire::Path;

std::uint8_t wrap_bits(unsigned bits, const wire::PortAddress& port) {
  return bits & ((1U << port.lmc) - 1);
}

void add_once(std::vector<Path>& paths, Path path) {
  if (std::find(paths.begin(), paths.end(), path) == paths.end()) paths.push_back(path);
}

void sort_by_overlap(std::vector<Path>& paths, Path other) {
  const auto overlap = [other](Path path) {
    return (path.local == other.local ? 1 : 0) + (path.remote == other.remote ? 1 : 0) +
           (path == other ? 1 : 0);
  };
  std::stable_sort(paths.begin(), paths.end(),
                   [&](Path a, Path b) { return overlap(a) < overlap(b); });
}

}  // namespace

bool PathMap::usable(Path path) const {
  return path.local < local.size() && path.remote < remote.size() && local[path.local].active &&
         local[path.local].ethernet == remote[path.remote].ethernet &&
         path.local_bits == wrap_bits(path.local_bits, local[path.local]) &&
         path.remote_bits == wrap_bits(path.remote_bits, remote[path.remote]);
}

bool PathMap::promising(Path path) const {
  return usable(path) && remote[path.remote].active;
}

std::uint16_t PathMap::gigabits(Path path) const {
  return std::min(local[path.local].gigabits, remote[path.remote].gigabits);
}

unsigned PathMap::rail_count() const {
  return std::max(local.size(), remote.size());
}

Path PathMap::rail(unsigned index, unsigned qp_of_port) const {
  Path path{static_cast<std::uint8_t>(index % local.size()),
            static_cast<std::uint8_t>(index % remote.size())};
  path.local_bits = wrap_bits(qp_of_port, local[path.local]);
  path.remote_bits = wrap_bits(qp_of_port, remote[path.remote]);
  return path;
}

std::vector<Path> PathMap::candidates() const {
  std::vector<Path> paths;
  for (unsigned index = 0; index < rail_count(); ++index) add_once(paths, rail(index));
  for (std::size_t from = 0; from < local.size(); ++from) {
    for (std::size_t to = 0; to < remote.size(); ++to) {
      add_once(paths, {static_cast<std::uint8_t>(from), static_cast<std::uint8_t>(to)});
    }
  }
  for (unsigned index = 0; index < rail_count(); ++index) add_once(paths, rail(index, 1));
  std::erase_if(paths, [this](Path path) { return !usable(path); });
  // A port that the peer last called dead may be back, so it stays on the list.
  std::stable_partition(paths.begin(), paths.end(), [this](Path path) { return promising(path); });
  return paths;
}

std::optional<Path> PathMap::away_from(Path failed) const {
  std::vector<Path> paths = candidates();
  sort_by_overlap(paths, failed);
  std::stable_partition(paths.begin(), paths.end(), [this](Path path) { return promising(path); });
  if (paths.empty()) return {};
  return paths.front();
}

std::vector<Path> PathMap::alternates(Path current, std::uint8_t mtu) const {
  const auto fits = [mtu](const wire::PortAddress& now, const wire::PortAddress& next) {
    return now.migrates && next.migrates && now.adapter == next.adapter && next.mtu >= mtu;
  };
  std::vector<Path> paths = candidates();
  // With one port, those that change one LID may be all that is left while the last path is dead.
  const std::uint8_t local_bits = wrap_bits(current.local_bits + 1, local[current.local]);
  const std::uint8_t remote_bits = wrap_bits(current.remote_bits + 1, remote[current.remote]);
  add_once(paths, {current.local, current.remote, local_bits, remote_bits});
  add_once(paths, {current.local, current.remote, current.local_bits, remote_bits});
  add_once(paths, {current.local, current.remote, local_bits, current.remote_bits});
  std::erase_if(paths, [&](Path path) {
    return path == current || !promising(path) || !fits(local[current.local], local[path.local]) ||
           !fits(remote[current.remote], remote[path.remote]);
  });
  sort_by_overlap(paths, current);
  return paths;
}

}  // namespace ibnem::connection
