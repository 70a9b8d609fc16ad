#include "transport/shared_receive_queue.h"

#include <array>

namespace ibnem::transport {

Result<verbs::SrqHandle> SharedReceiveQueue::make_queue(const verbs::Device& device) const {
  ibv_srq_init_attr attributes{nullptr, {level.capacity(), 1, 0}};
  verbs::SrqHandle queue(ibv_create_srq(device.domain(), &attributes));
  if (!queue) return verbs::last_error("ibv_create_srq");
  return queue;
}

verbs::SrqHandle SharedReceiveQueue::replace_queue(verbs::SrqHandle queue) {
  for (const auto& slab : pool.slabs()) {
    for (memory::Vbuf& vbuf : slab->vbufs) {
      if (vbuf.serial == kPosted) pool.release(take(reinterpret_cast<std::uintptr_t>(&vbuf)));
    }
  }
  return std::exchange(queue_, std::move(queue));
}

bool SharedReceiveQueue::refill() {
  std::array<ibv_recv_wr, flow::FillLevel::kChain> requests;
  std::array<ibv_sge, flow::FillLevel::kChain> buffers;
  while (const std::uint32_t count =
             std::min({level.deficit(posted_), pool.available(), flow::FillLevel::kChain})) {
    for (std::uint32_t i = 0; i < count; ++i) {
      memory::Vbuf* vbuf = pool.acquire();
      vbuf->serial = kPosted;
      buffers[i] = {reinterpret_cast<std::uintptr_t>(vbuf->data), pool.shape().vbuf_size,
                    local_key(*vbuf, adapter_)};
      requests[i] = {reinterpret_cast<std::uintptr_t>(vbuf), requests.data() + i + 1, &buffers[i],
                     1};
    }
    requests[count - 1].next = nullptr;
    posted_ += count;
    ibv_recv_wr* rejected = requests.data();
    if (ibv_post_srq_recv(get(), requests.data(), &rejected) != 0) {
      for (; rejected != nullptr; rejected = rejected->next) pool.release(take(rejected->wr_id));
      return false;
    }
  }
  return true;
}

Status SharedReceiveQueue::arm() const {
  ibv_srq_attr attributes{0, 0, level.limit()};
  return verbs::check(ibv_modify_srq(get(), &attributes, IBV_SRQ_LIMIT), "ibv_modify_srq");
}

}  // namespace ibnem::transport
