// Who a process is and where it can be reached, and the business card that says so.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/result.h"
#include "wire/port_address.h"

namespace ibnem::wire {

inline constexpr std::uint8_t kVersion = 4;
inline constexpr std::size_t kMaxHostName = 32;
// MPI allows a port name, card included, 256 characters.
inline constexpr std::size_t kCardPorts = 3;

struct Identity {
  std::uint64_t cookie = 0;    // random; a datagram must quote it to be heard
  std::uint32_t revision = 0;  // rises when a port changes; 0 on a card
  std::string host;
  std::vector<PortAddress> ports;

  bool operator==(const Identity&) const = default;
};

// Cuts a host name to what a card and a log line can safely hold.
std::string tidy_host_name(std::string_view name);
bool valid(const Identity& identity);

std::string encode_card(Identity identity);
Result<Identity> decode_card(std::string_view card);

void transcribe_ports(auto& codec, auto& ports) {
  codec.count(ports, kMaxPorts);
  for (auto& port : ports) {
    codec(port.gid, port.cm_qpn, port.lid, port.gigabits, port.adapter, port.lmc, port.mtu);
    codec.flags(port.ethernet, port.needs_grh, port.active, port.migrates);
  }
}

}  // namespace ibnem::wire
