// Posted receives, of one queue pair or shared: the owner posts them and senders take them.
#pragma once

#include "sim/fabric/events.h"
#include "sim/fabric/topology.h"

namespace ibnem::sim {

struct Receive {
  std::uint64_t wr_id;
  std::uint32_t num_sge;
  std::array<ibv_sge, kMaxSge> sges;
};

struct ReceiveQueue {
  // Followed in memory by `max_sge` scatter entries.
  struct Slot {
    std::atomic<std::uint32_t> stamp;  // the slot's position + 1, once it is filled
    std::uint32_t num_sge;
    std::uint64_t wr_id;

    ibv_sge* sges() { return reinterpret_cast<ibv_sge*>(this + 1); }
  };

  alignas(kCacheLine) Ref<Context> owner;
  std::uint64_t handle;  // of the SRQ; 0 for a queue pair's own queue
  Ref<std::byte> slots;
  std::uint32_t pd;
  std::uint32_t capacity;
  std::uint32_t mask;
  std::uint32_t max_sge;
  std::atomic<bool> broken;

  alignas(2 * kCacheLine) Lock post_lock;
  std::uint32_t head;
  // As on hardware, a slot comes free when its completion is polled, not when it is used.
  std::atomic<std::uint32_t> freed;

  alignas(2 * kCacheLine) Lock take_lock;
  std::uint32_t tail;
  std::uint32_t limit;

  // Returns an errno value.
  int post(ibv_recv_wr* request, ibv_recv_wr** bad);
  // False if the queue is empty.
  bool take(Receive& receive);

  [[nodiscard]] std::size_t slot_bytes() const { return sizeof(Slot) + max_sge * sizeof(ibv_sge); }
  [[nodiscard]] std::size_t ring_bytes() const { return (mask + std::size_t{1}) * slot_bytes(); }

 private:
  [[nodiscard]] Slot& slot(std::uint32_t position) const {
    return *reinterpret_cast<Slot*>(slots.get() + (position & mask) * slot_bytes());
  }
  [[nodiscard]] bool filled(std::uint32_t position) const {
    return slot(position).stamp.load(std::memory_order_acquire) == position + 1;
  }
};

}  // namespace ibnem::sim
