#pragma once

#include "flow/fill_level.h"
#include "hca/wr_id.h"

namespace ibnem::hca {

// The receives of one adapter's SRQ. The queue is created at full capacity, since most adapters
// cannot resize one; what follows the load is how many receives are posted. On an adapter with no
// SRQ they go to the queue of its one UD QP for segments.
class Srq {
 public:
  Srq(unsigned adapter, memory::PoolShape shape, flow::FillLevel fill)
      : pool(shape), level(fill), adapter_(adapter) {}

  // Posts to `queue` from now on, which may be null. The old queue's receives go back to the pool,
  // so no QP may still be using it.
  void replace_queue(ibv_srq* queue);
  // For an adapter with no SRQ. With null it only stops posting, and replace_queue() must follow.
  void post_to(ibv_qp* qp) { qp_ = qp; }

  // Accounts for a receive that a completion has consumed.
  void take(memory::Vbuf& vbuf) {
    IBNEM_ASSERT(vbuf.posted);
    vbuf.posted = false;
    --posted_;
  }

  // Posts the deficit in chains, as far as the pool reaches. False if the queue refuses.
  [[nodiscard]] bool refill();

  [[nodiscard]] std::uint32_t posted() const { return posted_; }
  [[nodiscard]] bool repost_due() const { return level.repost_due(posted_); }
  [[nodiscard]] bool below_limit() const { return posted_ < level.limit(); }
  [[nodiscard]] bool wants_growth() const {
    return level.deficit(posted_) > pool.available() && pool.can_grow();
  }

  memory::VbufPool pool;
  flow::FillLevel level;
  bool limit_armed = false;

 private:
  ibv_srq* queue_ = nullptr;
  ibv_qp* qp_ = nullptr;
  unsigned adapter_;
  std::uint32_t posted_ = 0;
};

}  // namespace ibnem::hca
