#include "sim/fabric/resources.h"

#include <algorithm>
#include <bit>

namespace ibnem::sim {
namespace {

int limit_of(const Adapter& adapter, Resource resource) {
  const ibv_device_attr& attr = adapter.attr;
  return std::array{
      attr.max_pd, attr.max_mr, attr.max_cq, attr.max_qp, attr.max_srq, attr.max_ah}[resource];
}

template <typename T>
void release_all_of(Context& context, std::span<T> objects) {
  for (T& object : objects) {
    if (object.owner.get() == &context) release(object);
  }
}

// Hands back an object whose rings could not all be allocated.
template <typename T>
T* unless_incomplete(T* object, bool complete) {
  if (complete) return object;
  release(*object);
  return nullptr;
}

}  // namespace

bool charge(Context& context, Resource resource) {
  Adapter& adapter = *context.adapter;
  if (adapter.in_use[resource] >= limit_of(adapter, resource)) release_dead_processes();
  if (adapter.in_use[resource] >= limit_of(adapter, resource)) {
    if (resource == kQps) ++adapter.usage.refused_pairs;
    return false;
  }
  ++adapter.in_use[resource];
  ++context.in_use[resource];
  return true;
}

void refund(Context& context, Resource resource) {
  --context.in_use[resource];
  --context.adapter->in_use[resource];
}

Context* create_context(Process& process, Adapter& adapter) {
  if (!adapter.qp_slots) {
    adapter.qp_slots = fabric->heap.allocate<std::atomic<std::uint32_t>>(adapter.attr.max_qp);
  }
  Context* context = adapter.qp_slots ? fabric->contexts.take() : nullptr;
  if (context == nullptr) return nullptr;
  adapter.opened = true;
  ++adapter.usage.opens;
  context->adapter = &adapter;
  context->in_use = {};
  context->failed = context->removed = false;
  context->next_bond_member = 0;
  context->queue_bytes = 0;
  context->has_sent = false;
  context->events = create_event_queue(*context);
  context->owner = &process;
  return unless_incomplete(context, static_cast<bool>(context->events));
}

EventQueue* create_event_queue(Context& context) {
  EventQueue* queue = fabric->event_queues.take();
  if (queue == nullptr) return nullptr;
  queue->ring = fabric->heap.allocate<Event>(EventQueue::kCapacity);
  queue->head = queue->tail = 0;
  queue->owner = &context;
  return unless_incomplete(queue, static_cast<bool>(queue->ring));
}

CompletionQueue* create_completion_queue(Context& context, std::uint32_t capacity) {
  CompletionQueue* queue = fabric->completion_queues.take();
  if (queue == nullptr) return nullptr;
  queue->capacity = capacity;
  queue->mask = std::bit_ceil(capacity) - 1;
  queue->slots = fabric->heap.allocate<CompletionQueue::Slot>(queue->mask + 1);
  queue->payload_ring = fabric->heap.allocate<std::byte>(CompletionQueue::kPayloadRingBytes);
  queue->channel = {};
  queue->broken = false;
  queue->armed = CompletionQueue::Armed::kNo;
  queue->tail = queue->head = queue->known_tail = 0;
  queue->payload_tail = queue->payload_head = queue->known_payload_tail = 0;
  queue->owner = &context;
  return unless_incomplete(queue, queue->slots && queue->payload_ring);
}

ReceiveQueue* create_receive_queue(Context& context, std::uint32_t pd, std::uint32_t capacity,
                                   std::uint32_t max_sge) {
  ReceiveQueue* queue = fabric->receive_queues.take();
  if (queue == nullptr) return nullptr;
  queue->handle = 0;
  queue->pd = pd;
  queue->capacity = capacity;
  queue->mask = std::bit_ceil(capacity) - 1;
  queue->max_sge = max_sge;
  queue->slots = fabric->heap.allocate<std::byte>(queue->ring_bytes());
  queue->broken = false;
  queue->freed = queue->head = queue->tail = queue->limit = 0;
  queue->owner = &context;
  return unless_incomplete(queue, static_cast<bool>(queue->slots));
}

// Numbers are per adapter and are reused at once, which is the worst that hardware may do.
QueuePair* create_queue_pair(Context& context) {
  Adapter& adapter = *context.adapter;
  std::atomic<std::uint32_t>* slots = adapter.qp_slots.get();
  int slot = adapter.lowest_free_qp;
  while (slot < adapter.attr.max_qp && slots[slot] != 0) ++slot;
  QueuePair* qp = slot < adapter.attr.max_qp ? fabric->queue_pairs.take() : nullptr;
  if (qp == nullptr) return nullptr;
  const Guard guard(qp->lock);
  qp->index = fabric->queue_pairs.index_of(*qp);
  qp->slot = slot;
  qp->number = adapter.first_qp_number + slot;
  qp->has_sent = false;
  qp->process = context.owner;
  qp->adapter = &adapter;
  qp->owner = &context;
  slots[slot] = qp->index;
  adapter.lowest_free_qp = slot + 1;
  adapter.usage.peak_pairs.note(adapter.in_use[kQps]);
  return qp;
}

void release(EventQueue& queue) {
  const Ref<Event> ring = queue.ring;
  fabric->event_queues.give_back(queue);
  fabric->heap.release(ring, EventQueue::kCapacity);
}

void release(CompletionQueue& queue) {
  fabric->completion_queues.give_back(queue);
  fabric->heap.release(queue.slots, queue.mask + 1);
  fabric->heap.release(queue.payload_ring, CompletionQueue::kPayloadRingBytes);
}

void release(ReceiveQueue& queue) {
  queue.owner->adapter->usage.receives_posted += queue.head;
  fabric->receive_queues.give_back(queue);
  fabric->heap.release(queue.slots, queue.ring_bytes());
}

void release(QueuePair& qp) {
  const Guard guard(qp.lock);
  qp.state = IBV_QPS_RESET;
  ++qp.revision;
  qp.adapter->qp_slots.get()[qp.slot] = 0;
  qp.adapter->lowest_free_qp = std::min(qp.adapter->lowest_free_qp, qp.slot);
  fabric->queue_pairs.give_back(qp);
}

void release(Region& region) {
  region.lkey = 0;
  fabric->regions.give_back(region);
}

void release(Context& context) {
  // Queue pairs go first: through them other processes reach all the rest.
  release_all_of(context, fabric->queue_pairs.touched());
  release_all_of(context, fabric->receive_queues.touched());
  release_all_of(context, fabric->completion_queues.touched());
  release_all_of(context, fabric->event_queues.touched());
  release_all_of(context, fabric->regions.touched());
  for (int resource = 0; resource < kResourceKinds; ++resource) {
    context.adapter->in_use[resource] -= context.in_use[resource];
    context.in_use[resource] = 0;
  }
  context.adapter->usage.queue_bytes -= context.queue_bytes;
  fabric->contexts.give_back(context);
}

void release_dead_processes() {
  const Process* launcher = fabric->launcher.get();
  for (Process& process : fabric->processes) {
    if (process.token == 0) break;
    if (process.life == 0 || process.alive() || &process == launcher) continue;
    for (Context& context : fabric->contexts.touched()) {
      if (context.owner.get() == &process) release(context);
    }
    process.life = 0;
  }
}

}  // namespace ibnem::sim
