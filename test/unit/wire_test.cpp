#include "property.h"
#include "wire/datagram.h"
#include "wire/packet.h"
#include "wire/port_list.h"

namespace ibnem::wire {
namespace {

// As unlike as ports can be, so that none is written in few bytes.
Identity any_identity(std::mt19937& random, std::size_t ports) {
  Identity identity{random(), std::string(kMaxHostName, 'n')};
  identity.ports.resize(ports);
  for (PortAddress& port : identity.ports) {
    port.ethernet = random() % 2 != 0;
    port.gids.resize(port.ethernet ? 1 + random() % kMaxGids : 1);
    for (Gid& gid : port.gids) {
      gid = {{0xfe, 0x80}, random() % 2 != 0};
      for (unsigned byte = random() % 16; byte < 16; ++byte) gid.bytes[byte] = random();
    }
    port.gids.resize(gids_that_fit(port.gids));
    port.cm_qpn = random() % (1 << 24);
    port.revision = random();
    port.lid = random();
    port.manager_lid = random();
    port.gigabits = 1 + random() % 800;
    port.lmc = random() % 8;
    port.label = random();
    port.adapter = random() % kMaxAdapters;
    port.active = random() % 2 != 0;
  }
  return identity;
}

// Whether `heard` is `told`, but for ports that were left out.
bool abridges(const Identity& heard, Identity told) {
  for (std::size_t port = 0; port < std::min(heard.ports.size(), told.ports.size()); ++port) {
    if (!heard.ports[port].known) told.ports[port] = {.known = false};
  }
  return heard == told;
}

Datagram any_datagram(std::mt19937& random, std::size_t ports) {
  Datagram datagram;
  datagram.type = static_cast<Type>(random() % 13);
  datagram.sender = any_identity(random, ports);
  datagram.target_cookie = random();
  datagram.path.local = random() % ports;
  datagram.list_from = random() % ports;
  datagram.epoch = random();
  datagram.resumes = random() % 2 != 0;
  datagram.terms = {8320, 1 << 30, 64, 16};
  datagram.position.received = random();
  datagram.serial = random();
  return datagram;
}

TEST(Datagram, FitsAnyMtuAndSurvivesTheRoundTripAndNoTruncation) {
  for_all_seeds([](std::mt19937& random) {
    Datagram datagram = any_datagram(random, 1 + random() % kMaxPorts);
    const std::uint8_t mtu = kMtu256 + random() % 2;
    const std::vector<std::byte> bytes = encode(datagram, mtu);
    EXPECT_LE(bytes.size(), mtu == kMtu256 ? 256 : kMaxDatagram);
    const Datagram heard = decode(bytes).value_or(Datagram{});
    EXPECT_TRUE(abridges(heard.sender, datagram.sender));
    datagram.sender = heard.sender;
    EXPECT_TRUE(heard == datagram);
    EXPECT_FALSE(decode(std::span(bytes).first(random() % bytes.size())));
  });
}

TEST(Datagram, TellsOfAThirdProcess) {
  for_all_seeds([](std::mt19937& random) {
    Datagram datagram = any_datagram(random, 1 + random() % kMaxPorts);
    datagram.type = Type::kFound;
    datagram.subject = random();
    datagram.subject_ports = any_identity(random, 1 + random() % kMaxPorts).ports;
    EXPECT_LE(encode(datagram, kMtu256).size(), 256U);
    const Datagram heard = decode(encode(datagram)).value_or(Datagram{});
    EXPECT_TRUE(abridges({heard.subject, {}, heard.subject_ports},
                         {datagram.subject, {}, datagram.subject_ports}));
  });
}

TEST(Datagram, ListsItsOwnPortAndTheOneAskedFor) {
  for_all_seeds([](std::mt19937& random) {
    const Datagram datagram = any_datagram(random, kMaxPorts);
    const Identity heard = decode(encode(datagram)).value_or(Datagram{}).sender;
    EXPECT_TRUE(heard.ports.at(datagram.path.local).known && heard.ports[datagram.list_from].known);
  });
}

TEST(Datagram, RefusesAnotherVersionAndFieldsOutOfRange) {
  std::mt19937 random;
  Datagram good = any_datagram(random, 2);
  good.type = Type::kRequest;
  std::vector<std::byte> bytes = encode(good);
  bytes[4] = std::byte{kVersion + 1};
  EXPECT_FALSE(decode(bytes));
  for (auto* spoil : std::initializer_list<void (*)(Datagram&)>{
           [](Datagram& d) { d.type = static_cast<Type>(15); },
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

TEST(Card, FitsItsRoomAndSurvivesTheRoundTripAndNoTruncation) {
  for_all_seeds([](std::mt19937& random) {
    const Identity identity = any_identity(random, 1 + random() % kMaxPorts);
    const std::size_t room = random() % 2 == 0 ? kMaxCard : 230;
    const std::string card = encode_card(identity, room);
    EXPECT_LE(card.size(), room);
    EXPECT_EQ(card.find_first_of(" =#$\"\\"), std::string::npos);
    auto decoded = decode_card(card);
    ASSERT_TRUE(decoded);
    EXPECT_TRUE(abridges(*decoded, identity));
    EXPECT_FALSE(decode_card(card.substr(0, random() % card.find('@')) + "@host"));
  });
}

TEST(Card, HoldsAllOfALargeNodeAndInAPortNameOnePortOfEachKind) {
  std::mt19937 random;
  Identity node{1, "gpu-node-0123.cluster.example"};
  for (std::uint8_t index = 0; index < kMaxPorts; ++index) {
    Gid guid{{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0xa0, 0x88, 0xc2, 3, 0}};
    for (const unsigned byte : {13, 14, 15}) guid.bytes[byte] = random();
    node.ports.push_back({.gids = {guid},
                          .cm_qpn = static_cast<std::uint32_t>(random() % 100000),
                          .lid = static_cast<std::uint16_t>(random()),
                          .gigabits = static_cast<std::uint16_t>(index < 30 ? 400 : 100),
                          .adapter = static_cast<std::uint8_t>(index / 2),
                          .active = true});
  }
  EXPECT_TRUE(*decode_card(encode_card(node)) == node);
  const std::vector<PortAddress> few = decode_card(encode_card(node, 230))->ports;
  EXPECT_TRUE(few[0].known && few[5].known && few[30].known && !few[29].known);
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
