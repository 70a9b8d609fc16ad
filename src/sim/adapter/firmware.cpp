#include "sim/adapter/firmware.h"

#include <algorithm>
#include <cerrno>

namespace ibnem::sim {
namespace {

// Like the kernel's own waits here, this one is cut short by no signal and keeps errno.
void sleep_until(Time end) {
  std::atomic<std::uint32_t> unchanging{0};
  while (now() < end) futex_wait(unchanging, 0, end);
}

}  // namespace

void run_command(Adapter& adapter) {
  ++adapter.usage.commands;
  if (adapter.driver.command_time == 0) return;
  Time queued_until = adapter.busy_until;
  Time end = 0;
  do {
    end = std::max(queued_until, now()) + adapter.driver.command_time;
  } while (!adapter.busy_until.compare_exchange_weak(queued_until, end));
  sleep_until(end);
}

void await_resolution(Adapter& adapter, int error) {
  if (error != ETIMEDOUT || adapter.driver.resolve_timeout == 0) return;
  ++adapter.usage.blocked_resolutions;
  sleep_until(now() + adapter.driver.resolve_timeout);
}

}  // namespace ibnem::sim
