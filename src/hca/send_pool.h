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
  static constexpr std::uint32_t kSpareSize = 256;

  struct Waiter {
    WorkHook<Waiter> waiter_hook;
  };

  // Registering a slab blocks, so the pool grows on the service thread that `grower` wakes.
  SendPool(memory::PoolShape shape, Wakeup& grower)
      : vbufs_(shape), slack_(std::min(shape.capacity() / 2, 16U)), grower_(grower) {
    on_resized();
  }

  // Any stream may take one of these.
  [[nodiscard]] bool has_packet_vbuf() const { return vbufs_.available() > floor_; }
  // The last eighth of the cap is for streams that have no packet out.
  [[nodiscard]] bool has_reserved_vbuf() const { return vbufs_.available() > kReserve; }
  [[nodiscard]] bool has_ack_vbuf() const { return vbufs_.available() > 0; }
  [[nodiscard]] bool low() const { return vbufs_.available() < low_water_; }
  memory::Vbuf& acquire() { return *vbufs_.acquire(); }
  void release(memory::Vbuf& vbuf) { vbufs_.release(&vbuf); }
  // For such a stream when even those are gone. It is not pinned, so its packet must go inline.
  memory::Vbuf& acquire_spare() {
    if (spares_.available() == 0) spares_.add(memory::Slab::create_unpinned(spares_.shape()));
    return *spares_.acquire();
  }

  void add(std::unique_ptr<memory::Slab> slab) {
    vbufs_.add(std::move(slab));
    on_resized();
  }
  void grow_if_low() {
    if (low() && vbufs_.can_grow() && !std::exchange(wants_growth_, true)) grower_.request();
  }
  bool take_growth_request() { return std::exchange(wants_growth_, false); }
  std::vector<std::unique_ptr<memory::Slab>> sweep() {
    auto idle = vbufs_.sweep(kReserve + slack_ + 1);
    on_resized();
    return idle;
  }
  [[nodiscard]] bool could_shrink() const { return vbufs_.could_shrink(kReserve + slack_ + 1); }
  memory::VbufPool& vbufs() { return vbufs_; }

  // Waiters are served in turn, so that each gets its share of what comes free.
  WorkList<Waiter, &Waiter::waiter_hook> waiters;

 private:
  void on_resized() {
    const std::uint32_t reserved = vbufs_.shape().capacity() / 8;
    floor_ = kReserve + reserved - std::min(reserved, vbufs_.shape().capacity() - vbufs_.size());
    low_water_ = floor_ + slack_;
  }

  memory::VbufPool vbufs_;
  memory::VbufPool spares_{{kSpareSize, 16, memory::PoolShape::kMostSlabs}};
  std::uint32_t slack_;
  std::uint32_t floor_ = 0;
  std::uint32_t low_water_ = 0;
  bool wants_growth_ = true;
  Wakeup& grower_;
};

}  // namespace ibnem::hca
