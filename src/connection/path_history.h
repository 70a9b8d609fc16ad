#pragma once

#include <map>

#include "connection/paths.h"
#include "support/clock.h"

namespace ibnem::connection {

// What became of paths to other peers. A cluster's nodes are mostly cabled alike, so if a port of
// ours has reached mlx5_3 on one node, it will on the next. That is a hint and no more: it decides
// what is tried first, and never rules a path out. Every path given must be usable.
class PathHistory {
 public:
  // A port that was silent may have been repaired since.
  static constexpr Duration kDoubtLasts = 30s;

  void note_answer(const PathMap& paths, wire::Path path) { doubted_until_[key(paths, path)] = {}; }
  // For a path that stayed silent while the peer answered on another.
  void note_silence(const PathMap& paths, wire::Path path, TimePoint now) {
    doubted_until_[key(paths, path)] = now + kDoubtLasts;
  }

  [[nodiscard]] bool has_answered(const PathMap& paths, wire::Path path) const {
    const auto found = doubted_until_.find(key(paths, path));
    return found != doubted_until_.end() && found->second == TimePoint{};
  }
  [[nodiscard]] bool doubts(const PathMap& paths, wire::Path path, TimePoint now) const {
    const auto found = doubted_until_.find(key(paths, path));
    return found != doubted_until_.end() && now < found->second;
  }
  // Whether it is worth a QP with no ping first.
  [[nodiscard]] bool trusts(const PathMap& paths, wire::Path path) const {
    if (!paths.promising(path)) return false;
    const auto found = doubted_until_.find(key(paths, path));
    return found == doubted_until_.end() ? paths.joins_namesakes(path)
                                         : found->second == TimePoint{};
  }

 private:
  using Key = std::tuple<std::uint8_t, std::uint8_t, std::uint8_t, std::uint16_t, Distance>;

  static Key key(const PathMap& paths, wire::Path path) {
    const wire::PortAddress& to = paths.remote[path.remote];
    return {path.local, to.ethernet ? path.local_bits : 0, to.label, to.gigabits,
            paths.distance(path)};
  }

  std::map<Key, TimePoint> doubted_until_;  // zero if its last word was an answer
};

}  // namespace ibnem::connection
