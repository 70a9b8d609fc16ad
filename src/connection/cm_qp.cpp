#include "connection/cm_qp.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ibnem::connection {

std::size_t CmQp::pinned_bytes() {
  return memory::PinnedPages::round_up((kReceives + kSends) * kBufferSize);
}

Result<std::unique_ptr<CmQp>> CmQp::create(const std::shared_ptr<verbs::Device>& device,
                                           const verbs::Port& port) {
  auto cm_qp = std::make_unique<CmQp>();
  auto pages = memory::PinnedPages::create(pinned_bytes(), {device});
  if (!pages) return pages.error();
  cm_qp->pages_ = std::move(*pages);
  auto queue = verbs::CompletionQueue::create(device, kReceives + kSends);
  if (!queue) return queue.error();
  cm_qp->queue_ = std::move(*queue);

  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = cm_qp->queue_->get();
  wanted.cap = {kSends, kReceives, 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  wanted.sq_sig_all = 1;
  auto qp = verbs::QueuePair::create(device, wanted);
  if (!qp) return qp.error();
  cm_qp->qp_ = std::move(*qp);
  if (auto status = cm_qp->restart(port); !status && port.address.active) return status.error();
  return cm_qp;
}

Status CmQp::restart(const verbs::Port& port) {
  broken_ = true;
  if (auto status = qp_->start_datagrams(port); !status) return status;
  qp_->events = {};
  ibv_wc stale{};
  while (ibv_poll_cq(queue_->get(), 1, &stale) > 0) continue;
  sending_ = {};
  if (auto status = queue_->arm(); !status) return status;
  for (std::size_t index = 0; index < kReceives; ++index) {
    if (auto status = post_receive(index); !status) return status;
  }
  broken_ = false;
  return {};
}

ibv_sge CmQp::segment(std::size_t index, std::size_t bytes) const {
  return {reinterpret_cast<std::uintptr_t>(buffer_at(index)), static_cast<std::uint32_t>(bytes),
          pages_->registration().region(0)->lkey};
}

Status CmQp::post_receive(std::size_t index) {
  ibv_sge buffer = segment(index, kBufferSize);
  ibv_recv_wr request{index, nullptr, &buffer, 1};
  ibv_recv_wr* rejected = nullptr;
  return verbs::check(ibv_post_recv(qp_->get(), &request, &rejected), "ibv_post_recv");
}

void CmQp::send(const wire::Datagram& datagram, ibv_ah_attr vector, std::uint32_t qpn) {
  reap();
  auto* const vacant = std::find(sending_.begin(), sending_.end(), nullptr);
  if (broken_ || vacant == sending_.end()) return;
  verbs::AddressHandle handle(ibv_create_ah(qp_->get()->pd, &vector));
  if (!handle) return;

  const std::size_t index = kReceives + (vacant - sending_.begin());
  const std::vector<std::byte> bytes = wire::encode(datagram);
  std::memcpy(buffer_at(index), bytes.data(), bytes.size());
  ibv_sge buffer = segment(index, bytes.size());
  ibv_send_wr request{index, nullptr, &buffer, 1, IBV_WR_SEND};
  request.wr.ud = {handle.get(), qpn, verbs::QueuePair::kQkey};
  ibv_send_wr* rejected = nullptr;
  broken_ = ibv_post_send(qp_->get(), &request, &rejected) != 0;
  if (!broken_) *vacant = std::move(handle);
}

void CmQp::reap() {
  ibv_wc completion{};
  // Bounded, so that a storm of datagrams cannot keep the service thread from its timers.
  for (unsigned left = kReceives + kSends; left > 0 && !broken_; --left) {
    const int found = ibv_poll_cq(queue_->get(), 1, &completion);
    if (found == 0) return;
    if (found < 0 || completion.status != IBV_WC_SUCCESS) {
      broken_ = true;
    } else if (completion.wr_id >= kReceives) {
      sending_[completion.wr_id - kReceives].reset();
    } else {
      const std::size_t bytes = std::clamp<std::size_t>(completion.byte_len, kGrhSize, kBufferSize);
      inbox_.push_back(wire::decode({buffer_at(completion.wr_id) + kGrhSize, bytes - kGrhSize}));
      broken_ = !post_receive(completion.wr_id);
    }
  }
}

std::vector<std::optional<wire::Datagram>> CmQp::receive() {
  queue_->clear_events();
  if (!queue_->arm()) broken_ = true;
  reap();
  return std::exchange(inbox_, {});
}

}  // namespace ibnem::connection
