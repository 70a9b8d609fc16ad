#include "property.h"
#include "wire/datagram.h"
#include "wire/packet.h"

namespace ibnem::wire {
namespace {

Identity any_identity(std::mt19937& random, std::size_t ports) {
  Identity identity{random(), 0, std::string(kMaxHostName, 'n')};
  identity.ports.resize(ports);
  for (PortAddress& port : identity.ports) {
    port.gid[random() % 16] = random();
    port.cm_qpn = random() % (1 << 24);
    port.lid = random();
    port.lmc = random() % 8;
    port.adapter = random() % kMaxAdapters;
    port.ethernet = random() % 2 != 0;
    port.active = random() % 2 != 0;
  }
  return identity;
}

Datagram any_datagram(std::mt19937& random, std::size_t ports) {
  Datagram datagram;
  datagram.type = static_cast<Type>(random() % 11);
  datagram.sender = any_identity(random, ports);
  datagram.target_cookie = random();
  datagram.path.local = random() % ports;
  datagram.epoch = random();
  datagram.resumes = random() % 2 != 0;
  datagram.terms = {8320, 1 << 30, 64, 16};
  datagram.position.received = random();
  datagram.serial = random();
  return datagram;
}

TEST(Datagram, SurvivesTheRoundTripAndNoTruncation) {
  for_all_seeds([](std::mt19937& random) {
    const Datagram datagram = any_datagram(random, 1 + random() % kMaxPorts);
    const std::vector<std::byte> bytes = encode(datagram);
    EXPECT_TRUE(decode(bytes) == datagram);
    EXPECT_FALSE(decode(std::span(bytes).first(random() % bytes.size())));
  });
}

TEST(Datagram, FitsItsBufferAndWithFourPortsTheSmallestMtu) {
  std::mt19937 random;
  EXPECT_LE(encode(any_datagram(random, kMaxPorts)).size(), kMaxDatagram);
  EXPECT_LE(encode(any_datagram(random, 4)).size(), 256U);
}

TEST(Datagram, RefusesAnotherVersionAndFieldsOutOfRange) {
  std::mt19937 random;
  Datagram good = any_datagram(random, 2);
  good.type = Type::kRequest;
  std::vector<std::byte> bytes = encode(good);
  bytes[4] = std::byte{kVersion + 1};
  EXPECT_FALSE(decode(bytes));
  for (auto* spoil : std::initializer_list<void (*)(Datagram&)>{
           [](Datagram& d) { d.type = static_cast<Type>(11); },
           [](Datagram& d) { d.path.local = 2; },
           [](Datagram& d) { d.path.local_bits = 128; },
           [](Datagram& d) { d.lane = kMaxLanes; },
           [](Datagram& d) { d.terms.window = 0; },
           [](Datagram& d) { d.terms.buffer_size = 16; },
           [](Datagram& d) { d.position.id = 1 << 24; },
           [](Datagram& d) { d.sender.ports[0].adapter = kMaxAdapters; },
           [](Datagram& d) { d.sender.ports[0].mtu = 0; },
           [](Datagram& d) { d.sender.host = "a\nb"; },
       }) {
    Datagram bad = good;
    spoil(bad);
    EXPECT_FALSE(decode(encode(bad)));
  }
}

TEST(Card, HoldsThreePortsAndFitsAPortName) {
  for_all_seeds([](std::mt19937& random) {
    Identity identity = any_identity(random, 1 + random() % kMaxPorts);
    const std::string card = encode_card(identity);
    EXPECT_LT(("tag#2147483647$ibnem#" + card + "$").size(), 256U);
    identity.ports.resize(std::min(identity.ports.size(), kCardPorts));
    auto decoded = decode_card(card);
    ASSERT_TRUE(decoded);
    EXPECT_TRUE(*decoded == identity);
    EXPECT_FALSE(decode_card(card.substr(0, random() % card.find('@')) + "@host"));
  });
}

TEST(Card, NamesAVersionMismatch) {
  std::mt19937 random;
  const auto decoded = decode_card("07" + encode_card(any_identity(random, 1)).substr(2));
  ASSERT_FALSE(decoded);
  EXPECT_NE(decoded.error().message.find("version 7"), std::string::npos);
}

TEST(Packet, LengthMustMatchItsKind) {
  const auto accepts = [](std::uint32_t target, std::size_t bytes) {
    const std::array<PacketHeader, 2> packet{{{target}}};
    PacketHeader header{};
    return decode(reinterpret_cast<const std::byte*>(packet.data()), bytes, header);
  };
  EXPECT_TRUE(accepts(5, kHeaderSize));
  EXPECT_TRUE(accepts(PacketHeader::kData | PacketHeader::kAckNow, kHeaderSize + 1));
  EXPECT_FALSE(accepts(0, kHeaderSize - 1));
  EXPECT_FALSE(accepts(0, kHeaderSize + 1));
  EXPECT_FALSE(accepts(PacketHeader::kData, kHeaderSize));
  EXPECT_FALSE(accepts(1U << 31, kHeaderSize));
}

// A repeat may be a window old, and an acknowledgement two.
TEST(Packet, AnImmediateHeaderExpandsToTheFullOne) {
  for_all_seeds([](std::mt19937& random) {
    constexpr std::uint32_t kWindow = ImmediateHeader::kLargestWindow;
    const std::uint32_t id = random() % (ImmediateHeader::kMaxConnectionId + 1);
    const std::uint32_t accepted = random() % 2 == 0 ? random() : random() % kWindow;
    const std::uint32_t sent = random() % 2 == 0 ? random() : random() % kWindow;
    for (std::uint32_t age = 0; age <= 2 * kWindow; ++age) {
      const std::uint32_t sequence = accepted + kWindow - age;
      const PacketHeader header =
          ImmediateHeader::make(id, sequence, sent - age).expand(accepted, sent);
      EXPECT_EQ(std::tuple(header.target, header.sequence, header.received, header.consumed),
                std::tuple(id | PacketHeader::kData, sequence, sent - age, sent - age));
    }
  });
}

}  // namespace
}  // namespace ibnem::wire
