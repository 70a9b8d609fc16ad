// Clocks, futexes and a lock that works between processes and survives its owner's death.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>

namespace ibnem::sim {

// Nanoseconds on the monotonic clock, which all processes of a machine share.
using Time = std::uint64_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();
inline constexpr Time kMicrosecond = 1000;
inline constexpr Time kMillisecond = 1000 * kMicrosecond;
inline constexpr Time kSecond = 1000 * kMillisecond;

Time now();
void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Time deadline);
void futex_wake(std::atomic<std::uint32_t>& word);

// Names this process as the holder of a lock. Set on joining the fabric.
inline std::uint32_t own_token = 1;

// Zeroed memory is an unlocked Lock. A waiter spins only briefly, because with more processes than
// cores the holder is often not running.
class Lock {
 public:
  // Returns true if the lock was taken over from a dead process.
  bool lock() {
    std::uint32_t unlocked = 0;
    return !word_.compare_exchange_strong(unlocked, own_token) && contend();
  }
  void unlock() {
    if ((word_.exchange(0) & kWaiters) != 0) futex_wake(word_);
  }
  bool try_lock() {
    std::uint32_t unlocked = 0;
    return word_.compare_exchange_strong(unlocked, own_token);
  }

  static constexpr std::uint32_t kWaiters = 1U << 31;

 private:
  bool contend();

  std::atomic<std::uint32_t> word_{0};
};

class Guard {
 public:
  explicit Guard(Lock& lock) : lock_(lock), inherited_(lock.lock()) {}
  ~Guard() { lock_.unlock(); }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  // The last holder died, perhaps half-way through an update.
  [[nodiscard]] bool inherited() const { return inherited_; }

 private:
  Lock& lock_;
  bool inherited_;
};

}  // namespace ibnem::sim
