#include "hca/memory_plan.h"

#include <bitset>

#include "hca/segment_qp.h"
#include "hca/send_pool.h"
#include "hca/ud_qp.h"
#include "support/system.h"
#include "support/text.h"

namespace ibnem::hca {
namespace {

constexpr std::uint64_t kDefaultCap = 16 << 20;
constexpr std::uint32_t kLeastBuffers = SendPool::kReserve + 1;

// No more than this many carry one stream.
constexpr std::size_t kMostRails = 4;

std::uint64_t count_cm_bytes(const verbs::Selection& selection) {
  return selection.ports.size() * UdQp::pinned_bytes();
}

// Each is registered with its own adapter alone.
std::uint64_t count_port_bytes(const verbs::Selection& selection) {
  return count_cm_bytes(selection) + selection.ports.size() * SegmentQp::pinned_bytes();
}

// Nothing if some pool would be too small to work.
std::optional<MemoryPlan> divide(std::uint64_t cap, const Settings& settings,
                                 const verbs::Selection& selection, unsigned registrations) {
  const std::uint64_t cm_bytes = count_cm_bytes(selection);
  const std::uint64_t half = (cap - std::min(cap, count_port_bytes(selection))) / 2;
  const std::uint64_t each = half / selection.devices.size();
  if (memory::PoolShape::fit(settings.vbuf_size, each).capacity() < kLeastBuffers) return {};
  // The receive slabs are small enough for every adapter to have two.
  MemoryPlan plan{registrations, cap, cm_bytes, memory::PoolShape::fit(settings.vbuf_size, half),
                  memory::PoolShape::fit(settings.vbuf_size, std::min(half, 2 * each))};
  if (plan.send.capacity() < kLeastBuffers) return {};
  plan.receive.max_slabs =
      std::min<std::uint64_t>(half / plan.receive.slab_bytes(), memory::PoolShape::kMostSlabs);
  // No peer may hold more than a quarter of the send buffers.
  plan.window = std::clamp<std::uint64_t>(plan.send.capacity() / 4, 1, settings.credits);
  return plan;
}

unsigned count_registrations(const verbs::Selection& selection) {
  std::bitset<wire::kMaxAdapters> active;
  for (const verbs::Port& port : selection.ports) {
    if (port.address.active) active.set(port.address.adapter);
  }
  return std::clamp<std::size_t>(active.count(), 1, kMostRails);
}

}  // namespace

Result<MemoryPlan> MemoryPlan::make(const Settings& settings, std::uint64_t locked_limit,
                                    const verbs::Selection& selection) {
  const unsigned adapters = count_registrations(selection);
  const bool automatic = settings.pinned_max == kAuto;
  const std::uint64_t uncharged = count_port_bytes(selection) * (adapters - 1);
  const std::uint64_t affordable = locked_limit / (1 + adapters) + uncharged / (1 + adapters);
  const std::uint64_t cap = automatic ? std::min(kDefaultCap, affordable) : settings.pinned_max;
  if (auto plan = divide(cap, settings, selection, adapters)) {
    if (!may_lock_more_than(locked_limit)) plan->binding_limit = locked_limit;
    return *plan;
  }

  std::uint64_t need = 64 << 10;
  while (!divide(need, settings, selection, adapters)) need += 64 << 10;
  if (automatic && cap < kDefaultCap) {
    return Error{concat("cannot pin ", format_bytes(need * (1 + adapters) - uncharged),
                        ": the locked-memory limit is ", format_bytes(locked_limit),
                        ". Raise it with \"ulimit -l unlimited\" on the compute nodes.")};
  }
  return Error{concat("cannot fit its buffers in ", format_bytes(cap), ". Raise ", kSettingPrefix,
                      "PINNED_MAX to ", format_bytes(need), " or more, or lower VBUF_SIZE.")};
}

}  // namespace ibnem::hca
