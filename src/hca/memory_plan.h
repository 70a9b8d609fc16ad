#pragma once

#include "memory/vbuf_pool.h"
#include "support/settings.h"
#include "verbs/selection.h"

namespace ibnem::hca {

// How PINNED_MAX is spent. Half goes to sending and half to receiving, so that neither can starve
// the other.
struct MemoryPlan {
  static Result<MemoryPlan> make(const Settings& settings, std::uint64_t locked_limit,
                                 const verbs::Selection& selection);

  // How many adapters a buffer may be registered with. The kernel charges it once for each.
  unsigned registrations;
  std::uint64_t cap;
  std::uint64_t cm_bytes;
  memory::PoolShape send;
  memory::PoolShape receive;  // for all adapters together
  std::uint16_t window;
  // The locked-memory limit, or UINT64_MAX if the kernel exempts this process.
  std::uint64_t binding_limit = UINT64_MAX;
};

}  // namespace ibnem::hca
