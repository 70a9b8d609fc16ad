#pragma once

#include <array>
#include <cstdint>

namespace ibnem::wire {

// Of one process.
inline constexpr unsigned kMaxAdapters = 4;
inline constexpr unsigned kMaxPorts = 8;

// An MTU travels as InfiniBand encodes it: n stands for 128 << n bytes.
inline constexpr std::uint8_t kMtu256 = 1;
inline constexpr std::uint8_t kMtu1024 = 3;
inline constexpr std::uint8_t kMtu4096 = 5;

// What a peer must know to reach a port.
struct PortAddress {
  std::array<std::uint8_t, 16> gid{};
  std::uint32_t cm_qpn = 0;  // the UD QP that takes handshakes
  std::uint16_t lid = 0;
  std::uint16_t gigabits = 1;
  std::uint8_t adapter = 0;  // index among its process's adapters
  std::uint8_t lmc = 0;
  std::uint8_t mtu = kMtu1024;
  bool ethernet = false;
  bool needs_grh = false;
  bool active = false;
  bool migrates = false;  // path migration is possible and switched on

  bool operator==(const PortAddress&) const = default;
};

}  // namespace ibnem::wire
