#include "connection/failback.h"

namespace ibnem::connection {
namespace {

using wire::Path;

// Each move doubles the wait for the next, so that a flapping port is soon left alone.
constexpr Duration kFirstWait = 2s;
constexpr std::uint8_t kMostMoves = 5;
// A slower network is left sooner. Each setback makes that wait four times as long, up to 20 s.
constexpr Duration kWaitOnSlowerNetwork = 20ms;
constexpr int kMostSetbacks = 5;
// It stalls the job for seconds.
constexpr int kSetbacksOfASilentFault = 2;
constexpr std::uint8_t kRounds = 7;
constexpr std::uint8_t kRoundsIfDoubted = 2;

}  // namespace

bool Failback::may_apply(const Lane& lane) {
  return lane.context.leader() &&
         (!lane.path.same_ports(lane.home) ||
          (lane.number == 0 && lane.context.paths().may_have_faster(lane.path)));
}

void Failback::restart(TimePoint now) {
  since_ = now;
  search_.reset();
  searched_ = false;
}

void Failback::on_connected(const Lane& lane, TimePoint now) {
  const PathMap paths = lane.context.paths();
  const std::optional<Path> target = std::exchange(moving_to_, std::nullopt);
  if (target && paths.promising(*target) && paths.gigabits(lane.path) < paths.gigabits(*target)) {
    setbacks_ = std::min(setbacks_ + 1, kMostSetbacks);
  }
  restart(now);
}

void Failback::on_fault(const Lane& lane, bool silent) {
  const PathMap paths = lane.context.paths();
  moving_to_.reset();
  if (paths.gigabits(lane.path) < paths.gigabits(lane.home)) return;
  setbacks_ = silent ? std::min(setbacks_ + kSetbacksOfASilentFault, kMostSetbacks) : 0;
}

// Among equals the main connection goes back only after a port event: after a silent fault, a move
// would gain nothing and leave it unarmed for a moment. A rail always does, or its port would idle.
bool Failback::wants_home(const Lane& lane, const PathMap& paths) const {
  if (lane.path.same_ports(lane.home) || !paths.promising(lane.home)) return false;
  const int gain = paths.gigabits(lane.home) - paths.gigabits(lane.path);
  return lane.number != 0 || gain > 0 || (gain == 0 && home_was_down_);
}

std::vector<Path> Failback::targets(const Lane& lane) const {
  const PathMap paths = lane.context.paths();
  std::vector<Path> better;
  if (lane.number == 0 && paths.may_have_faster(lane.path)) better = paths.candidates();
  std::erase_if(better, [&](Path path) {
    return path == lane.home || !paths.promising(path) ||
           paths.gigabits(path) <= paths.gigabits(lane.path);
  });
  if (wants_home(lane, paths)) better.insert(better.begin(), lane.home);
  sort_by(better, [&](Path path) { return -paths.gigabits(path); });
  return better;
}

TimePoint Failback::earliest(const Lane& lane) const {
  const bool slower = lane.number == 0 && lane.context.paths().may_have_faster(lane.path);
  if (slower) return since_ + kWaitOnSlowerNetwork * (1 << 2 * setbacks_);
  return since_ + kFirstWait * (1 << moves_);
}

void Failback::on_pong(const Lane& lane, Path path, TimePoint now) {
  if (!search_ && searched_) {
    const std::vector<Path> better = targets(lane);
    if (std::find(better.begin(), better.end(), path) == better.end()) return;
    search_ = std::make_unique<PathSearch>(lane.context, better, now, PathSearch::Options{});
  }
  if (search_) search_->on_pong(path, now);
}

TimePoint Failback::step(const Lane& lane, TimePoint now) {
  const PeerContext& context = lane.context;
  if (std::exchange(revisions_, context.revisions()) != revisions_) restart(since_);
  const PathMap paths = context.paths();
  home_was_down_ = home_was_down_ || !paths.promising(lane.home);
  if (!search_ && !searched_) {
    const std::vector<Path> better = targets(lane);
    if (!better.empty() && now < earliest(lane)) return earliest(lane);
    searched_ = true;
    if (better.empty()) return kNever;
    const bool doubted = std::all_of(better.begin(), better.end(), [&](Path path) {
      return context.cm.history.doubts(paths, path, now);
    });
    rounds_ = doubted ? kRoundsIfDoubted : kRounds;
    search_ = std::make_unique<PathSearch>(context, better, now,
                                           PathSearch::Options{.all_at_once = true});
  }
  if (search_ && !search_->silent_for(rounds_, now)) return search_->step(now);
  if (search_) next_ping_ = context.cm.probe_grid().after(now);
  search_.reset();
  // Only a path that has worked is worth pinging for ever.
  if (!wants_home(lane, paths)) return kNever;
  if (now >= next_ping_) {
    context.ping(lane.home);
    next_ping_ = context.cm.probe_grid().after(now);
  }
  return next_ping_;
}

std::optional<Path> Failback::take_choice(TimePoint now) {
  const std::optional<Path> path = search_ ? search_->choice(now) : std::nullopt;
  if (!path) return {};
  moves_ = std::min<std::uint8_t>(moves_ + 1, kMostMoves);
  moving_to_ = path;
  restart(now);
  return path;
}

}  // namespace ibnem::connection
