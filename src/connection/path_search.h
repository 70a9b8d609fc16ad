#pragma once

#include <optional>

#include "connection/peer_context.h"

namespace ibnem::connection {

// Finds the best of some paths that reaches the peer, by pinging them in rounds. A ping costs no
// queue pair. Silence proves nothing while the peer may just be busy, so a path loses only once a
// worse one has answered and it has had a last call.
class PathSearch {
 public:
  struct Options {
    // Added to the wait for a better path's answer.
    Duration patience{};
    // Every round pings them all. Otherwise the first rounds ping only the likeliest.
    bool all_at_once = false;
  };

  // The paths must be usable, and the best must come first.
  PathSearch(const PeerContext& context, const std::vector<wire::Path>& paths,
             TimePoint first_round, Options options);
  // For when a port of either end has changed. Answers so far still count.
  void replace(const std::vector<wire::Path>& paths);
  [[nodiscard]] bool outdated() const { return revisions_ != context_.revisions(); }

  void on_pong(wire::Path path, TimePoint now);
  // Another process has answered there.
  void rule_out(wire::Path path);
  // Returns when it next needs to run.
  TimePoint step(TimePoint now);

  [[nodiscard]] std::optional<wire::Path> choice(TimePoint now) const;
  // Whether so many rounds have passed with no answer.
  [[nodiscard]] bool silent_for(unsigned rounds, TimePoint now) const {
    return decide_at_ == kNever && backoff_.attempts() >= rounds && now >= backoff_.due();
  }
  // Tells the history of the paths that were pinged in vain, down to the first that answered.
  void record_silence(TimePoint now) const;

 private:
  enum class Reply : std::uint8_t { kNotAsked, kAwaited, kPong, kStranger };
  struct Entry {
    wire::Path path;
    Reply reply = Reply::kNotAsked;
  };

  [[nodiscard]] std::vector<Entry>::const_iterator best_answer() const;
  void ping(std::size_t index, bool speculative);
  void ping_round();
  void make_last_call(TimePoint now);
  void repeat_last_call(TimePoint now);

  const PeerContext& context_;
  Options options_;
  std::vector<Entry> entries_;             // the best first
  std::vector<std::uint16_t> ping_order_;  // of entries_, the likeliest first
  std::size_t likeliest_ = 0;              // so many of those are pinged in every round
  std::size_t explored_ = 0;               // pings to the others so far, which take turns
  flow::Backoff backoff_;
  TimePoint began_;
  TimePoint decide_at_ = kNever;  // set at the first answer
  std::uint32_t revisions_ = 0;
};

// Sorts paths by their chance of an answer, and otherwise keeps their order.
void put_likeliest_first(const PathMap& map, const PathHistory& history,
                         std::vector<wire::Path>& paths);
inline void put_likeliest_first(const PeerContext& context, std::vector<wire::Path>& paths) {
  put_likeliest_first(context.paths(), context.cm.history, paths);
}
std::vector<wire::Path> likeliest_paths(const PeerContext& context);

}  // namespace ibnem::connection
