#include "support/light_lock.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace ibnem {

// Whatever ends the sleep, the lock is tried again, so its result is of no use.
void LightLock::wait() {
  static constexpr timespec kLongestSleep{0, 200'000};
  while (held_.exchange(1, std::memory_order_acquire) != 0) {
    awaited_ = true;
    syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &kLongestSleep);
  }
}

// The yield lets a waiter that shares this core in, before the lock is taken again.
void LightLock::wake() {
  awaited_ = false;
  if (syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, INT_MAX) > 0) sched_yield();
}

}  // namespace ibnem
