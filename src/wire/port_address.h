#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace ibnem::wire {

// Of one process.
inline constexpr unsigned kMaxAdapters = 16;
inline constexpr unsigned kMaxPorts = 32;
// Of one port.
inline constexpr unsigned kMaxGids = 16;

// An MTU travels as InfiniBand encodes it: n stands for 128 << n bytes.
inline constexpr std::uint8_t kMtu256 = 1;
inline constexpr std::uint8_t kMtu1024 = 3;
inline constexpr std::uint8_t kMtu4096 = 5;

struct Gid {
  // InfiniBand's default prefix makes a GID link-local too.
  enum class Family : std::uint8_t { kIpv4, kLinkLocal, kGlobal };

  std::array<std::uint8_t, 16> bytes{};
  bool roce_v1 = false;

  [[nodiscard]] Family family() const;
  [[nodiscard]] std::size_t bytes_in_common(const Gid& other) const;
  // "192.0.2.1" or "fe80::1".
  [[nodiscard]] std::string text() const;
  bool operator==(const Gid&) const = default;
};

// What a peer must know to reach a port, and to guess whether it can.
struct PortAddress {
  std::vector<Gid> gids;       // the best first; InfiniBand needs only one
  std::uint32_t cm_qpn = 0;    // the UD QP that takes handshakes
  std::uint16_t revision = 0;  // rises, and wraps, whenever anything here changes
  std::uint16_t lid = 0;
  std::uint16_t manager_lid = 0;
  std::uint16_t gigabits = 1;  // of all its members
  std::uint8_t adapter = 0;    // index among its process's adapters
  std::uint8_t label = 0;      // a hash of its name, since namesakes are usually cabled alike
  std::uint8_t members = 1;    // of a bond
  std::uint8_t lmc = 0;
  std::uint8_t mtu = kMtu1024;
  bool ethernet = false;
  bool needs_grh = false;
  bool active = false;
  bool migrates = false;   // path migration is possible and switched on
  bool lacks_srq = false;  // so packets come only as segments
  bool known = true;       // false stands in for a port that a card or datagram had no room for

  bool operator==(const PortAddress&) const = default;
};

// "InfiniBand LID 12" or "RoCE v2 192.0.2.1", and its speed or that it is down.
std::string describe(const PortAddress& port);

}  // namespace ibnem::wire
