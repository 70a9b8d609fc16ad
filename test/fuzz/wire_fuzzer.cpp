// Feeds libFuzzer's input to everything that decodes a peer's bytes. Each decoder gets it as it is,
// and laid over a valid encoding, which takes the search past the magic numbers at once.
#include <cstdio>
#include <cstdlib>

#include "connection/remote.h"
#include "flow/credit_window.h"
#include "flow/scoreboard.h"
#include "wire/datagram.h"
#include "wire/packet.h"

namespace {

using namespace ibnem;
using Bytes = std::span<const std::byte>;

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "violated: %s\n", what);
  std::abort();
}

wire::Datagram example() {
  wire::Datagram datagram;
  datagram.sender = {1, "node", {{.gids = {{}}}, {.gids = {{}, {}}, .ethernet = true}}};
  return datagram;
}

template <typename Sequence>
Sequence overlay(Sequence valid, Bytes input) {
  auto* bytes = reinterpret_cast<std::byte*>(valid.data());
  for (std::size_t i = 0; i < std::min(valid.size(), input.size()); ++i) bytes[i] ^= input[i];
  return valid;
}

bool try_datagram(Bytes bytes) {
  const auto datagram = wire::decode(bytes);
  if (!datagram) return false;
  require(datagram->path.local < datagram->sender.ports.size(), "the path names a port");
  require(datagram->lane < wire::kMaxLanes, "the lane exists");
  require(datagram->sender.ports[datagram->path.local].known, "that port is listed");
  // A peer may list more than we would send, so the round trip is of the rest, and then of its
  // ports.
  wire::Datagram plain = *datagram;
  plain.sender.ports = example().sender.ports;
  plain.path = {};
  require(wire::decode(wire::encode(plain)) == plain, "a datagram survives a round trip");
  require(connection::Remote(datagram->sender).ports() == datagram->sender.ports,
          "ports survive being stored");
  return true;
}

bool try_card(std::string_view text) {
  auto identity = wire::decode_card(text);
  if (!identity) return false;
  require(wire::valid(*identity), "a card that decodes is valid");
  auto again = wire::decode_card(wire::encode_card(*identity, UINT16_MAX));
  require(again && *again == *identity, "a card survives a round trip");
  return true;
}

// The input is a run of packets, each after a byte that gives its length. One of four bytes stands
// for a brief header.
void try_packets(Bytes input) {
  constexpr std::uint32_t kWindow = 4;
  flow::SendWindow out;
  flow::ReceiveWindow in;
  out.set_size(kWindow);
  in.set_size(kWindow);
  std::uint32_t retransmit_queue = 0;
  while (!input.empty()) {
    const std::size_t length = std::min(std::to_integer<std::size_t>(input[0]), input.size() - 1);
    const Bytes packet = input.subspan(1, length);
    input = input.subspan(1 + length);
    for (; out.has_credit(); out.take()) ++retransmit_queue;
    wire::PacketHeader header{};
    if (wire::ImmediateHeader immediate{}; packet.size() == sizeof immediate) {
      std::memcpy(&immediate, packet.data(), sizeof immediate);
      header = immediate.expand(in.received(), out.sent());
    } else if (!wire::decode(packet.data(), packet.size(), header)) {
      continue;
    }
    if (!out.plausible(header.received, header.consumed)) continue;
    const std::uint32_t freed = out.update(header.received, header.consumed);
    require(freed <= retransmit_queue, "no more is acknowledged than was sent");
    retransmit_queue -= freed;
    require(retransmit_queue <= kWindow, "a sender keeps at most a window");
    in.accept(header.sequence);
    require(in.received() - in.consumed() <= kWindow, "a receiver takes at most a window");
  }
}

// The input is a run of received segments, whose acknowledgements a sender takes.
void try_segments(Bytes input) {
  flow::Scoreboard board;
  for (; input.size() >= sizeof(wire::SegmentHeader); input = input.subspan(1)) {
    std::array<std::byte, wire::kSegmentStart> received{};
    std::copy_n(input.begin(), sizeof(wire::SegmentHeader), received.begin() + wire::kGrhSize);
    wire::SegmentHeader header{};
    if (!wire::decode(received.data(), received.size(), header)) continue;
    while (!board.full()) board.on_sent();
    board.on_probe();
    board.on_ack(header.expected, header.early, header.has(wire::SegmentHeader::kAnswer));
    while (board.has_lost()) {
      require(board.resend() - board.oldest() < flow::Scoreboard::kSize, "what is resent was sent");
    }
    require(board.in_flight() <= flow::Scoreboard::kSize, "at most a window is in flight");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const std::vector<std::byte> datagram = wire::encode(example());
  static const std::string card = wire::encode_card(example().sender);
  const Bytes input(reinterpret_cast<const std::byte*>(data), size);
  try_packets(input);
  try_segments(input);
  try_datagram(input);
  try_card({reinterpret_cast<const char*>(data), size});
  const bool datagram_decodes = try_datagram(overlay(datagram, input));
  const bool card_decodes = try_card(overlay(card, input));
  require(size != 0 || (datagram_decodes && card_decodes), "the examples are valid");
  return 0;
}
