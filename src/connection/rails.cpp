#include "connection/rails.h"

#include <bit>

#include "verbs/selection.h"

namespace ibnem::connection {
namespace {

using wire::Path;

constexpr unsigned kRailAttempts = 7;
// A port that adds less than this part of the main connection's speed stays in reserve.
constexpr int kSlowestShare = 4;
// The peer, having released a rail, may be about to request it again.
constexpr Duration kReopenAfter = 10ms;

// Both ends give a rail the same lane, so that simultaneous requests for it make one QP. A rail
// fills its slower port, so that port's index tells it from the others.
std::uint8_t lane_for(const PathMap& paths, Path path, unsigned qp) {
  const int excess = paths.local[path.local].gigabits - paths.remote[path.remote].gigabits;
  const bool by_ours = excess < 0 || (excess == 0 && paths.leader);
  return 1 + qp * wire::kMaxPorts + (by_ours ? path.local : path.remote);
}

// What is left of one end's ports and adapters.
class Room {
 public:
  explicit Room(std::span<const wire::PortAddress> ports) : ports_(ports) {}

  void take(unsigned port, unsigned gigabits) {
    taken_[port] += gigabits;
    adapters_ |= 1U << ports_[port].adapter;
  }
  [[nodiscard]] bool has(unsigned port, unsigned gigabits) const {
    return taken_[port] + gigabits <= ports_[port].gigabits &&
           std::popcount(adapters_ | 1U << ports_[port].adapter) <= Rails::kMostAdapters;
  }

