#include "connection/connector.h"

namespace ibnem::connection {
namespace {

using wire::Path;

// A request that is out holds a QP, which a move would waste. A busy peer's threads may also
// answer their ports far out of order.
constexpr Duration kPatience = 20ms;
constexpr Duration kPatienceIfProven = 250ms;
// An adapter that has had no QP to give for so long is passed over, if there is another.
constexpr Duration kLongestStuck = 1s;
// By then every path has been pinged, and an address that leads nowhere has failed to resolve.
constexpr Duration kDoubtAfter = 2s;

}  // namespace

Connector::Connector(Connection& main, TimePoint now)
    : main_(main),
      context_(main.lane().context),
      began_(now),
      revisions_(context_.revisions()),
      previous_(main.path()),
      queued_(main.state() != State::kConnecting) {
  if (queued_) context_.cm.gate.enter(context_.data_path.stream().id, now);
}

Connector::~Connector() {
  context_.cm.gate.leave(context_.data_path.stream().id);
}

std::optional<Duration> Connector::pass_gate(TimePoint now) {
  if (!queued_) return Duration{};
  if (!context_.cm.gate.holds_place(context_.data_path.stream().id)) return {};
  queued_ = false;
  return now - std::exchange(began_, now);
}

void Connector::on_fault(Cause cause) {
  cause_ = cause;
  previous_ = main_.path();
  search_.reset();
}

void Connector::on_pong(Path path, TimePoint now) {
  doubt_taken_ = true;
  if (search_) search_->on_pong(path, now);
}

void Connector::on_stranger(Path path, TimePoint now) {
  if (!search_ && main_.state() == State::kConnecting) begin_search(now);
  if (search_) search_->rule_out(path);
}

std::vector<Path> Connector::rank(const PeerContext& context, TimePoint now) {
  const PathMap map = context.paths();
  const PathHistory& history = context.cm.history;
  std::vector<Path> paths = map.candidates();
  if (paths.empty()) return paths;
  // The two ranks' nearest adapters get a chance. If those do not reach each other, the nodes have
  // rails, and the next nearest pair would only be another ping in vain.
  sort_by(paths, [&, best = paths.front()](Path path) {
    return std::tuple(!map.promising(path), history.doubts(map, path, now), -map.gigabits(path),
                      path != best && !history.trusts(map, path));
  });
  return paths;
}

std::vector<Path> Connector::choices(TimePoint now) const {
  const PathMap map = context_.paths();
  std::vector<Path> paths = rank(context_, now);
  if (cause_ != Cause::kNone) {
    sort_by(paths, [&](Path path) {
      const bool at_home = context_.was_up && path.same_ports(main_.lane().home);
      return std::tuple(!map.promising(path), cause_ == Cause::kLosingPath && path == previous_,
                        !at_home && context_.cm.history.doubts(map, path, now), -map.gigabits(path),
                        !context_.cm.history.trusts(map, path), overlap(path, previous_));
    });
  }
  const bool connecting = main_.state() == State::kConnecting;
  const Path current = connecting ? main_.path() : previous_;
  if (connecting && now - kLongestStuck >= stuck_since_) {
    const bool ours = !main_.equipped();
    std::erase_if(paths, [&](Path path) {
      return ours ? map.local[path.local].adapter == map.local[current.local].adapter
                  : map.remote[path.remote].adapter == map.remote[current.remote].adapter;
    });
  } else if (connecting ? map.usable(current)
                        : context_.was_up && cause_ == Cause::kNone && map.promising(current)) {
    std::erase(paths, current);
    paths.insert(paths.begin(), current);
  }
  return paths;
}

void Connector::begin_search(TimePoint now) {
  const std::vector<Path> paths = choices(now);
  PathSearch::Options options;
  if (main_.state() == State::kConnecting) {
    retries_searched_ = main_.backoff().attempts();
    if (paths.empty() || paths == std::vector{main_.path()}) return;
    const PathMap map = context_.paths();
    const bool proven = !context_.recovering && map.usable(main_.path()) &&
                        context_.cm.history.has_answered(map, main_.path());
    options.patience = proven ? kPatienceIfProven : kPatience;
  }
  search_.emplace(context_, paths, now, options);
}

// Returns when it next needs to run, unless it has sent a request or begun a search.
TimePoint Connector::begin_attempt(TimePoint now) {
  if (main_.state() == State::kError && now < main_.backoff().due()) return main_.backoff().due();
  const std::vector<Path> paths = choices(now);
  if (paths.empty()) return kNever;  // until a port changes
  const Path best = paths.front();
  const PathMap map = context_.paths();
  const bool only_ports =
      std::all_of(paths.begin(), paths.end(), [best](Path path) { return path.same_ports(best); });
  const bool as_before = context_.was_up && best == previous_ && map.promising(best);
  if (only_ports || as_before || context_.cm.history.trusts(map, best)) {
    main_.open(best, now);
    retries_searched_ = main_.backoff().attempts();
  } else {
    begin_search(now);
  }
  return kNever;
}

TimePoint Connector::step(TimePoint now) {
  if (std::exchange(revisions_, context_.revisions()) != revisions_) {
    if (search_) search_->replace(choices(now));
    // The request may have gone to an address that is no more.
    if (main_.state() == State::kConnecting) main_.backoff().reset();
    retries_searched_ = 1;
  }
  TimePoint next = doubt_taken_ || context_.was_up ? kNever : began_ + kDoubtAfter;
  if (main_.state() == State::kConnecting) {
    main_.step(now);
    if (main_.state() != State::kConnecting) return now;
    if (!main_.equipped()) on_busy(now);
    const bool stuck = now - kLongestStuck >= stuck_since_;
    const bool retried = main_.backoff().attempts() > retries_searched_;
    if (!search_ && !main_.answered() && (retried || stuck)) begin_search(now);
    if (stuck) stuck_since_ = kNever;
  } else if (!search_) {
    next = std::min(next, begin_attempt(now));
  }
  if (main_.answered()) search_.reset();
  if (search_) {
    const TimePoint due = search_->step(now);
    if (const auto path = search_->choice(now)) {
      // A fault says nothing of how the next node is cabled.
      if (!context_.was_up) search_->record_silence(now);
      search_.reset();
      if (main_.state() != State::kConnecting || *path != main_.path()) main_.open(*path, now);
      retries_searched_ = main_.backoff().attempts();
    } else {
      next = std::min(next, due);
    }
  }
  return main_.state() == State::kConnecting ? std::min(next, main_.step(now)) : next;
}

bool Connector::take_doubt(TimePoint now) {
  if (doubt_taken_ || context_.was_up) return false;
  const PathMap map = context_.paths();
  const bool waited = now >= began_ + kDoubtAfter;
  if (!waited && (search_ || main_.state() != State::kDown)) return false;
  doubt_taken_ = true;
  const std::vector<Path> paths = map.candidates();
  return std::none_of(paths.begin(), paths.end(),
                      [&](Path path) { return map.promising(path) && map.looks_near(path); });
}

}  // namespace ibnem::connection
