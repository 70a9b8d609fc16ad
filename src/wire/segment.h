// A packet travels over UD in segments. docs/protocol.md is the specification.
#pragma once

#include "wire/packet.h"

namespace ibnem::wire {

// A UD receive begins with so many bytes, whether or not the datagram had a routing header.
inline constexpr std::uint32_t kGrhSize = 40;

struct SegmentHeader {
  // The most segments from the oldest unacknowledged one on.
  static constexpr std::uint32_t kWindow = 32;
  static constexpr std::uint32_t kEpochMask = (1U << 22) - 1;
  static constexpr unsigned kGrantShift = 22;
  static constexpr std::uint32_t kMore = 1U << 27;  // of the same packet follow
  static constexpr std::uint32_t kAckRequest = 1U << 28;
  static constexpr std::uint32_t kProbe = 1U << 29;
  static constexpr std::uint32_t kAnswer = 1U << 30;  // the first word since a probe came

  PacketHeader packet;     // with kData, the segment has a number and is part of that packet
  std::uint32_t word;      // the receiver's epoch, the grant less one, and the flags above
  std::uint32_t number;    // from 0 in each epoch
  std::uint32_t expected;  // the first of the other way's segments that has not come
  std::uint32_t early;     // bit n: the one that is n after it has

  [[nodiscard]] std::uint32_t epoch() const { return word & kEpochMask; }
  // How many segments its receiver may have in flight.
  [[nodiscard]] std::uint32_t grant() const { return (word >> kGrantShift) % kWindow + 1; }
  [[nodiscard]] bool has(std::uint32_t flags) const { return (word & flags) != 0; }
};
// Where a received segment's payload begins.
inline constexpr std::uint32_t kSegmentStart = kGrhSize + sizeof(SegmentHeader);

// Takes all that a UD receive holds. Returns false if the segment is malformed.
inline bool decode(const std::byte* received, std::size_t bytes, SegmentHeader& header) {
  if (bytes < kSegmentStart) return false;
  std::memcpy(&header, received + kGrhSize, sizeof header);
  return header.packet.target < 2 * PacketHeader::kControl &&
         (header.packet.has(PacketHeader::kData) ||
          (bytes == kSegmentStart && !header.packet.has(PacketHeader::kControl)));
}

}  // namespace ibnem::wire
