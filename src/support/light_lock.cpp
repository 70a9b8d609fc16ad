#include "support/light_lock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <ctime>

namespace ibnem {

// Whatever ends the sleep, the lock is tried again, so the calls' results say nothing of use.
void LightLock::wait() {
  static constexpr timespec kLongestSleep{0, 200'000};
  ++waiters_;
  while (held_.exchange(1, std::memory_order_acquire) != 0) {
    syscall(SYS_futex, &held_, FUTEX_WAIT_PRIVATE, 1, &kLongestSleep);
  }
  --waiters_;
}

void LightLock::wake() {
  syscall(SYS_futex, &held_, FUTEX_WAKE_PRIVATE, 1);
}

}  // namespace ibnem
