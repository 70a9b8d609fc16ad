// What libibnem itself says on a stream. docs/protocol.md is the specification.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace ibnem::wire {

// Both ends state these bits in the handshake, and use those that they share.
inline constexpr std::uint16_t kFeatureReadDone = 1U << 0;
inline constexpr std::uint16_t kFeatureHold = 1U << 1;
inline constexpr std::uint16_t kAllFeatures = kFeatureReadDone | kFeatureHold;

// A control packet's payload is one or more of these.
struct ControlMessage {
  enum class Type : std::uint16_t { kReadDone, kHold, kWant, kResume, kFence, kFenced };

  Type type;
  std::uint16_t context = 0;  // of a hold, a want or a resume; a fence's lane
  std::uint32_t value = 0;    // the token of a buffer that has been read; a tag; a fence's epoch

  // The feature that both ends must have for it, if any.
  [[nodiscard]] std::uint16_t feature() const {
    if (type == Type::kReadDone) return kFeatureReadDone;
    return type <= Type::kResume ? kFeatureHold : 0;
  }
};

// The payload must hold more than `index` messages.
inline ControlMessage control_message(std::span<const std::byte> payload, std::size_t index) {
  ControlMessage message{};
  std::memcpy(&message, payload.data() + index * sizeof message, sizeof message);
  return message;
}

// Whether the payload is whole messages, each of a type that `features` allows.
inline bool valid_control(std::span<const std::byte> payload, std::uint16_t features) {
  if (payload.size() % sizeof(ControlMessage) != 0) return false;
  for (std::size_t i = 0; i < payload.size() / sizeof(ControlMessage); ++i) {
    const ControlMessage message = control_message(payload, i);
    if (message.type > ControlMessage::Type::kFenced || (message.feature() & ~features) != 0) {
      return false;
    }
  }
  return true;
}

}  // namespace ibnem::wire
