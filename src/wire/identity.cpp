#include "wire/identity.h"

#include <algorithm>
#include <charconv>

#include "support/text.h"
#include "wire/codec.h"

namespace ibnem::wire {
namespace {

bool valid_port(const PortAddress& port) {
  return port.adapter < kMaxAdapters && port.lmc <= 7 && port.mtu >= kMtu256 &&
         port.mtu <= kMtu4096 && port.cm_qpn < (1U << 24) && port.gigabits > 0;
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
  return identity.host == tidy_host_name(identity.host) && !identity.ports.empty() &&
         std::all_of(identity.ports.begin(), identity.ports.end(), valid_port);
}

std::string encode_card(Identity identity) {
  identity.ports.resize(std::min(identity.ports.size(), kCardPorts));
  Writer writer;
  writer(kVersion, identity.cookie);
  transcribe_ports(writer, identity.ports);
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string card;
  for (const std::byte byte : writer.bytes()) {
    card += kDigits[static_cast<unsigned>(byte) >> 4];
    card += kDigits[static_cast<unsigned>(byte) & 15];
  }
  return concat(card, "@", identity.host);
}

Result<Identity> decode_card(std::string_view card) {
  const Error damaged{"its address is damaged. Pass a port name on whole and unchanged."};
  const auto at = card.find('@');
  if (at == std::string_view::npos || at % 2 != 0) return damaged;
  std::vector<std::byte> bytes;
  for (const char* pair = card.data(); pair != card.data() + at; pair += 2) {
    std::uint8_t value = 0;
    if (std::from_chars(pair, pair + 2, value, 16).ptr != pair + 2) return damaged;
    bytes.push_back(std::byte{value});
  }
  Reader reader(bytes);
  Identity identity;
  std::uint8_t version = 0;
  reader(version, identity.cookie);
  if (reader.good() && version != kVersion) {
    return Error{concat("it speaks protocol version ", version, " and this process version ",
                        kVersion, ". Use the same release of ibnem on both.")};
  }
  transcribe_ports(reader, identity.ports);
  identity.host = card.substr(at + 1);
  if (!reader.good() || !valid(identity)) return damaged;
  return identity;
}

}  // namespace ibnem::wire
