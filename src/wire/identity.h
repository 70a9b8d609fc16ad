// Who a process is and where it can be reached, and the business card that says so.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/result.h"
#include "wire/port_address.h"

namespace ibnem::wire {

inline constexpr std::uint8_t kVersion = 6;
inline constexpr std::size_t kMaxHostName = 32;
// In characters. PMI-1 sends a card in a line of 1,024, with its command, store's name and key.
inline constexpr std::size_t kMaxCard = 864;

struct Identity {
  std::uint64_t cookie = 0;  // random; a datagram must quote it to be heard
  std::string host;
  std::vector<PortAddress> ports;  // in the process's order of preference

  bool operator==(const Identity&) const = default;
};

// Cuts a host name to what a card and a log line can safely hold.
std::string tidy_host_name(std::string_view name);
bool valid(const Identity& identity);

// Lists as many ports as fit in `room` characters. If none does, the card is not valid.
std::string encode_card(const Identity& identity, std::size_t room = kMaxCard);
Result<Identity> decode_card(std::string_view card);

}  // namespace ibnem::wire
