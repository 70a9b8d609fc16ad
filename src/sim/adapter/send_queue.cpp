#include "sim/adapter/send_queue.h"

#include <algorithm>
#include <cstring>

namespace ibnem::sim {

bool SendQueue::allocate(const ibv_qp_cap& cap) {
  const std::size_t inline_entries =
      1 + (cap.max_inline_data + sizeof(ibv_sge) - 1) / sizeof(ibv_sge);
  stride_ =
      sizeof(Entry) + sizeof(ibv_sge) * std::max<std::size_t>(cap.max_send_sge, inline_entries);
  capacity_ = std::max(cap.max_send_wr, 1U);
  entries_.reset(static_cast<std::byte*>(std::malloc(capacity_ * stride_)));
  return entries_ != nullptr;
}

void SendQueue::push(const Work& work) {
  Entry& last = entry(count_++);
  const ibv_send_wr& original = *work.request;
  auto* sges = reinterpret_cast<ibv_sge*>(&last + 1);
  last.work = work;
  last.work.request = &last.request;
  // Programs built against old headers pass a shorter structure.
  std::memcpy(&last.request, &original, offsetof(ibv_send_wr, qp_type));
  last.request.sg_list = sges;
  if (work.destination != nullptr) {
    last.destination = *work.destination;
    last.work.destination = &last.destination;
  }
  if (!work.is_inline()) {
    std::copy_n(original.sg_list, original.num_sge, sges);
    return;
  }
  auto* data = reinterpret_cast<std::byte*>(sges + 1);
  sges[0] = {reinterpret_cast<std::uint64_t>(data), static_cast<std::uint32_t>(work.length), 0};
  last.request.num_sge = 1;
  for (const ibv_sge& piece : std::span(original.sg_list, original.num_sge)) {
    data = std::copy_n(reinterpret_cast<const std::byte*>(piece.addr), piece.length, data);
  }
}

void SendQueue::pop() {
  // Starting over when empty keeps most of a deep queue's pages untouched.
  first_ = --count_ == 0 ? 0 : (first_ + 1) % capacity_;
}

}  // namespace ibnem::sim
