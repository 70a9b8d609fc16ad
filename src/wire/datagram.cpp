#include "wire/datagram.h"

#include "wire/codec.h"

namespace ibnem::wire {
namespace {

constexpr std::uint32_t kMagic = 0x6d6e6269;  // "ibnm"

void transcribe(auto& codec, auto& d) {
  codec(d.type, d.terms.features, d.target_cookie, d.sender.cookie, d.sender.revision);
  codec.count(d.sender.host, kMaxHostName);
  for (auto& letter : d.sender.host) codec(letter);
  transcribe_ports(codec, d.sender.ports);
  codec(d.path, d.kind, d.incarnation, d.lane, d.epoch);
  codec.flags(d.resumes, d.recovers);
  codec(d.refusal, d.group, d.rank, d.tag);
  codec(d.terms.buffer_size, d.terms.max_read, d.terms.window, d.terms.read_depth);
  codec(d.position, d.qpn, d.psn, d.current, d.serial);
}

bool valid(const Datagram& d) {
  constexpr std::uint32_t k24Bits = 1U << 24;
  const bool connects = d.type == Type::kRequest || d.type == Type::kReply;
  const bool workable = d.terms.buffer_size >= 256 && d.terms.window > 0 && d.terms.max_read > 0;
  return d.type <= Type::kAcceptAlternate && d.kind <= StreamKind::kAccept &&
         d.refusal <= Refusal::kBusy && valid(d.sender) && d.path.local < d.sender.ports.size() &&
         d.path.local_bits < (1U << d.sender.ports[d.path.local].lmc) && d.lane < kMaxLanes &&
         d.position.id <= PacketHeader::kConnectionIdMask && d.qpn < k24Bits && d.psn < k24Bits &&
         (workable || !connects);
}

}  // namespace

std::vector<std::byte> encode(const Datagram& datagram) {
  Writer writer;
  writer(kMagic, kVersion);
  transcribe(writer, datagram);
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
  if (!reader.good() || !valid(datagram)) return {};
  return datagram;
}

}  // namespace ibnem::wire
