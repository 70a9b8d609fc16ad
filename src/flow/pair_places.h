// Which peers have RC queue pairs, when not all can.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <utility>
#include <vector>

#include "support/clock.h"
#include "support/settings.h"

namespace ibnem::flow {

// A stream's recent traffic in packets, of which older ones count ever less.
class Heat {
 public:
  // `total` counts all its traffic, and wraps. What is new is taken to have come evenly.
  std::uint32_t sample(std::uint32_t total, TimePoint now) {
    const auto time = static_cast<std::uint32_t>(now.time_since_epoch() / 1ms);
    const double age = std::max(time - std::exchange(time_, time), 1U) / kMeanLife;
    const double kept = std::exp(-age);
    const double added = (total - std::exchange(total_, total)) * (1 - kept) / age;
    return heat_ = static_cast<std::uint32_t>(std::min(heat_ * kept + added + 0.5, 4e9));
  }

 private:
  static constexpr double kMeanLife = 2000 / std::numbers::ln2;  // in ms, for a half-life of 2 s

  std::uint32_t heat_ = 0;
  std::uint32_t total_ = 0;
  std::uint32_t time_ = 0;
};

// The RC_MAX places for streams that have RC queue pairs, by connection id.
class PairPlaces {
 public:
  using Place = std::uint16_t;
  // In a job with no more ranks than this on other nodes, a stream takes a place as it begins.
  static constexpr int kSmallJob = 16;

  // `spare_qps` is the rank's share of its adapter, less its UD queue pairs. A node's send queues
  // take 128 MiB at 4,096 pairs, and an adapter's cache holds about as many.
  static std::uint32_t capacity_for(const Settings& settings, int spare_qps, int ranks_on_node) {
    const std::uint64_t wanted = settings.rc_max != kAuto
                                     ? settings.rc_max
                                     : std::clamp(4096 / std::max(ranks_on_node, 1), 16, 512);
    return std::min<std::uint64_t>(wanted, std::max(spare_qps, 0));
  }

  // A job also counts as small if RC_MAX is set to leave room for all those ranks.
  static bool is_small(const Settings& settings, int remote_ranks) {
    return remote_ranks <= kSmallJob ||
           (settings.rc_max != kAuto && std::cmp_greater_equal(settings.rc_max, remote_ranks));
  }

  // A change of places takes a dozen commands of the firmware, which the node's ranks share.
  PairPlaces(std::uint32_t capacity, int ranks_on_node, bool small_job)
      : capacity_(capacity),
        small_job_(small_job),
        between_evictions_(25ms * std::max(ranks_on_node, 4)) {}

  [[nodiscard]] std::uint32_t capacity() const { return capacity_; }
  [[nodiscard]] bool small_job() const { return small_job_; }
  [[nodiscard]] std::uint32_t peak() const { return holders_.size(); }

  // Nothing if none is free.
  std::optional<Place> take(std::uint32_t id) {
    if (vacant_.empty()) {
      if (holders_.size() == capacity_) return {};
      vacant_.push_back(holders_.size());
      holders_.emplace_back();
    }
    const Place place = vacant_.back();
    vacant_.pop_back();
    holders_[place] = id;
    return place;
  }
  void release(Place place) {
    holders_[place] = kNobody;
    vacant_.push_back(place);
  }

  // The holders of the next few places, in turn, so that no choice among them scans all.
  std::vector<std::uint32_t> candidates() {
    std::vector<std::uint32_t> ids;
    for (std::size_t left = std::min(holders_.size(), kCandidates); left > 0; --left) {
      hand_ = (hand_ + 1) % holders_.size();
      if (holders_[hand_] != kNobody) ids.push_back(holders_[hand_]);
    }
    return ids;
  }
  [[nodiscard]] bool may_evict(TimePoint now) const { return now >= next_eviction_; }
  // Peers that take turns are about as busy, and so stay as they are.
  static bool outranks(std::uint32_t bidder, std::uint32_t holder) { return bidder / 4 > holder; }
  void on_eviction(TimePoint now) { next_eviction_ = now + between_evictions_; }

 private:
  static constexpr std::uint32_t kNobody = UINT32_MAX;
  static constexpr std::size_t kCandidates = 16;

  std::uint32_t capacity_;
  bool small_job_;
  Duration between_evictions_;
  std::vector<std::uint32_t> holders_;  // by place
  std::vector<Place> vacant_;
  std::size_t hand_ = 0;
  TimePoint next_eviction_{};
};

}  // namespace ibnem::flow
