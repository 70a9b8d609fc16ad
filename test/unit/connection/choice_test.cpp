// Which ports two nodes end up on, where only a ping shows what is cabled to what.
#include "../property.h"
#include "network.h"

namespace ibnem::connection {
namespace {

// Rails that look alike, each a subnet, as a rank lists them that is nearest to `first`.
Plugs rails(int count, int first, std::uint16_t gigabits = 400) {
  Plugs plugs;
  for (int index = 0; index < count; ++index) {
    const int rail = (first + index) % count;
    plugs.push_back({.adapter = static_cast<std::uint8_t>(index),
                     .subnet = rail,
                     .gigabits = gigabits,
                     .name = rail});
  }
  return plugs;
}

class Choice : public testing::Test, public Network {
 protected:
  // Returns the speed at which they are connected after so long, or 0.
  unsigned meet(Node& from, Node& to, Duration span = 100ms) {
    app = &introduce(from, to);
    advance(span);
    return to.host.apps.empty() ? 0 : from.main_qp().route.gigabits;
  }

  // Returns the subnet of each QP.
  std::vector<int> stripe(Node& reader) {
    reader.host.get(*app->stream, fake::describe(source_, 1, 0xffff), 0xffff);
    advance(3s);
    std::vector<int> subnets;
    for (const hca::RcQp* qp : reader.qps()) subnets.push_back(reader.plugs[qp->route.port].subnet);
    std::sort(subnets.begin(), subnets.end());
    return subnets;
  }

  fake::App* app = nullptr;

