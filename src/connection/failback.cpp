#include "connection/failback.h"

namespace ibnem::connection {
namespace {

constexpr std::uint8_t kMostDoublings = 5;

}  // namespace

std::optional<wire::Path> Failback::home(const Lane& lane) {
  const unsigned rail = lane.number == 0 ? 0 : (lane.number - 1) % wire::kMaxPorts;
  const wire::Path path = lane.context.paths().rail(rail);
  if (!lane.context.leader() || path.same_ports(lane.path)) return {};
  return path;
}

TimePoint Failback::on_timer(const Lane& lane, TimePoint now) {
  const auto path = home(lane);
  if (!path) return kNever;
  // The main connection goes back only after a port event: after a silent fault, a move would
  // gain nothing and leave it unarmed for a moment. A rail always does, or its port would idle.
  const bool promising = lane.context.paths().promising(*path);
  home_was_down_ = home_was_down_ || !promising;
  if (!promising || (lane.number == 0 && !home_was_down_)) return kNever;
  if (now >= due_) {
    lane.context.send(lane.datagram(wire::Type::kPing, *path));
    due_ = now + 1s;
  }
  return due_;
}

void Failback::on_attempt() {
  attempts_ = std::min<std::uint8_t>(attempts_ + 1, kMostDoublings);
}

}  // namespace ibnem::connection
