#pragma once

#include "memory/vbuf_pool.h"
#include "support/settings.h"

namespace ibnem::hca {

// How PINNED_MAX is spent. Half goes to sending and half to receiving, so that neither can starve
// the other.
struct MemoryPlan {
  static Result<MemoryPlan> make(const Settings& settings, std::uint64_t locked_limit,
                                 unsigned adapters, std::uint64_t cm_bytes);

  std::uint64_t cap;
  std::uint64_t cm_bytes;
  memory::PoolShape send;
  memory::PoolShape receive;  // of each adapter
  std::uint16_t window;
};

}  // namespace ibnem::hca
