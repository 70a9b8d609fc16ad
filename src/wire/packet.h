// The header of every packet on a reliable connection. docs/protocol.md is the specification.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ibnem::wire {

static_assert(std::endian::native == std::endian::little, "the wire format is little-endian");

struct PacketHeader {
  static constexpr std::uint32_t kConnectionIdMask = (1U << 24) - 1;
  static constexpr std::uint32_t kData = 1U << 24;     // without it, a bare acknowledgement
  static constexpr std::uint32_t kAckNow = 1U << 25;   // the sender is short of buffers
  static constexpr std::uint32_t kControl = 1U << 26;  // with kData: the payload is libibnem's own

  std::uint32_t target;  // the receiver's connection id for this stream, and the flags above
  std::uint32_t sequence;
  std::uint32_t received;  // the sender's count of packets that have reached it
  std::uint32_t consumed;  // and of those that it has delivered

  [[nodiscard]] std::uint32_t id() const { return target & kConnectionIdMask; }
  [[nodiscard]] bool has(std::uint32_t flag) const { return (target & flag) != 0; }
};
inline constexpr std::uint32_t kHeaderSize = sizeof(PacketHeader);

// Returns false if the packet is malformed.
inline bool decode(const std::byte* packet, std::size_t bytes, PacketHeader& header) {
  if (bytes < kHeaderSize) return false;
  std::memcpy(&header, packet, kHeaderSize);
  return header.target < 2 * PacketHeader::kControl &&
         (header.has(PacketHeader::kData) || !header.has(PacketHeader::kControl)) &&
         header.has(PacketHeader::kData) == (bytes > kHeaderSize);
}

// A data packet's header in 32 bits, which travel as the send's immediate data. It states only the
// low byte of two counters, and the receiver knows the rest: neither can be more than two windows
// from its own.
struct ImmediateHeader {
  static constexpr std::uint32_t kMaxConnectionId = UINT16_MAX;
  static constexpr std::uint32_t kLargestWindow = INT8_MAX;

  // `delivered` is both the sender's `received` and its `consumed`.
  static ImmediateHeader make(std::uint32_t id, std::uint32_t sequence, std::uint32_t delivered) {
    return {id | (sequence & 0xff) << 16 | delivered << 24};
  }

  [[nodiscard]] std::uint32_t id() const { return bits & kMaxConnectionId; }
  // From how many packets the receiver has accepted on this stream, and how many it has sent.
  [[nodiscard]] PacketHeader expand(std::uint32_t accepted, std::uint32_t sent) const {
    const std::uint32_t sequence = accepted + static_cast<std::int8_t>((bits >> 16) - accepted);
    const std::uint32_t delivered = sent - static_cast<std::uint8_t>(sent - (bits >> 24));
    return {id() | PacketHeader::kData, sequence, delivered, delivered};
  }

  std::uint32_t bits;
};

}  // namespace ibnem::wire