 private:
  std::string source_ = std::string(256 << 10, 'x');
};

TEST_F(Choice, NamesakesAreTriedWithNoPing) {
  Node& a = add(rails(8, 3));
  EXPECT_EQ(meet(a, add(rails(8, 3)), 0s), 400U);
  EXPECT_TRUE(sent(Type::kPing).empty());
}

TEST_F(Choice, OnOneFabricEachRankUsesItsNearestAdapter) {
  Node& a = add({{.adapter = 0, .name = 0}, {.adapter = 1, .name = 1}});
  Node& b = add({{.adapter = 0, .name = 1}, {.adapter = 1, .name = 0}});
  EXPECT_EQ(meet(a, b, 0s), 100U);
  EXPECT_EQ(std::tuple(a.main_qp().route.port, b.main_qp().route.port), std::tuple(0, 0));
}

TEST_F(Choice, OnRailsOneRankDoesAndTheNextPeerCostsNoPing) {
  Node& a = add(rails(8, 2));
  EXPECT_EQ(meet(a, add(rails(8, 0))), 400U);
  EXPECT_EQ(a.main_qp().route.port, 0);
  EXPECT_EQ(a.qps_made(), 1U);
  const std::size_t pings = sent(Type::kPing).size();
  EXPECT_EQ(meet(a, add(rails(8, 0)), 0s), 400U);
  EXPECT_EQ(sent(Type::kPing).size(), pings);
}

TEST_F(Choice, SpeedComesBeforeTheLinkLayer) {
  const Plugs plugs{{0, 0, 56}, {.adapter = 1, .subnet = 1, .gigabits = 400, .vlans = {0}}};
  Node& a = add(plugs);
  EXPECT_EQ(meet(a, add(plugs)), 400U);
}

TEST_F(Choice, AHintFromOneNodeDoesNotKeepAnotherOnTheSlowNetwork) {
  Node& broken = add({{0, -1, 400}, {1, 1, 25}});
  Node& sound = add({{0, 0, 400}, {1, 1, 25}});
  Node& a = add({{0, 0, 400}, {1, 1, 25}});
  EXPECT_EQ(meet(a, broken), 25U);
  meet(a, sound);
  EXPECT_EQ(sound.main_qp().route.gigabits, 400);
}

TEST_F(Choice, TheFastNetworkIsTakenAgainSoonAfterItsRepair) {
  Node& a = add({{0, 0, 400}, {1, 1, 25}});
  Node& b = add(a.plugs);
  meet(a, b);
  for (int flap = 0; flap < 8; ++flap) {
    a.host.send(*app->stream, "more");
    settle();
    b.set_active(0, false);
    advance(100ms);
    ASSERT_EQ(a.main_qp().route.gigabits, 25);
    b.set_active(0, true);
    advance(30ms);
    ASSERT_EQ(a.main_qp().route.gigabits, 400);
  }
}

TEST_F(Choice, AFastPathThatLosesAllDataIsLeftForASlowOne) {
  Node& a = add({{0, 0, 400}, {1, 1, 25}});
  meet(a, add(a.plugs));
  carries_packets = false;
  a.fail(a.main_qp(), true);
  settle();
  ASSERT_EQ(a.main_qp().route.gigabits, 400);
  a.fail(a.main_qp(), true);
  advance(15ms);
  EXPECT_EQ(a.main_qp().route.gigabits, 25);
}

TEST_F(Choice, EachSilentFaultOfTheFastPathLengthensTheStayOnTheSlowOne) {
  Node& a = add({{0, 0, 400}, {1, 1, 25}});
  Node& b = add(a.plugs);
  meet(a, b);
  const auto stay_after_fault = [&] {
    a.host.send(*app->stream, "more");
    settle();
    b.plugs[0].subnet = -1;
    b.fail(b.main_qp(), true);
    while (b.qps().empty() || b.main_qp().route.gigabits != 25) advance(1ms);
    b.plugs[0].subnet = 0;
    const TimePoint began = now;
    while (b.main_qp().route.gigabits != 400 && now < began + 60s) advance(10ms);
    return now - began;
  };
  EXPECT_LT(stay_after_fault(), 50ms);
  EXPECT_THAT(stay_after_fault(), testing::AllOf(testing::Gt(300ms), testing::Lt(400ms)));
  EXPECT_THAT(stay_after_fault(), testing::AllOf(testing::Gt(5s), testing::Lt(6s)));
}

TEST_F(Choice, AStrangerOnATwinFabricRulesOutOnlyThatPath) {
  Node& a = add({{.adapter = 0, .subnet = 0}, {.adapter = 1, .subnet = 1}});
  Node& b = add({{.adapter = 0, .subnet = 1, .lid = 7}, {.adapter = 1, .subnet = 0}});
  const Node& stranger = add({{.subnet = 0, .lid = 7}});
  EXPECT_EQ(meet(a, b), 100U);
  EXPECT_GT(stranger.counters.handshakes_refused, 0U);
  EXPECT_EQ(sent(Type::kRefuse).at(0).datagram.refusal, Refusal::kWrongCookie);
}

TEST_F(Choice, APeerWhoseQpNumberAStrangerHasGotCanStillCall) {
  Node& a = add();
  Node& b = add();
  wire::Identity stale = b.card();
  stale.ports[0].lid = add().card().ports[0].lid;
  stale.ports[0].revision = 0;
  fake::App& waiting = a.open(stale, 1);
  a.host.send(*waiting.stream, "to b");
  advance(5s);
  ASSERT_FALSE(sent(Type::kRefuse).empty());
  const fake::App& at_b = introduce(b, a);
  advance(1s);
  EXPECT_EQ(at_b.received, "to b");
}

TEST_F(Choice, AnAdapterThatGivesNoQpIsPassedOver) {
  Node& a = add({{0}, {1}});
  Node& b = add({{0}, {1}});
  b.host.adapters.max_qps = 0;
  introduce(a, b);
  advance(1400ms);
  EXPECT_EQ(sent(Type::kRequest).back().datagram.path.remote, 1);
}

TEST_F(Choice, NodesThatShareNoKindOfNetworkAreToldAtOnceWithTheirPorts) {
  Node& a = add();
  const std::string cause = introduce(a, add({{.vlans = {0}}})).ended.value_or("");
  EXPECT_THAT(cause, HasSubstr("hca0:1 InfiniBand LID 100 at 100 Gb/s"));
  EXPECT_THAT(cause, HasSubstr("RoCE v2 10.0.1.0 at 100 Gb/s"));
}

TEST_F(Choice, NodesThatOnlyLookApartAreWarnedAndGoOnTrying) {
  Node& a = add({{.subnet = 1, .vlans = {0}}});
  testing::internal::CaptureStderr();
  meet(a, add({{.subnet = 2, .vlans = {0}}}), 10s);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("may share no network with rank 1"));
  EXPECT_FALSE(app->ended);
}

TEST_F(Choice, PortsThatNoCardOrDatagramHadRoomForAreAskedFor) {
  Plugs plugs = rails(16, 0, 100);
  plugs.back().gigabits = 400;
  Node& a = add(plugs);
  Node& b = add(plugs);
  for (unsigned port = 0; port < plugs.size(); ++port) {
    b.change_port(port, [](wire::PortAddress& address) { address.mtu = wire::kMtu256; });
  }
  wire::Identity card = b.card();
  std::fill(card.ports.begin() + 1, card.ports.end(), wire::PortAddress{.known = false});
  a.host.send(*a.open(card, 1).stream, "hello");
  advance(100ms);
  EXPECT_EQ(a.main_qp().route.gigabits, 400);
  EXPECT_EQ(sent(Type::kRequest).back().datagram.first_unknown, wire::kMaxPorts);
}

TEST_F(Choice, AStreamIsStripedOverFourRailsOfEight) {
  Node& a = add(rails(8, 6, 200));
  Node& b = add(rails(8, 6, 200));
  meet(a, b);
  EXPECT_EQ(a.host.apps[0].stream->adapters, 1);
  EXPECT_THAT(stripe(a), ElementsAre(0, 1, 6, 7));
  EXPECT_EQ(a.host.apps[0].stream->adapters, 15);
  EXPECT_EQ(b.host.apps[0].stream->adapters, 15);
}

TEST_F(Choice, RailsThatAreCabledCrosswiseAreFound) {
  Node& a = add({{0, 0}, {1, 1}, {2, 2}});
  meet(a, add({{0, 1}, {1, 2}, {2, 0}}));
  EXPECT_THAT(stripe(a), ElementsAre(0, 1, 2));
}

TEST_F(Choice, ASlowerPortIsStripedOverOnlyOnTheSameNetwork) {
  Node& a = add({{0, 0, 200}, {1, 0, 100}, {2, 1, 100}, {3, 0, 25}});
  meet(a, add(a.plugs));
  EXPECT_THAT(stripe(a), ElementsAre(0, 0));
  EXPECT_EQ(a.qps()[1]->route.port, 1);
}

TEST_F(Choice, PortsThatDevicesListsAreAllStripedOver) {
  Node& a = add({{0, 0, 200}, {1, 1, 25}});
  a.host.settings.devices = "hca0,hca1";
  meet(a, add(a.plugs));
  EXPECT_THAT(stripe(a), ElementsAre(0, 1));
}

Plugs any_plugs(std::mt19937& random, int own_subnet) {
  Plugs plugs(1 + random() % (random() % 4 == 0 ? wire::kMaxAdapters : 4));
  for (std::size_t index = 0; index < plugs.size(); ++index) {
    Plug& plug = plugs[index];
    plug.adapter = index;
    plug.subnet = std::array{-1, -1, own_subnet, own_subnet, 0, 1}[random() % 6];
    plug.gigabits = 100 << random() % 3;
    if (random() % 2 == 0) plug.vlans = {static_cast<int>(random() % 3), 3 + own_subnet};
  }
  return plugs;
}

unsigned fastest_shared(const Plugs& ours, const Plugs& theirs) {
  unsigned fastest = 0;
  for (const Plug& from : ours) {
    for (const Plug& to : theirs) {
      const bool joined =
          from.subnet >= 0 && from.subnet == to.subnet && from.vlans.empty() == to.vlans.empty() &&
          (from.vlans.empty() || from.vlans[0] == to.vlans[0] || from.vlans[1] == to.vlans[1]);
      if (joined) fastest = std::max<unsigned>(fastest, std::min(from.gigabits, to.gigabits));
    }
  }
  return fastest;
}

TEST(AnyLayout, ConnectsOnTheFastestNetworkThatBothNodesShare) {
  for_all_seeds([](std::mt19937& random) {
    std::array plugs{any_plugs(random, 2), any_plugs(random, 3)};
    while (fastest_shared(plugs[0], plugs[1]) == 0) plugs[random() % 2] = any_plugs(random, 1);
    Network network;
    const std::array nodes{&network.add(plugs[0]), &network.add(plugs[1])};
    const unsigned first = random() % 2;
    network.introduce(*nodes[first], *nodes[1 - first]);
    if (random() % 2 == 0) network.introduce(*nodes[1 - first], *nodes[first]);
    network.advance(1s);
    ASSERT_EQ(nodes[1 - first]->host.apps.at(0).received, "hello");
    EXPECT_EQ(nodes[0]->main_qp().route.gigabits, fastest_shared(plugs[0], plugs[1]));
  });
}

}  // namespace
}  // namespace ibnem::connection
