// A completion queue: any process adds to it, and its owner polls it.
#pragma once

#include <sys/uio.h>

#include "sim/fabric/events.h"
#include "sim/fabric/topology.h"

namespace ibnem::sim {

// Pieces of one process's memory that together make a message.
struct Segments {
  std::array<iovec, kMaxSge + 1> pieces;  // the one more is for a routing header
  int count = 0;
  std::uint64_t bytes = 0;

  void add(std::uint64_t address, std::size_t length) {
    pieces[count++] = {reinterpret_cast<void*>(address), length};
    bytes += length;
  }
  // The part that starts at `offset` and has up to `length` bytes.
  [[nodiscard]] Segments slice(std::uint64_t offset, std::uint64_t length) const;
  void gather_into(std::byte* target, int first_piece = 0) const;
};

// An ibv_wc in less space, so that it shares a cache line with the start of a small message.
struct Completion {
  // In wc_flags: a datagram had no routing header, so the room for one does not travel.
  static constexpr std::uint8_t kBlankGrh = 0x80;

  std::uint64_t wr_id;
  // If not 0, a message travels with this completion, and polling copies it to this address.
  std::uint64_t payload_target;
  std::uint32_t qp_index;
  std::uint32_t byte_len;
  std::uint32_t imm_data;
  // For a send, how many requests of its queue are finished. For a receive, the source QP.
  std::uint32_t sequence_or_source;
  std::uint16_t slid;
  std::uint8_t status;
  std::uint8_t opcode;
  std::uint8_t wc_flags;
  std::uint8_t pkey_index;
  std::uint8_t sl;
  std::uint8_t dlid_path_bits;

  [[nodiscard]] std::uint32_t blank_bytes() const {
    return (wc_flags & kBlankGrh) != 0 ? sizeof(ibv_grh) : 0;
  }
  [[nodiscard]] std::uint32_t payload_bytes() const { return byte_len - blank_bytes(); }
  [[nodiscard]] bool is_receive() const { return (opcode & IBV_WC_RECV) != 0; }
};

// What hardware leaves undefined is garbage.
inline constexpr auto kGarbageGrh = [] {
  std::array<std::byte, sizeof(ibv_grh)> bytes{};
  bytes.fill(std::byte{0xa5});
  return bytes;
}();

struct CompletionQueue {
  // A message up to this size travels with its completion, which saves a system call.
  static constexpr std::uint32_t kMaxPayload = 8192 + 256;
  static constexpr std::uint32_t kPayloadRingBytes = 512U << 10;

  struct alignas(2 * kCacheLine) Slot {
    std::atomic<std::uint32_t> stamp;  // the slot's position + 1, once it is filled
    std::uint32_t payload_position;
    Completion completion;
    std::array<std::byte, 80> small_payload;
  };
  enum class Armed : std::uint8_t { kNo, kForSolicited, kForAll };
  enum class Added : std::uint8_t { kYes, kNoRoomForPayload, kBroken };

  alignas(kCacheLine) Ref<Context> owner;
  std::uint64_t handle;
  Ref<EventQueue> channel;
  Ref<Slot> slots;
  Ref<std::byte> payload_ring;
  std::uint32_t capacity;
  std::uint32_t mask;
  std::atomic<bool> broken;

  // Producers keep their own copies of the tails, and so seldom pull in the poller's cache line.
  alignas(2 * kCacheLine) Lock add_lock;
  std::uint32_t head;
  std::uint32_t known_tail;
  std::uint32_t payload_head;
  std::uint32_t known_payload_tail;
  Armed armed;

  alignas(2 * kCacheLine) Lock poll_lock;
  std::atomic<std::uint32_t> tail;
  std::atomic<std::uint32_t> payload_tail;

  // An overrun breaks the queue.
  Added add(const Completion& completion, bool solicited, const Segments* payload = nullptr);
  void fail();

  [[nodiscard]] Slot& slot(std::uint32_t position) const { return slots.get()[position & mask]; }
  [[nodiscard]] bool filled(std::uint32_t position) const {
    return slot(position).stamp.load(std::memory_order_acquire) == position + 1;
  }
  static bool uses_payload_ring(const Completion& completion) {
    return completion.payload_bytes() > sizeof(Slot::small_payload);
  }
  // Call with add_lock just taken.
  void recover(const Guard& guard) {
    if (guard.inherited() && filled(head)) ++head;
  }

 private:
  std::byte* reserve_payload(Slot& next, std::uint32_t bytes);
};

static_assert(sizeof(CompletionQueue::Slot) == 2 * kCacheLine);

}  // namespace ibnem::sim
