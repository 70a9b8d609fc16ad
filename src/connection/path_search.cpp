#include "connection/path_search.h"

#include <numeric>

namespace ibnem::connection {
namespace {

using wire::Path;

constexpr std::size_t kLikeliest = 4;
// How many of the other paths each round pings. Few at first, so that a busy peer is not flooded;
// then enough to try every pair of ports of two large nodes in a second.
constexpr std::array<std::size_t, 7> kExploredInRound{0, 0, 4, 16, 64, 128, 256};
// Once all have been tried twice.
constexpr std::size_t kExploredLater = 32;
constexpr std::size_t kMostAtOnce = 256;
constexpr std::size_t kMostPaths = 4096;

// A better path may answer this much later than the first did, or as late again as that one was.
constexpr Duration kLeastGrace = 5ms;
constexpr Duration kMostGrace = 250ms;
// A faster path that has worked, and whose ports are up, is more likely late than dead.
constexpr Duration kProvenGrace = 250ms;
// A link-local address needs no ARP, and so can answer well before a better one.
constexpr Duration kNeighbourGrace = 100ms;

auto unlikeliness(const PathMap& paths, const PathHistory& history, Path path) {
  const bool other_lids = !paths.local[path.local].ethernet && paths.for_qp(path, 0) != path;
  return std::tuple(!paths.promising(path), other_lids, !history.trusts(paths, path),
                    std::max(paths.distance(path), Distance::kNearby),
                    paths.local[path.local].label != paths.remote[path.remote].label);
}

}  // namespace

void put_likeliest_first(const PathMap& map, const PathHistory& history, std::vector<Path>& paths) {
  sort_by(paths, [&](Path path) { return unlikeliness(map, history, path); });
}

std::vector<Path> likeliest_paths(const PeerContext& context) {
  std::vector<Path> paths = context.paths().candidates();
  put_likeliest_first(context, paths);
  return paths;
}

PathSearch::PathSearch(const PeerContext& context, const std::vector<Path>& paths,
                       TimePoint first_round, Options options)
    : context_(context), options_(options), began_(first_round) {
  replace(paths);
}

void PathSearch::replace(const std::vector<Path>& paths) {
  std::vector<Entry> answered = std::exchange(entries_, {});
  std::erase_if(answered, [](const Entry& entry) { return entry.reply != Reply::kPong; });
  const PathMap map = context_.paths();
  std::vector<decltype(unlikeliness(map, context_.cm.history, {}))> keys;
  for (const Path path : std::span(paths).first(std::min(paths.size(), kMostPaths))) {
    const bool pong = std::any_of(answered.begin(), answered.end(),
                                  [path](const Entry& entry) { return entry.path == path; });
    entries_.push_back({path, pong ? Reply::kPong : Reply::kNotAsked});
    keys.push_back(unlikeliness(map, context_.cm.history, path));
  }
  ping_order_.resize(entries_.size());
  std::iota(ping_order_.begin(), ping_order_.end(), 0);
  // The best is pinged first, however unlikely it is.
  std::stable_sort(ping_order_.begin() + (entries_.empty() ? 0 : 1), ping_order_.end(),
                   [&](unsigned a, unsigned b) { return keys[a] < keys[b]; });
  likeliest_ = std::min(kLikeliest, entries_.size());
  explored_ = 0;
  backoff_.reset();
  decide_at_ = kNever;
  revisions_ = context_.revisions();
}

void PathSearch::on_pong(Path path, TimePoint now) {
  began_ = std::min(began_, now);
  for (Entry& entry : entries_) {
    if (entry.path == path) entry.reply = Reply::kPong;
  }
}

void PathSearch::rule_out(Path path) {
  for (Entry& entry : entries_) {
    if (entry.path == path && entry.reply != Reply::kPong) entry.reply = Reply::kStranger;
  }
}

std::vector<PathSearch::Entry>::const_iterator PathSearch::best_answer() const {
  return std::find_if(entries_.begin(), entries_.end(),
                      [](const Entry& entry) { return entry.reply == Reply::kPong; });
}

void PathSearch::ping(std::size_t index, bool speculative) {
  Entry& entry = entries_[index];
  if (entry.reply == Reply::kNotAsked) entry.reply = Reply::kAwaited;
  context_.ping(entry.path, speculative);
}

void PathSearch::ping_round() {
  for (std::size_t i = 0; i < likeliest_; ++i) ping(ping_order_[i], false);
  const std::size_t others = entries_.size() - likeliest_;
  std::size_t count =
      kExploredInRound[std::min<std::size_t>(backoff_.attempts(), kExploredInRound.size() - 1)];
  if (explored_ >= 2 * others) count = std::min(count, kExploredLater);
  for (count = std::min(options_.all_at_once ? kMostAtOnce : count, others); count > 0; --count) {
    ping(ping_order_[likeliest_ + explored_++ % others], true);
  }
}

// The peer is evidently awake, so this is the time to try every faster path.
void PathSearch::make_last_call(TimePoint now) {
  const PathMap map = context_.paths();
  const std::size_t best = best_answer() - entries_.begin();
  const Path answered = entries_[best].path;
  std::size_t pings = 0;
  bool proven = false;
  for (const std::size_t index : ping_order_) {
    const Entry& entry = entries_[index];
    const bool faster = map.gigabits(entry.path) > map.gigabits(answered);
    if (index >= best || (entry.reply != Reply::kAwaited && !faster)) continue;
    if (pings++ < kMostAtOnce) ping(index, entry.reply == Reply::kNotAsked);
    proven = proven || (faster && map.promising(entry.path) &&
                        context_.cm.history.has_answered(map, entry.path));
  }
  backoff_.reset();
  context_.cm.schedule(backoff_, now);
  decide_at_ = now + std::clamp(now - began_, kLeastGrace, kMostGrace) +
               std::max(options_.patience, proven ? kProvenGrace : Duration{});
  if (map.distance(answered) >= Distance::kLinkLocal && map.looks_near(entries_[0].path)) {
    decide_at_ += kNeighbourGrace;
  }
}

// One lost ping must not decide against a path that was likely to answer.
void PathSearch::repeat_last_call(TimePoint now) {
  const std::size_t best = best_answer() - entries_.begin();
  for (const std::size_t index : std::span(ping_order_).first(likeliest_)) {
    if (index < best && entries_[index].reply == Reply::kAwaited) ping(index, false);
  }
  context_.cm.schedule(backoff_, now);
}

TimePoint PathSearch::step(TimePoint now) {
  if (entries_.empty()) return kNever;
  if (decide_at_ == kNever && best_answer() != entries_.end()) make_last_call(now);
  if (decide_at_ != kNever) {
    if (now >= backoff_.due()) repeat_last_call(now);
    return std::min(decide_at_, backoff_.due());
  }
  if (now < began_) return began_;
  if (now >= backoff_.due()) {
    ping_round();
    context_.cm.schedule(backoff_, now);
  }
  return backoff_.due();
}

std::optional<Path> PathSearch::choice(TimePoint now) const {
  if (decide_at_ == kNever) return {};
  const auto best = best_answer();
  const bool waits = std::any_of(entries_.begin(), best,
                                 [](const Entry& entry) { return entry.reply == Reply::kAwaited; });
  return waits && now < decide_at_ ? std::nullopt : std::optional(best->path);
}

void PathSearch::record_silence(TimePoint now) const {
  const PathMap map = context_.paths();
  const auto best = best_answer();
  for (const Entry& entry : std::span(entries_.begin(), best)) {
    if (entry.reply != Reply::kNotAsked) context_.cm.history.note_silence(map, entry.path, now);
  }
  // Paths that the history cannot tell apart may have fared differently.
  if (best != entries_.end()) context_.cm.history.note_answer(map, best->path);
}

}  // namespace ibnem::connection
