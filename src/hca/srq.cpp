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
  if (queue_ == nullptr && qp_ == nullptr) return true;
  std::array<ibv_recv_wr, flow::FillLevel::kChain> requests;
  std::array<ibv_sge, flow::FillLevel::kChain> buffers;
  const std::uint32_t size = pool.shape().vbuf_size;
  const unsigned adapter = adapter_;
  while (const std::uint32_t count =
             std::min({level.deficit(posted_), pool.available(), flow::FillLevel::kChain})) {
    ibv_recv_wr* request = requests.data();
    ibv_sge* buffer = buffers.data();
    pool.acquire_each(count, [&](memory::Vbuf& vbuf, const memory::Slab& slab) {
      vbuf.posted = true;
      *buffer = {reinterpret_cast<std::uintptr_t>(vbuf.data), size, slab.lkeys[adapter]};
      request->wr_id = WrId::receive(vbuf).bits();
      request->next = request + 1;
      request->sg_list = buffer++;
      request++->num_sge = 1;
    });
    requests[count - 1].next = nullptr;
    posted_ += count;
    ibv_recv_wr* rejected = requests.data();
    const int error = queue_ != nullptr ? ibv_post_srq_recv(queue_, requests.data(), &rejected)
                                        : ibv_post_recv(qp_, requests.data(), &rejected);
    if (error == 0) continue;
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
