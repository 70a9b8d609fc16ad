#include "sim/fabric/sync.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

constexpr int kSpins = 40;
constexpr Time kLivenessCheck = 20 * kMillisecond;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

bool holder_is_alive(std::uint32_t token) {
  const Process& holder = fabric->processes[token % kMaxProcesses];
  return holder.token == token && holder.alive();
}

}  // namespace

Time now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Time deadline) {
  const int saved_errno = errno;
  const timespec until{static_cast<time_t>(deadline / kSecond),
                       static_cast<long>(deadline % kSecond)};
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET, expected, deadline == kNever ? nullptr : &until,
          nullptr, FUTEX_BITSET_MATCH_ANY);
  errno = saved_errno;
}

void futex_wake(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

bool Lock::contend() {
  for (int spin = 0; spin < kSpins; ++spin) {
    relax_cpu();
    if (word_.load(std::memory_order_relaxed) == 0 && try_lock()) return false;
  }
  for (;;) {
    std::uint32_t seen = word_.load();
    const std::uint32_t holder = seen & ~kWaiters;
    if (holder == 0 || (holder != own_token && !holder_is_alive(holder))) {
      if (word_.compare_exchange_strong(seen, own_token | kWaiters)) return holder != 0;
    } else if (word_.compare_exchange_strong(seen, seen | kWaiters)) {
      futex_wait(word_, seen | kWaiters, now() + kLivenessCheck);
    }
  }
}

}  // namespace ibnem::sim
