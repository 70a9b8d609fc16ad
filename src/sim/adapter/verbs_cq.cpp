// Completion queues, as their owner uses them.
#include <sys/uio.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <utility>

#include "sim/adapter/firmware.h"
#include "sim/adapter/membership.h"
#include "sim/adapter/queue_sizes.h"
#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

using Slot = CompletionQueue::Slot;

std::uint32_t payload_end(const Slot& slot) {
  return slot.payload_position + slot.completion.payload_bytes();
}

bool holds_ring_space(const Slot& slot) {
  return slot.completion.payload_target != 0 && CompletionQueue::uses_payload_ring(slot.completion);
}

// A program that is tearing down may have unmapped a buffer that is still registered. Hardware
// would write to the pinned pages, so that is no error.
void copy_if_mapped(void* target, const void* source, std::size_t bytes) {
  const iovec from{const_cast<void*>(source), bytes};
  const iovec to{target, bytes};
  if (process_vm_writev(getpid(), &from, 1, &to, 1, 0) < 0 && errno != EFAULT) {
    std::memcpy(target, source, bytes);
  }
}

template <typename Copy>
void copy_out(CompletionQueue& queue, const Slot& slot, Copy copy) {
  const Completion& completion = slot.completion;
  auto* target = reinterpret_cast<std::byte*>(completion.payload_target);
  if (target == nullptr) return;
  if (completion.blank_bytes() != 0) {
    copy(target, kGarbageGrh.data(), kGarbageGrh.size());
    target += kGarbageGrh.size();
  }
  if (!holds_ring_space(slot)) {
    copy(target, slot.small_payload.data(), completion.payload_bytes());
    return;
  }
  const std::uint32_t offset = slot.payload_position % CompletionQueue::kPayloadRingBytes;
  copy(target, queue.payload_ring.get() + offset, completion.payload_bytes());
  queue.payload_tail.store(payload_end(slot), std::memory_order_release);
}

void free_queue_slots(QueuePair& qp, const Completion& completion) {
  if (completion.is_receive()) {
    qp.receives->freed.fetch_add(1, std::memory_order_release);
  } else {
    qp.sends_freed.store(completion.sequence_or_source, std::memory_order_release);
  }
}

void describe(const Completion& completion, const QueuePair& qp, ibv_wc& wc) {
  if (completion.status == IBV_WC_SUCCESS) {
    wc.opcode = static_cast<ibv_wc_opcode>(completion.opcode);
    wc.byte_len = completion.byte_len;
    wc.imm_data = completion.imm_data;
    wc.src_qp = completion.is_receive() ? completion.sequence_or_source : 0;
    wc.wc_flags = completion.wc_flags & ~Completion::kBlankGrh;
    wc.pkey_index = completion.pkey_index;
    wc.slid = completion.slid;
    wc.sl = completion.sl;
    wc.dlid_path_bits = completion.dlid_path_bits;
  } else {
    // The other fields are undefined. The opcode misleads on purpose.
    std::memset(&wc, 0xa5, sizeof wc);
    wc.opcode = completion.is_receive() ? IBV_WC_SEND : IBV_WC_RECV;
  }
  wc.wr_id = completion.wr_id;
  wc.status = static_cast<ibv_wc_status>(completion.status);
  wc.vendor_err = 0;
  wc.qp_num = qp.number;
}

void move_slot(const Slot& from, Slot& to, std::uint32_t position) {
  to.payload_position = from.payload_position;
  to.completion = from.completion;
  to.small_payload = from.small_payload;
  to.stamp = position + 1;
}

bool size_is_valid(ibv_context* context, int entries) {
  return entries >= 1 && entries <= device_of(context).adapter->attr.max_cqe;
}

int resize(CompletionQueue& queue, std::uint32_t capacity) {
  const Guard control(fabric->control);
  const Guard polling(queue.poll_lock);
  const Guard adding(queue.add_lock);
  queue.recover(adding);
  if (queue.head - queue.tail > capacity) return fail_with(EINVAL);
  const std::uint32_t size = std::bit_ceil(capacity);
  Slot* slots = fabric->heap.allocate<Slot>(size);
  if (slots == nullptr) return fail_with(ENOMEM);
  for (std::uint32_t position = queue.tail; position != queue.head; ++position) {
    move_slot(queue.slot(position), slots[position % size], position);
  }
  fabric->heap.release(std::exchange(queue.slots, slots), queue.mask + 1);
  queue.mask = size - 1;
  queue.capacity = capacity;
  return 0;
}

