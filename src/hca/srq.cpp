#include "hca/srq.h"

#include <array>

namespace ibnem::hca {

void Srq::replace_queue(ibv_srq* queue) {
  for (const auto& slab : pool.slabs()) {
    for (memory::Vbuf& vbuf : slab->vbufs) {
      if (!vbuf.posted) continue;
      take(vbuf);
      pool.release(&vbuf);
    }
  }
  queue_ = queue;
  limit_armed = false;
}

bool Srq::refill() {
  std::array<ibv_recv_wr, flow::FillLevel::kChain> requests;
  std::array<ibv_sge, flow::FillLevel::kChain> buffers;
  while (const std::uint32_t count =
             std::min({level.deficit(posted_), pool.available(), flow::FillLevel::kChain})) {
    for (std::uint32_t i = 0; i < count; ++i) {
      memory::Vbuf& vbuf = *pool.acquire();
      vbuf.posted = true;
      buffers[i] = {reinterpret_cast<std::uintptr_t>(vbuf.data), pool.shape().vbuf_size,
                    vbuf.slab->lkeys[adapter_]};
      requests[i] = {WrId::receive(vbuf).bits(), requests.data() + i + 1, &buffers[i], 1};
    }
    requests[count - 1].next = nullptr;
    posted_ += count;
    ibv_recv_wr* rejected = requests.data();
    if (ibv_post_srq_recv(queue_, requests.data(), &rejected) == 0) continue;
    for (; rejected != nullptr; rejected = rejected->next) {
      memory::Vbuf& vbuf = WrId(rejected->wr_id).vbuf();
      take(vbuf);
      pool.release(&vbuf);
    }
    return false;
  }
  return true;
}

}  // namespace ibnem::hca
