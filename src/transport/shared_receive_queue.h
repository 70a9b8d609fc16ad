#pragma once

#include "flow/fill_level.h"
#include "memory/vbuf_pool.h"

namespace ibnem::transport {

// One adapter's SRQ and the buffers that it holds. The queue is created at full capacity, since
// most adapters cannot resize one; what follows the load is how many receives are posted.
class SharedReceiveQueue {
 public:
  SharedReceiveQueue(unsigned adapter, memory::PoolShape shape, flow::FillLevel fill)
      : pool(shape), level(fill), adapter_(adapter) {}

  [[nodiscard]] Result<verbs::SrqHandle> make_queue(const verbs::Device& device) const;
  // Returns the old queue, whose receives go back to the pool. No QP may still be using it.
  verbs::SrqHandle replace_queue(verbs::SrqHandle queue);

  // Takes back the buffer that a completion names. Its serial then holds the adapter's index.
  memory::Vbuf* take(std::uint64_t work_id) {
    auto* vbuf = reinterpret_cast<memory::Vbuf*>(work_id);
    vbuf->serial = adapter_;
    --posted_;
    return vbuf;
  }

  // Posts the deficit in chains, as far as the pool reaches. False if the queue refuses.
  bool refill();
  // The event is one-shot, and an empty queue never raises it: refill first.
  Status arm() const;

  [[nodiscard]] ibv_srq* get() const { return queue_.get(); }
  [[nodiscard]] std::uint32_t posted() const { return posted_; }
  [[nodiscard]] bool short_of_buffers() const { return level.deficit(posted_) > pool.available(); }

  memory::VbufPool pool;
  flow::FillLevel level;

 private:
  static constexpr std::uint32_t kPosted = UINT32_MAX;

  verbs::SrqHandle queue_;
  unsigned adapter_;
  std::uint32_t posted_ = 0;
};

}  // namespace ibnem::transport