// Apart from poll_cq so that an empty poll needs no stack frame.
[[gnu::noinline]] int take_completions(Cq& cq, int capacity, ibv_wc* completions) {
  CompletionQueue& queue = *cq.shared;
  if (!queue.filled(queue.tail.load(std::memory_order_relaxed))) {
    help_with_agenda(*cq.process);
    if (!queue.filled(queue.tail.load(std::memory_order_relaxed))) return 0;
  }
  const Guard guard(queue.poll_lock);
  std::uint32_t tail = queue.tail.load(std::memory_order_relaxed);
  int taken = 0;
  for (; taken < capacity && queue.filled(tail); ++taken, ++tail) {
    const Slot& slot = queue.slot(tail);
    QueuePair& qp = fabric->queue_pairs[slot.completion.qp_index];
    copy_out(queue, slot,
             [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
    describe(slot.completion, qp, completions[taken]);
    // The entry goes first, or a request in the freed queue slot could overrun an exactly sized CQ.
    const Completion completion = slot.completion;
    queue.tail.store(tail + 1, std::memory_order_release);
    free_queue_slots(qp, completion);
  }
  return taken;
}

}  // namespace

int poll_cq(ibv_cq* verbs_cq, int capacity, ibv_wc* completions) {
  Cq& cq = *static_cast<Cq*>(verbs_cq);
  const CompletionQueue& queue = *cq.shared;
  if (!queue.filled(queue.tail.load(std::memory_order_relaxed)) &&
      cq.process->next_due.load(std::memory_order_relaxed) == kNever) {
    return 0;
  }
  return take_completions(cq, capacity, completions);
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  using Armed = CompletionQueue::Armed;
  CompletionQueue& queue = *static_cast<Cq*>(cq)->shared;
  const Guard guard(queue.add_lock);
  queue.recover(guard);
  const bool all = solicited_only == 0 || queue.armed == Armed::kForAll;
  queue.armed = all ? Armed::kForAll : Armed::kForSolicited;
  return 0;
}

void settle_payloads(CompletionQueue& queue) {
  const Guard guard(queue.poll_lock);
  for (std::uint32_t position = queue.tail; queue.filled(position); ++position) {
    copy_out(queue, queue.slot(position), copy_if_mapped);
    queue.slot(position).completion.payload_target = 0;
  }
}

void discard_completions(CompletionQueue& queue, QueuePair& qp) {
  settle_payloads(queue);
  const Guard guard(queue.poll_lock);
  const std::uint32_t tail = queue.tail;
  std::uint32_t end = tail;
  while (queue.filled(end)) ++end;
  // The survivors move towards the head, which others may be advancing meanwhile.
  std::uint32_t new_tail = end;
  while (end != tail) {
    const Slot& slot = queue.slot(--end);
    if (slot.completion.qp_index == qp.index) {
      free_queue_slots(qp, slot.completion);
    } else if (--new_tail != end) {
      move_slot(slot, queue.slot(new_tail), new_tail);
    }
  }
  queue.tail = new_tail;
}

IBNEM_SIM_EXPORT ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* cq_context,
                                       ibv_comp_channel* channel, int vector) {
  if (!size_is_valid(context, entries) || vector < 0 || vector >= context->num_comp_vectors ||
      (channel != nullptr && channel->context != context)) {
    return fail_null(EINVAL);
  }
  Charge charge(context, kCqs);
  Owned<Cq> cq = charge ? make<Cq>() : nullptr;
  if (cq == nullptr) return nullptr;
  OpenDevice& device = device_of(context);
  if (!cq->memory.reserve(device, cq_bytes(entries))) return nullptr;
  run_command(*device.adapter);
  {
    const Guard guard(fabric->control);
    cq->shared = create_completion_queue(*device.shared, entries);
    if (cq->shared == nullptr) return fail_null(ENOMEM);
    cq->shared->handle = handle_of(cq.get());
    if (channel != nullptr) {
      cq->shared->channel = &static_cast<Channel*>(channel)->events.queue();
      ++channel->refcnt;
    }
  }
  cq->process = device.shared->owner.get();
  cq->context = context;
  cq->channel = channel;
  cq->cq_context = cq_context;
  cq->cqe = entries;
  device.adapter->usage.comp_vectors.add(vector);
  charge.keep();
  const Guard guard(device.lists);
  device.cqs.add(*cq);
  return cq.release();
}

IBNEM_SIM_EXPORT int ibv_resize_cq(ibv_cq* verbs_cq, int entries) {
  Cq& cq = *static_cast<Cq*>(verbs_cq);
  if (has_failed(cq.context)) return errno;
  if (!size_is_valid(cq.context, entries)) return fail_with(EINVAL);
  const Occupant occupant(cq.context, cq.polling);
  OpenDevice& device = device_of(cq.context);
  // The new ring is pinned while the old one still is.
  QueueMemory memory;
  if (!memory.reserve(device, cq_bytes(entries))) return errno;
  run_command(*device.adapter);
  if (const int error = resize(*cq.shared, entries)) return error;
  cq.memory.swap(memory);
  cq.cqe = entries;
  return 0;
}

IBNEM_SIM_EXPORT int ibv_destroy_cq(ibv_cq* verbs_cq) {
  if (cannot_destroy(verbs_cq->context)) return errno;
  if (static_cast<Cq*>(verbs_cq)->users != 0) return fail_with(EBUSY);
  const Owned<Cq> cq(static_cast<Cq*>(verbs_cq));
  OpenDevice& device = device_of(cq->context);
  run_command(*device.adapter);
  {
    const Guard guard(device.lists);
    device.cqs.remove(*cq);
  }
  {
    const Guard guard(fabric->control);
    device.events.queue().withdraw(handle_of(cq.get()));
    if (cq->channel != nullptr) {
      cq->shared->channel->withdraw(handle_of(cq.get()));
      --cq->channel->refcnt;
    }
    release(*cq->shared);
    refund(*device.shared, kCqs);
  }
  await_acknowledgements(cq->mutex, cq->cond, cq->comp_events_completed, cq->comp_events_read);
  await_acknowledgements(cq->mutex, cq->cond, cq->async_events_completed, cq->async_events_read);
  return 0;
}

}  // namespace ibnem::sim
