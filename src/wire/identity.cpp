#include "wire/identity.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "support/text.h"
#include "wire/port_list.h"

namespace ibnem::wire {
namespace {

// The version is in hexadecimal, as in every release. The rest is in base64's URL-safe alphabet,
// none of which means anything to PMI or to MPICH's parser.
constexpr std::size_t kVersionDigits = 2;
constexpr std::string_view kHex = "0123456789abcdef";
constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

std::string to_base64(std::span<const std::byte> bytes) {
  std::string text;
  unsigned bits = 0;
  unsigned held = 0;
  for (const std::byte byte : bytes) {
    bits = bits << 8 | std::to_integer<unsigned>(byte);
    for (held += 8; held >= 6; held -= 6) text += kBase64[bits >> (held - 6) & 63];
  }
  if (held != 0) text += kBase64[bits << (6 - held) & 63];
  return text;
}

// Empty if the text is not base64.
std::vector<std::byte> from_base64(std::string_view text) {
  std::vector<std::byte> bytes;
  unsigned bits = 0;
  unsigned held = 0;
  for (const char letter : text) {
    const std::size_t digit = kBase64.find(letter);
    if (digit == std::string_view::npos) return {};
    bits = bits << 6 | digit;
    for (held += 6; held >= 8; held -= 8) bytes.push_back(std::byte(bits >> (held - 8) & 255));
  }
  return bytes;
}

bool valid_port(const PortAddress& port) {
  return port.adapter < kMaxAdapters && port.lmc <= 7 && port.mtu >= kMtu256 &&
         port.mtu <= kMtu4096 && port.cm_qpn < (1U << 24) && port.gigabits > 0 && port.members > 0;
}

// Where not all fit, a port of each kind of network does more good than a second of one kind.
std::vector<std::uint8_t> order_for_card(const std::vector<PortAddress>& ports) {
  const auto standing = [&](std::uint8_t index) {
    const PortAddress& port = ports[index];
    const bool first_of_its_kind = index == 0 || port.ethernet != ports[index - 1].ethernet ||
                                   port.gigabits != ports[index - 1].gigabits;
    return std::pair(!port.active, !first_of_its_kind);
  };
  std::vector<std::uint8_t> order(ports.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::uint8_t a, std::uint8_t b) { return standing(a) < standing(b); });
  return order;
}

}  // namespace

std::string tidy_host_name(std::string_view name) {
  std::string tidy(name.substr(0, kMaxHostName));
  const auto foreign = [](char c) {
    return !((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
             c == '.' || c == '-');
  };
  std::replace_if(tidy.begin(), tidy.end(), foreign, '_');
  return tidy;
}

bool valid(const Identity& identity) {
  const std::vector<PortAddress>& ports = identity.ports;
  return identity.host == tidy_host_name(identity.host) &&
         std::any_of(ports.begin(), ports.end(), [](const auto& port) { return port.known; }) &&
         std::all_of(ports.begin(), ports.end(), valid_port);
}

std::string encode_card(const Identity& identity, std::size_t room) {
  const std::size_t digits = room - std::min(room, kVersionDigits + 1 + identity.host.size());
  Writer writer;
  writer(identity.cookie);
  write_ports(writer, identity.ports, order_for_card(identity.ports), digits * 6 / 8);
  return concat(kHex.substr(kVersion / 16, 1), kHex.substr(kVersion % 16, 1),
                to_base64(writer.bytes()), "@", identity.host);
}

Result<Identity> decode_card(std::string_view card) {
  const Error damaged{"its address is damaged. Pass a port name on whole and unchanged."};
  const auto at = card.find('@');
  if (at == std::string_view::npos || at < kVersionDigits) return damaged;
  std::uint8_t version = 0;
  const char* const body = card.data() + kVersionDigits;
  if (std::from_chars(card.data(), body, version, 16).ptr != body) return damaged;
  if (version != kVersion) {
    return Error{concat("it speaks protocol version ", version, " and this process version ",
                        kVersion, ". Use the same release of ibnem on both.")};
  }
  const std::vector<std::byte> bytes = from_base64({body, at - kVersionDigits});
  Reader reader(bytes);
  Identity identity;
  reader(identity.cookie);
  identity.ports = read_ports(reader);
  identity.host = card.substr(at + 1);
  if (!reader.good() || !valid(identity)) return damaged;
  return identity;
}

}  // namespace ibnem::wire
