#pragma once

#include <atomic>
#include <string>

#include "flow/send_queue_entries.h"
#include "support/settings.h"
#include "transport/shared_receive_queue.h"
#include "verbs/completion_queue.h"

namespace ibnem::transport {

// How PINNED_MAX is spent. Half goes to sending and half to receiving, so that neither can starve
// the other.
struct MemoryPlan {
  // vbufs that only acknowledgements may take.
  static constexpr std::uint32_t kReserve = 1;

  static Result<MemoryPlan> make(const Settings& settings, std::uint64_t locked_limit,
                                 unsigned adapters, std::uint64_t cm_bytes);

  std::uint64_t cap;
  std::uint64_t cm_bytes;
  memory::PoolShape send;
  memory::PoolShape receive;  // of each adapter
  std::uint16_t window;
};

// What the data path keeps for one adapter.
struct Adapter {
  Adapter(unsigned number, const verbs::Device& device, const Settings& settings,
          const MemoryPlan& plan);

  unsigned index;
  std::string name;
  std::uint32_t send_depth;
  flow::CqBudget budget;
  ibv_cq* polled = nullptr;  // null while the queues are out of use
  std::unique_ptr<verbs::CompletionQueue> completions;
  SharedReceiveQueue receives;
  std::atomic<bool> queues_failed = false;
  bool limit_armed = false;  // guarded by the control lock
};

}  // namespace ibnem::transport
