#pragma once

#include <algorithm>
#include <deque>
#include <set>
#include <vector>

#include "support/clock.h"

namespace ibnem::connection {

// Limits the handshakes that a process has begun and not finished. Without it, an all-to-all makes
// every QP before it reads one reply, and the replies overflow the UD receive queue. Streams go by
// their connection ids.
class HandshakeGate {
 public:
  static constexpr std::size_t kPlaces = 16;
  // A handshake that takes longer goes on without its place, so dead peers hold up no others.
  static constexpr Duration kLease = 20ms;

  // Takes a place if one is free, and otherwise joins the queue.
  void enter(std::uint32_t id, TimePoint now) {
    if (queue_.empty() && leases_.size() < kPlaces) {
      leases_.push_back({id, now + kLease});
    } else {
      queue_.push_back(id);
      queued_.insert(id);
    }
  }
  [[nodiscard]] bool holds_place(std::uint32_t id) const {
    return std::any_of(leases_.begin(), leases_.end(),
                       [id](const Lease& lease) { return lease.id == id; });
  }
  void leave(std::uint32_t id) {
    std::erase_if(leases_, [id](const Lease& lease) { return lease.id == id; });
    queued_.erase(id);
  }

  // Gives the free places to those that have waited longest, and returns them.
  std::vector<std::uint32_t> admit(TimePoint now) {
    std::erase_if(leases_, [now](const Lease& lease) { return lease.ends <= now; });
    std::vector<std::uint32_t> admitted;
    for (; !queue_.empty() && leases_.size() < kPlaces; queue_.pop_front()) {
      if (queued_.erase(queue_.front()) == 0) continue;
      leases_.push_back({queue_.front(), now + kLease});
      admitted.push_back(queue_.front());
    }
    return admitted;
  }
  // After admit(): when it next has a place to give, if nobody leaves.
  [[nodiscard]] TimePoint next() const { return queue_.empty() ? kNever : leases_.front().ends; }

 private:
  struct Lease {
    std::uint32_t id;
    TimePoint ends;
  };

  std::vector<Lease> leases_;  // oldest first
  std::deque<std::uint32_t> queue_;
  std::set<std::uint32_t> queued_;  // those of the queue that have not left
};

}  // namespace ibnem::connection
