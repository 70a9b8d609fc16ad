#include "sim/fabric/completion_queue.h"

#include <algorithm>
#include <cstring>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {

Segments Segments::slice(std::uint64_t offset, std::uint64_t length) const {
  Segments part;
  for (int i = 0; i < count && part.bytes < length; ++i) {
    if (offset >= pieces[i].iov_len) {
      offset -= pieces[i].iov_len;
      continue;
    }
    part.add(reinterpret_cast<std::uint64_t>(pieces[i].iov_base) + offset,
             std::min(pieces[i].iov_len - offset, length - part.bytes));
    offset = 0;
  }
  return part;
}

void Segments::gather_into(std::byte* target, int first_piece) const {
  for (int i = first_piece; i < count; ++i) {
    std::memcpy(target, pieces[i].iov_base, pieces[i].iov_len);
    target += pieces[i].iov_len;
  }
}

std::byte* CompletionQueue::reserve_payload(Slot& next, std::uint32_t bytes) {
  if (bytes <= next.small_payload.size()) return next.small_payload.data();
  std::uint32_t start = payload_head;
  const std::uint32_t until_wrap = kPayloadRingBytes - start % kPayloadRingBytes;
  if (bytes > until_wrap) start += until_wrap;
  const std::uint32_t end = start + ((bytes + kCacheLine - 1) & ~(kCacheLine - 1));
  if (end - known_payload_tail > kPayloadRingBytes) {
    known_payload_tail = payload_tail.load(std::memory_order_acquire);
    if (end - known_payload_tail > kPayloadRingBytes) return nullptr;
  }
  payload_head = end;
  next.payload_position = start;
  return payload_ring.get() + start % kPayloadRingBytes;
}

CompletionQueue::Added CompletionQueue::add(const Completion& completion, bool solicited,
                                            const Segments* payload) {
  {
    const Guard guard(add_lock);
    recover(guard);
    if (broken.load(std::memory_order_relaxed)) return Added::kBroken;
    if (head - known_tail >= capacity) known_tail = tail.load(std::memory_order_acquire);
    if (head - known_tail >= capacity) {
      warn("a completion queue of %u entries overran in process %d. Enlarge it or poll sooner.",
           capacity, owner->owner->pid);
      fail();
      return Added::kBroken;
    }
    Slot& next = slot(head);
    if (payload != nullptr) {
      std::byte* room = reserve_payload(next, completion.payload_bytes());
      if (room == nullptr) return Added::kNoRoomForPayload;
      payload->gather_into(room, completion.blank_bytes() != 0 ? 1 : 0);
    }
    next.completion = completion;
    next.stamp.store(head + 1, std::memory_order_release);
    ++head;
    const bool urgent = solicited || completion.status != IBV_WC_SUCCESS;
    if (armed == Armed::kNo || (armed == Armed::kForSolicited && !urgent)) return Added::kYes;
    armed = Armed::kNo;
  }
  // The caller holds a lock of a queue pair that uses this queue, so the channel still exists.
  if (channel) channel->raise({.element = handle});
  return Added::kYes;
}

void CompletionQueue::fail() {
  if (!broken.exchange(true)) owner->events->raise({IBV_EVENT_CQ_ERR, handle});
}

}  // namespace ibnem::sim
