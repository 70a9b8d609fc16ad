#pragma once

#include <atomic>
#include <cstdint>

namespace ibnem {

// A mutex that one thread takes all the time and others rarely. It costs that thread one atomic
// instruction and no call. In exchange an unlock can miss a waiter that is just arriving, so
// waiters sleep only briefly at a time.
class LightLock {
 public:
  void lock() {
    if (held_.exchange(1, std::memory_order_acquire) != 0) [[unlikely]] {
      wait();
    }
  }

  void unlock() {
    held_.store(0, std::memory_order_release);
    if (awaited_.load(std::memory_order_relaxed)) [[unlikely]] {
      wake();
    }
  }

  [[nodiscard]] bool looks_held() const { return held_.load(std::memory_order_relaxed) != 0; }

 private:
  void wait();
  void wake();

  std::atomic<std::uint32_t> held_ = 0;
  std::atomic<bool> awaited_ = false;
};

}  // namespace ibnem
