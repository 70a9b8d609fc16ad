#include "wire/datagram.h"

#include <algorithm>
#include <numeric>

#include "wire/port_list.h"

namespace ibnem::wire {
namespace {

constexpr std::uint32_t kMagic = 0x6d6e6269;  // "ibnm"

// All but the list of ports, which comes last and takes the room that is left.
void transcribe(auto& codec, auto& d) {
  codec(d.type, d.terms.features, d.target_cookie, d.sender.cookie);
  codec.count(d.sender.host, kMaxHostName);
  for (auto& letter : d.sender.host) codec(letter);
  codec(d.path, d.kind, d.incarnation, d.lane, d.epoch);
  codec.flags(d.resumes, d.recovers, d.segments, d.crowded);
  codec(d.refusal, d.group, d.rank, d.tag);
  codec(d.terms.buffer_size, d.terms.max_read, d.terms.window, d.terms.read_depth);
  codec(d.position, d.qpn, d.psn, d.current, d.serial, d.list_from, d.first_unknown);
  if (d.type >= Type::kSeek) codec(d.subject);
}

bool names_an_address(const Identity& sender, Path path) {
  if (path.local >= sender.ports.size()) return false;
  const PortAddress& port = sender.ports[path.local];
  return port.known && path.local_bits < (port.ethernet ? port.gids.size() : 1U << port.lmc);
}

bool valid(const Datagram& d) {
  constexpr std::uint32_t k24Bits = 1U << 24;
  const bool connects = d.type == Type::kRequest || d.type == Type::kReply;
  const bool workable = d.terms.buffer_size >= 256 && d.terms.window > 0 && d.terms.max_read > 0;
  const bool subject_valid =
      d.type != Type::kFound || valid(Identity{d.subject, d.sender.host, d.subject_ports});
  return d.type <= Type::kFound && subject_valid && d.kind <= StreamKind::kAccept &&
         d.refusal <= Refusal::kNoPair && valid(d.sender) && names_an_address(d.sender, d.path) &&
         d.lane < (d.segments ? 1 : kMaxLanes) &&
         d.position.id <= PacketHeader::kConnectionIdMask && d.qpn < k24Bits && d.psn < k24Bits &&
         (workable || !connects);
}

// Those that work come first, and of them those that have changed most often.
std::vector<std::uint8_t> most_telling_first(const std::vector<PortAddress>& ports) {
  std::vector<std::uint8_t> order(ports.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::uint8_t a, std::uint8_t b) {
    return std::pair(ports[a].active, ports[a].revision) >
           std::pair(ports[b].active, ports[b].revision);
  });
  return order;
}

}  // namespace

std::vector<std::byte> encode(const Datagram& datagram, std::uint8_t mtu) {
  Writer writer;
  writer(kMagic, kVersion);
  transcribe(writer, datagram);
  const std::vector<PortAddress>& ports = datagram.sender.ports;
  std::vector<std::uint8_t> order{datagram.path.local};
  for (std::size_t step = 0; step < ports.size() && datagram.type != Type::kFound; ++step) {
    const std::size_t index = (datagram.list_from + step) % ports.size();
    if (index != datagram.path.local) order.push_back(index);
  }
  const std::size_t room = std::min<std::size_t>(kMaxDatagram, 128U << mtu);
  write_ports(writer, ports, order, room);
  if (datagram.type == Type::kFound) {
    write_ports(writer, datagram.subject_ports, most_telling_first(datagram.subject_ports), room);
    if (writer.bytes().size() > room) writer.truncate(room);  // it lists no port, and is refused
  }
  return writer.bytes();
}

std::optional<Datagram> decode(std::span<const std::byte> bytes) {
  Reader reader(bytes);
  std::uint32_t magic = 0;
  std::uint8_t version = 0;
  reader(magic, version);
  if (magic != kMagic || version != kVersion) return {};
  Datagram datagram;
  transcribe(reader, datagram);
  datagram.sender.ports = read_ports(reader);
  if (datagram.type == Type::kFound) datagram.subject_ports = read_ports(reader);
  if (!reader.good() || !valid(datagram)) return {};
  return datagram;
}

}  // namespace ibnem::wire
