#include "wire/port_address.h"

#include <arpa/inet.h>

#include <algorithm>

#include "support/text.h"

namespace ibnem::wire {
namespace {

constexpr std::array<std::uint8_t, 12> kMappedIpv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

Gid::Family Gid::family() const {
  if (std::equal(kMappedIpv4.begin(), kMappedIpv4.end(), bytes.begin())) return Family::kIpv4;
  return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80 ? Family::kLinkLocal : Family::kGlobal;
}

std::size_t Gid::bytes_in_common(const Gid& other) const {
  return std::mismatch(bytes.begin(), bytes.end(), other.bytes.begin()).first - bytes.begin();
}

std::string Gid::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool ipv4 = family() == Family::kIpv4;
  inet_ntop(ipv4 ? AF_INET : AF_INET6, &bytes[ipv4 ? kMappedIpv4.size() : 0], text.data(),
            text.size());
  return text.data();
}

std::string describe(const PortAddress& port) {
  std::string text = port.ethernet ? "RoCE" : "InfiniBand";
  if (!port.active) return concat(text, " down");
  if (!port.ethernet) {
    text += concat(" LID ", port.lid);
  } else if (!port.gids.empty()) {
    text += concat(port.gids[0].roce_v1 ? " v1 " : " v2 ", port.gids[0].text());
  }
  return concat(text, " at ", port.gigabits, " Gb/s");
}

}  // namespace ibnem::wire
