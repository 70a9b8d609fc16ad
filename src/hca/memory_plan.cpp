#include "hca/memory_plan.h"

#include "hca/send_pool.h"
#include "support/text.h"

namespace ibnem::hca {
namespace {

constexpr std::uint64_t kDefaultCap = 16 << 20;
constexpr std::uint32_t kLeastBuffers = SendPool::kReserve + 1;

MemoryPlan divide(std::uint64_t cap, const Settings& settings, unsigned adapters,
                  std::uint64_t cm_bytes) {
  const std::uint64_t half = (cap - std::min(cap, cm_bytes)) / 2;
  MemoryPlan plan{cap, cm_bytes, memory::PoolShape::fit(settings.vbuf_size, half),
                  memory::PoolShape::fit(settings.vbuf_size, half / adapters)};
  // No peer may hold more than a quarter of the send buffers.
  plan.window = std::clamp<std::uint64_t>(plan.send.capacity() / 4, 1, settings.credits);
  return plan;
}

bool workable(const MemoryPlan& plan) {
  return plan.send.capacity() >= kLeastBuffers && plan.receive.capacity() >= kLeastBuffers;
}

}  // namespace

Result<MemoryPlan> MemoryPlan::make(const Settings& settings, std::uint64_t locked_limit,
                                    unsigned adapters, std::uint64_t cm_bytes) {
  // The kernel charges a send buffer once for each adapter that it is registered with.
  const bool automatic = settings.pinned_max == kAuto;
  const std::uint64_t cap =
      automatic ? std::min(kDefaultCap, locked_limit / (1 + adapters)) : settings.pinned_max;
  const MemoryPlan plan = divide(cap, settings, adapters, cm_bytes);
  if (workable(plan)) return plan;

  std::uint64_t need = 64 << 10;
  while (!workable(divide(need, settings, adapters, cm_bytes))) need += 64 << 10;
  if (automatic && cap < kDefaultCap) {
    return Error{concat("cannot pin ", format_bytes(need * (1 + adapters)),
                        ": the locked-memory limit is ", format_bytes(locked_limit),
                        ". Raise it with \"ulimit -l unlimited\" on the compute nodes.")};
  }
  return Error{concat("cannot fit its buffers in ", format_bytes(cap), ". Raise ", kSettingPrefix,
                      "PINNED_MAX to ", format_bytes(need), " or more, or lower VBUF_SIZE.")};
}

}  // namespace ibnem::hca
