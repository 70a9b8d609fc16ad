#pragma once

#include <algorithm>

#include "memory/vbuf_pool.h"
#include "support/fifo.h"
#include "support/wakeup.h"

namespace ibnem::hca {

// The vbufs that all streams send from, and the streams that wait for one or for room in a CQ.
class SendPool {
 public:
  // vbufs that only bare acknowledgements may take. Without them, two ranks whose pools are full of
  // unacknowledged packets could not free each other's.
  static constexpr std::uint32_t kReserve = 1;

  struct Waiter {
    WorkHook<Waiter> waiter_hook;
  };

  // Registering a slab blocks, so the pool grows on the service thread that `grower` wakes.
  SendPool(memory::PoolShape shape, Wakeup& grower)
      : vbufs_(shape),
        low_water_(kReserve + std::min(shape.capacity() / 2, 16U)),
        grower_(grower) {}

  [[nodiscard]] bool has_packet_vbuf() const { return vbufs_.available() > kReserve; }
  [[nodiscard]] bool has_ack_vbuf() const { return vbufs_.available() > 0; }
  [[nodiscard]] bool low() const { return vbufs_.available() < low_water_; }
  memory::Vbuf& acquire() { return *vbufs_.acquire(); }
  void release(memory::Vbuf& vbuf) { vbufs_.release(&vbuf); }

  void grow_if_low() {
    if (low() && vbufs_.can_grow() && !std::exchange(wants_growth_, true)) grower_.request();
  }
  bool take_growth_request() { return std::exchange(wants_growth_, false); }
  std::vector<std::unique_ptr<memory::Slab>> sweep() { return vbufs_.sweep(low_water_ + 1); }
  [[nodiscard]] bool could_shrink() const { return vbufs_.could_shrink(low_water_ + 1); }
  memory::VbufPool& vbufs() { return vbufs_; }

  // Waiters are served in turn, so that each gets its share of what comes free.
  WorkList<Waiter, &Waiter::waiter_hook> waiters;

 private:
  memory::VbufPool vbufs_;
  std::uint32_t low_water_;
  bool wants_growth_ = true;
  Wakeup& grower_;
};

}  // namespace ibnem::hca
