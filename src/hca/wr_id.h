#pragma once

#include <cstdint>

#include "memory/vbuf_pool.h"

namespace ibnem::hca {

// A work request's wr_id. A failed completion has no valid opcode, so the id says what it was for.
class WrId {
 public:
  enum class Kind : std::uint8_t {
    kReceive,
    kSend,
    kRead,
    kWrite,
    kDatagramReceive,
    kDatagramSend
  };

  explicit WrId(std::uint64_t bits) : bits_(bits) {}
  static WrId receive(memory::Vbuf& vbuf) { return WrId(reinterpret_cast<std::uintptr_t>(&vbuf)); }
  // Names its QP by id, since the completion may be polled after the QP is destroyed.
  static WrId send_queue(Kind kind, std::uint32_t qp_id, std::uint32_t serial) {
    return WrId(std::uint64_t{serial} << 32 | qp_id << kKindBits | static_cast<unsigned>(kind));
  }
  static WrId datagram(Kind kind, std::uint32_t buffer) { return send_queue(kind, 0, buffer); }

  [[nodiscard]] std::uint64_t bits() const { return bits_; }
  [[nodiscard]] Kind kind() const { return static_cast<Kind>(bits_ & ((1U << kKindBits) - 1)); }

  // Of kReceive.
  [[nodiscard]] memory::Vbuf& vbuf() const { return *reinterpret_cast<memory::Vbuf*>(bits_); }
  // Of kSend, kRead and kWrite. The serial counts the requests of one send queue, and a segment has
  // one too.
  [[nodiscard]] std::uint32_t qp_id() const {
    return static_cast<std::uint32_t>(bits_) >> kKindBits;
  }
  [[nodiscard]] std::uint32_t serial() const { return bits_ >> 32; }
  // Of a datagram.
  [[nodiscard]] std::uint32_t buffer() const { return bits_ >> 32; }

 private:
  static constexpr unsigned kKindBits = 3;
  static_assert(alignof(memory::Vbuf) >= 1U << kKindBits, "a vbuf's address must read as kReceive");

  std::uint64_t bits_;
};

}  // namespace ibnem::hca
