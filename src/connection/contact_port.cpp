#include "connection/contact_port.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ibnem::connection {

std::size_t ContactPort::pinned_bytes() {
  return memory::PinnedPages::round_up((kReceives + kSends) * kSlotSize);
}

Result<std::unique_ptr<ContactPort>> ContactPort::create(
    const std::shared_ptr<verbs::Device>& device, const verbs::Port& port) {
  auto contact = std::make_unique<ContactPort>();
  auto pages = memory::PinnedPages::create(pinned_bytes(), {device});
  if (!pages) return pages.error();
  contact->pages_ = std::move(*pages);
  auto queue = verbs::CompletionQueue::create(device, kReceives + kSends);
  if (!queue) return queue.error();
  contact->queue_ = std::move(*queue);

  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = contact->queue_->get();
  wanted.cap = {kSends, kReceives, 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  wanted.sq_sig_all = 1;
  auto pair = verbs::QueuePair::create(device, wanted);
  if (!pair) return pair.error();
  contact->pair_ = std::move(*pair);
  if (auto failure = contact->restart(port); failure && port.address.active) return *failure;
  return contact;
}

Failure ContactPort::restart(const verbs::Port& port) {
  broken_ = true;
  if (auto failure = pair_->start_datagrams(port)) return failure;
  pair_->events = {};
  ibv_wc stale{};
  while (ibv_poll_cq(queue_->get(), 1, &stale) > 0) continue;
  sending_ = {};
  if (auto failure = queue_->arm()) return failure;
  for (std::size_t index = 0; index < kReceives; ++index) {
    if (auto failure = post_receive(index)) return failure;
  }
  broken_ = false;
  return {};
}

ibv_sge ContactPort::segment(std::size_t index, std::size_t bytes) const {
  return {reinterpret_cast<std::uintptr_t>(slot(index)), static_cast<std::uint32_t>(bytes),
          pages_->registration().region(0)->lkey};
}

Failure ContactPort::post_receive(std::size_t index) {
  ibv_sge buffer = segment(index, kSlotSize);
  ibv_recv_wr request{index, nullptr, &buffer, 1};
  ibv_recv_wr* rejected = nullptr;
  return verbs::check(ibv_post_recv(pair_->get(), &request, &rejected), "ibv_post_recv");
}

void ContactPort::send(const wire::Datagram& datagram, ibv_ah_attr vector, std::uint32_t qpn) {
  reap();
  auto* const vacant = std::find(sending_.begin(), sending_.end(), nullptr);
  if (broken_ || vacant == sending_.end()) return;
  verbs::AddressHandle handle(ibv_create_ah(pair_->get()->pd, &vector));
  if (!handle) return;

  const std::size_t index = kReceives + (vacant - sending_.begin());
  const std::vector<std::byte> bytes = wire::encode(datagram);
  std::memcpy(slot(index), bytes.data(), bytes.size());
  ibv_sge buffer = segment(index, bytes.size());
  ibv_send_wr request{index, nullptr, &buffer, 1, IBV_WR_SEND};
  request.wr.ud = {handle.get(), qpn, verbs::QueuePair::kQkey};
  ibv_send_wr* rejected = nullptr;
  broken_ = ibv_post_send(pair_->get(), &request, &rejected) != 0;
  if (!broken_) *vacant = std::move(handle);
}

void ContactPort::reap() {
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
      const std::size_t bytes = std::clamp<std::size_t>(completion.byte_len, kGrhSize, kSlotSize);
      inbox_.push_back(wire::decode({slot(completion.wr_id) + kGrhSize, bytes - kGrhSize}));
      broken_ = post_receive(completion.wr_id).has_value();
    }
  }
}

std::vector<std::optional<wire::Datagram>> ContactPort::receive() {
  queue_->clear_events();
  if (queue_->arm()) broken_ = true;
  reap();
  return std::exchange(inbox_, {});
}

}  // namespace ibnem::connection