 private:
  std::span<const wire::PortAddress> ports_;
  std::array<unsigned, wire::kMaxPorts> taken_{};
  unsigned adapters_ = 0;
};

bool contains_ports(const std::vector<Path>& paths, Path path) {
  return std::any_of(paths.begin(), paths.end(),
                     [path](Path other) { return other.same_ports(path); });
}

}  // namespace

Connection& Rails::on_lane(std::uint8_t lane) {
  for (Connection& rail : rails_) {
    if (rail.lane().number == lane) return rail;
  }
  return rails_.emplace_front(context_, lane);
}

bool Rails::lane_is_free(std::uint8_t lane) const {
  return std::none_of(rails_.begin(), rails_.end(), [lane](const Connection& rail) {
    return rail.lane().number == lane && rail.state() != State::kDown;
  });
}

bool Rails::has_failed(Path path) const {
  return std::find(failed_.begin(), failed_.end(), path) != failed_.end();
}

void Rails::receive(const wire::Datagram& datagram, TimePoint now) {
  on_lane(datagram.lane).receive(datagram, now);
  if (datagram.type == wire::Type::kRelease) extend_at_ = std::min(extend_at_, now + kReopenAfter);
}

void Rails::on_pong(Path path, TimePoint now) {
  for (Connection& rail : rails_) rail.on_pong(path, now);
  if (search_) search_->on_pong(path, now);
  const bool revived = std::erase(failed_, path) != 0;
  if (search_ || revived) extend_at_ = now;
}

std::vector<Path> Rails::pairs_in_use(bool only_up) const {
  std::vector<Path> pairs{main_.path()};
  for (const Connection& rail : rails_) {
    const bool counts = only_up ? rail.state() == State::kUp : rail.state() != State::kDown;
    const bool first_qp = rail.lane().number <= wire::kMaxPorts;
    if (counts && first_qp && !contains_ports(pairs, rail.path())) pairs.push_back(rail.path());
  }
  return pairs;
}

Rails::Choices Rails::choices(TimePoint now) const {
  const PathMap paths = context_.paths();
  const PathHistory& history = context_.cm.history;
  Room ours(paths.local);
  Room theirs(paths.remote);
  for (const Path pair : pairs_in_use(false)) {
    ours.take(pair.local, paths.gigabits(pair));
    theirs.take(pair.remote, paths.gigabits(pair));
  }
  const Path main = main_.path();
  const bool all_asked_for = verbs::DeviceFilter(context_.cm.settings.devices).lists_choice();
  Choices found;
  for (const Path path : paths.candidates()) {
    const int speed = paths.gigabits(path);
    if (!paths.promising(path) || path != paths.for_qp(path, 0) || has_failed(path) ||
        !ours.has(path.local, speed) || !theirs.has(path.remote, speed) ||
        !lane_is_free(lane_for(paths, path, 0))) {
      continue;
    }
    const bool like_main =
        paths.local[path.local].ethernet == main_.lane().port().address.ethernet &&
        speed <= main_gigabits_ && speed * kSlowestShare >= main_gigabits_;
    if (all_asked_for || (like_main && speed == main_gigabits_)) {
      found.rails.push_back(path);
      continue;
    }
    // A slower port helps if it is on the main connection's network, and so reaches its far end.
    // One on another network is most likely meant for storage or management.
    const Path crossing{path.local, main.remote, path.local_bits, main.remote_bits};
    if (!like_main || !paths.usable(crossing) || !paths.looks_near(crossing)) continue;
    if (history.has_answered(paths, crossing)) {
      found.rails.push_back(path);
    } else if (!history.doubts(paths, crossing, now) &&
               !contains_ports(found.crossings, crossing)) {
      found.crossings.push_back(crossing);
    }
  }
  sort_by(found.rails, [&](Path path) {
    return std::tuple(history.doubts(paths, path, now), -paths.gigabits(path),
                      !paths.joins_namesakes(path));
  });
  return found;
}

void Rails::open(Path path, unsigned qp, TimePoint now) {
  Connection& rail = on_lane(lane_for(context_.paths(), path, qp));
  rail.backoff().reset();
  rail.open(path, now);
}

// Starts the choice anew if a port has changed or the main connection has moved.
void Rails::follow_main() {
  if (main_gigabits_ != 0 && revisions_ == context_.revisions() && main_path_ == main_.path()) {
    return;
  }
  const PathMap paths = context_.paths();
  revisions_ = context_.revisions();
  main_path_ = main_.path();
  const std::uint16_t before = std::exchange(main_gigabits_, paths.gigabits(main_path_));
  for (Connection& rail : rails_) {
    const bool left_behind = before != 0 && before < main_gigabits_ && rail.lane().qp != nullptr &&
                             paths.gigabits(rail.path()) < main_gigabits_;
    if (left_behind) rail.release(main_path_);
  }
  search_.reset();
  failed_.clear();
  extend_at_ = {};
}

// Opens a rail on each further pair of ports that is worth one. Returns when it next needs to run.
TimePoint Rails::extend(TimePoint now) {
  const PathMap paths = context_.paths();
  const PathHistory& history = context_.cm.history;
  for (;;) {
    const auto [rails, crossings] = choices(now);
    if (!search_) {
      if (!rails.empty() && history.trusts(paths, rails.front())) {
        open(rails.front(), 0, now);
        continue;
      }
      std::vector<Path> wanted = rails;
      std::erase_if(wanted, [&](Path path) { return history.doubts(paths, path, now); });
      wanted.insert(wanted.end(), crossings.begin(), crossings.end());
      if (wanted.empty()) {
        // One of those in doubt is pinged now and then, in case it is only slow to come up.
        if (!rails.empty() && failed_.empty()) failed_.push_back(rails.front());
        return kNever;
      }
      search_ = std::make_unique<PathSearch>(context_, wanted, now, PathSearch::Options{});
    }
    const bool in_vain = search_->silent_for(kRailAttempts, now);
    const TimePoint due = in_vain ? kNever : search_->step(now);
    const std::optional<Path> chosen = search_->choice(now);
    if (!in_vain && !chosen) return due;
    search_->record_silence(now);
    search_.reset();
    if (chosen && std::find(rails.begin(), rails.end(), *chosen) != rails.end()) {
      open(*chosen, 0, now);
    }
  }
}

// Gives each pair of ports that is up as many QPs as it takes to fill it.
void Rails::fill_ports(TimePoint now) {
  const PathMap paths = context_.paths();
  const std::uint64_t asked = context_.cm.settings.qps_per_port;
  for (const Path pair : pairs_in_use(true)) {
    if (!paths.promising(pair)) continue;
    const unsigned first = main_.on_segments() && pair == main_.path() ? 0 : 1;
    for (unsigned qp = first; qp < (asked == kAuto ? paths.qps_to_fill(pair) : asked); ++qp) {
      const Path path = paths.for_qp(pair, qp);
      if (!has_failed(path) && lane_is_free(lane_for(paths, path, qp))) open(path, qp, now);
    }
  }
}

TimePoint Rails::ping_failed(TimePoint now) {
  if (failed_.empty()) return next_ping_ = kNever;
  if (now >= next_ping_) {
    for (const Path path : failed_) context_.ping(path, true);
  }
  return next_ping_ = context_.cm.probe_grid().after(now);
}

TimePoint Rails::step_rail(Connection& rail, const Events& events, TimePoint now) {
  const bool reported =
      std::any_of(events.faults.begin(), events.faults.end(),
                  [&](const Fault& fault) { return fault.lane == rail.lane().number; });
  const bool hopeless = rail.state() == State::kConnecting &&
                        (rail.lane().qp == nullptr || rail.backoff().attempts() > kRailAttempts);
  if (reported || hopeless || rail.take_fault(now)) {
    rail.release(main_.path());
    extend_at_ = now;
  }
  const State before = rail.state();
  const TimePoint next = rail.step(now);
  const bool refused = !rail.obstacle().empty() && rail.state() == State::kDown;
  if ((hopeless || refused) && !has_failed(rail.path())) failed_.push_back(rail.path());
  rail.clear_obstacle();
  if (rail.take_arrival()) {
    ++context_.cm.counters.rail_connections;
    extend_at_ = now;
  } else if (rail.state() != before) {
    extend_at_ = now;
  }
  return next;
}

TimePoint Rails::step(const Events& events, TimePoint now) {
  const bool main_is_up = main_.state() == State::kUp;
  if (main_is_up) follow_main();
  TimePoint next = kNever;
  for (Connection& rail : rails_) next = std::min(next, step_rail(rail, events, now));
  if (!events.wants_rails || !main_is_up) return next;
  if (now >= extend_at_) {
    extend_at_ = extend(now);
    fill_ports(now);
    next = now;  // those just opened have timers
  }
  return std::min({next, extend_at_, ping_failed(now)});
}

bool Rails::has_state(State state) const {
  return std::any_of(rails_.begin(), rails_.end(),
                     [state](const Connection& rail) { return rail.state() == state; });
}

void Rails::drop_all() {
  for (Connection& rail : rails_) rail.drop(State::kDown);
}

void Rails::release_all() {
  for (Connection& rail : rails_) {
    if (rail.lane().qp != nullptr) rail.release(main_.path());
  }
  search_.reset();
  extend_at_ = {};
}

std::uint16_t Rails::add_adapters(std::uint16_t mask) const {
  for (const Connection& rail : rails_) {
    if (rail.lane().qp != nullptr && std::popcount(mask) < kMostAdapters) {
      mask |= 1U << rail.lane().port().address.adapter;
    }
  }
  return mask;
}

}  // namespace ibnem::connection
