#include "hca/ud_qp.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ibnem::hca {

std::size_t UdQp::pinned_bytes() {
  return memory::PinnedPages::round_up(offset_of(kReceives + kSends));
}

Result<std::unique_ptr<UdQp>> UdQp::create(const std::shared_ptr<verbs::Device>& device,
                                           const verbs::Port& port) {
  auto self = std::make_unique<UdQp>();
  auto pages = memory::PinnedPages::create(pinned_bytes(), {device});
  if (!pages) return pages.error();
  self->pages_ = std::move(*pages);
  auto queue = verbs::CompletionQueue::create(device, kReceives + kSends);
  if (!queue) return queue.error();
  self->cq_ = std::move(*queue);

  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = self->cq_->get();
  wanted.cap = {kSends, kReceives, 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  wanted.sq_sig_all = 1;
  auto qp = verbs::QueuePair::create(device, wanted);
  if (!qp) return qp.error();
  self->qp_ = std::move(*qp);
  if (auto status = self->restart(port); !status && port.address.active) return status.error();
  return self;
}

Status UdQp::restart(const verbs::Port& port) {
  broken_ = true;
  if (auto status = qp_->start_datagrams(port); !status) return status;
  qp_->events = {};
  ibv_wc stale{};
  while (ibv_poll_cq(cq_->get(), 1, &stale) > 0) continue;
  sending_ = {};
  if (auto status = cq_->arm(); !status) return status;
  for (std::size_t index = 0; index < kReceives; ++index) {
    if (auto status = post_receive(index); !status) return status;
  }
  broken_ = false;
  return {};
}

ibv_sge UdQp::segment(std::size_t index, std::size_t bytes) const {
  return {reinterpret_cast<std::uintptr_t>(buffer_at(index)), static_cast<std::uint32_t>(bytes),
          pages_->registration().mr(0)->lkey};
}

Status UdQp::post_receive(std::size_t index) {
  ibv_sge buffer = segment(index, kBufferSize);
  ibv_recv_wr request{WrId::datagram(WrId::Kind::kDatagramReceive, index).bits(), nullptr, &buffer,
                      1};
  ibv_recv_wr* rejected = nullptr;
  return verbs::check(ibv_post_recv(qp_->get(), &request, &rejected), "ibv_post_recv");
}

void UdQp::send(std::span<const std::byte> bytes, std::shared_ptr<ibv_ah> address,
                std::uint32_t qpn) {
  reap();
  auto* const vacant = std::find(sending_.begin(), sending_.end(), nullptr);
  if (broken_ || vacant == sending_.end()) return;

  const std::size_t index = kReceives + (vacant - sending_.begin());
  std::memcpy(buffer_at(index), bytes.data(), bytes.size());
  ibv_sge buffer = segment(index, bytes.size());
  ibv_send_wr request{WrId::datagram(WrId::Kind::kDatagramSend, index).bits(), nullptr, &buffer, 1,
                      IBV_WR_SEND};
  request.wr.ud = {address.get(), qpn, verbs::QueuePair::kQkey};
  ibv_send_wr* rejected = nullptr;
  broken_ = ibv_post_send(qp_->get(), &request, &rejected) != 0;
  if (!broken_) *vacant = std::move(address);
}

void UdQp::reap() {
  ibv_wc completion{};
  // Bounded, so that a storm of datagrams cannot keep the service thread from its timers.
  for (unsigned left = kReceives + kSends; left > 0 && !broken_; --left) {
    const int found = ibv_poll_cq(cq_->get(), 1, &completion);
    if (found == 0) return;
    const WrId id(completion.wr_id);
    if (found < 0 || completion.status != IBV_WC_SUCCESS) {
      broken_ = true;
    } else if (id.kind() == WrId::Kind::kDatagramSend) {
      sending_[id.buffer() - kReceives].reset();
    } else {
      const std::size_t bytes =
          std::clamp<std::size_t>(completion.byte_len, wire::kGrhSize, kBufferSize);
      inbox_.emplace_back(buffer_at(id.buffer()) + wire::kGrhSize, buffer_at(id.buffer()) + bytes);
      broken_ = !post_receive(id.buffer());
    }
  }
}

std::vector<std::vector<std::byte>> UdQp::receive() {
  cq_->clear_events();
  if (!cq_->arm()) broken_ = true;
  reap();
  return std::exchange(inbox_, {});
}

}  // namespace ibnem::hca
