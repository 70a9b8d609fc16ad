// What libibnem itself says on a stream. docs/protocol.md is the specification.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace ibnem::wire {

// Both ends state these bits in the handshake, and use those that they share.
inline constexpr std::uint16_t kFeatureReadDone = 1U << 0;
inline constexpr std::uint16_t kAllFeatures = kFeatureReadDone;

// A control packet's payload is one or more of these.
struct ControlMessage {
  enum class Type : std::uint32_t { kReadDone };

  Type type;
  std::uint32_t token;  // the sender's name for the buffer that has been read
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
    if (control_message(payload, i).type != ControlMessage::Type::kReadDone) return false;
  }
  return (features & kFeatureReadDone) != 0;
}

}  // namespace ibnem::wire
