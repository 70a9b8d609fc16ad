#include "connection/paths.h"
#include "../property.h"
#include "connection/state.h"

namespace ibnem::connection {
namespace {

using wire::Path;

// One port for each entry, on that adapter.
std::vector<wire::PortAddress> ports(std::initializer_list<int> adapters, int lmc) {
  std::vector<wire::PortAddress> list;
  for (const int adapter : adapters) {
    list.push_back({.adapter = static_cast<std::uint8_t>(adapter),
                    .lmc = static_cast<std::uint8_t>(lmc),
                    .active = true,
                    .migrates = true});
  }
  return list;
}

TEST(State, OnlyAHandshakeLeadsUpAndAGoodbyeIsFinal) {
  using enum State;
  for (const State other : {kDown, kConnecting, kAccepting, kUp, kError, kDisconnecting}) {
    EXPECT_EQ(is_legal(other, kUp), other == kConnecting || other == kAccepting);
    EXPECT_EQ(is_legal(kDisconnecting, other), other == kDown);
  }
}

TEST(Epochs, ExactlyOneOfTwoSimultaneousRequestsWins) {
  for_all_seeds([](std::mt19937& random) {
    Epochs a;
    Epochs b;
    for (int round = 0; round < 10; ++round) {
      for (unsigned tries = 1 + random() % 3; tries > 0; --tries) a.propose(true);
      for (unsigned tries = 1 + random() % 3; tries > 0; --tries) b.propose(false);
      ASSERT_NE(a.admits(b.current(), true), b.admits(a.current(), true));
      const std::uint32_t winner = std::max(a.current(), b.current());
      a.settle(winner);
      b.settle(winner);
      ASSERT_FALSE(a.admits(winner, false)) << "a repeated request must not replace its own pair";
    }
  });
}

wire::Gid ipv4(std::uint8_t network, std::uint8_t subnet, bool v1 = false) {
  return {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, network, subnet, 1}, v1};
}

std::vector<wire::PortAddress> roce(std::vector<wire::Gid> gids) {
  return {{.gids = std::move(gids), .ethernet = true, .active = true}};
}

TEST(Paths, BothEndsRankThemAlike) {
  for_all_seeds([](std::mt19937& random) {
    const auto any_ports = [&] {
      std::vector<wire::PortAddress> list(1 + random() % 5);
      for (wire::PortAddress& port : list) {
        port = random() % 2 == 0 ? ports({0}, 1)[0] : roce({})[0];
        while (port.ethernet && random() % 3 != 0 && port.gids.size() < 4) {
          port.gids.push_back(ipv4(random() % 2, random() % 2, random() % 2 == 0));
        }
        port.gigabits = 100 << random() % 2;
      }
      return list;
    };
    const auto ours = any_ports();
    const auto theirs = any_ports();
    std::vector<Path> mirrored = PathMap{theirs, ours, false}.candidates();
    for (Path& path : mirrored) path = path.mirrored();
    EXPECT_TRUE((PathMap{ours, theirs, true}.candidates() == mirrored));
  });
}

TEST(Paths, JoinOnlyGidsOfOneVersionAndFamilyAndTheNearestFirst) {
  const wire::Gid link_local{{0xfe, 0x80}};
  const wire::Gid ipv6{{0x20, 0x01, 0x0d, 0xb8}};
  const auto ours = roce({ipv4(1, 1), ipv6, link_local, ipv4(1, 1, true)});
  const auto theirs = roce({ipv4(1, 1, true), link_local, ipv4(2, 1), ipv4(1, 2), ipv4(1, 1)});
  const std::vector<Path> expected{
      {0, 0, 0, 4}, {0, 0, 0, 3}, {0, 0, 0, 2}, {0, 0, 2, 1}, {0, 0, 3, 0}};
  EXPECT_TRUE((PathMap{ours, theirs}.candidates() == expected));
}

TEST(Paths, ShareNothingOnlyIfNoPortThatIsDownOrUnknownCouldHelp) {
  const auto ours = roce({ipv4(1, 1)});
  auto theirs = roce({ipv4(1, 1, true)});
  EXPECT_TRUE((PathMap{ours, theirs}.nothing_shared()));
  theirs.push_back({.known = false});
  EXPECT_FALSE((PathMap{ours, theirs}.nothing_shared()));
  theirs.back() = {.ethernet = true};
  EXPECT_FALSE((PathMap{ours, theirs}.nothing_shared()));
}

TEST(Paths, FastAndBondedPortsTakeMoreQps) {
  const auto qps = [](std::uint16_t gigabits, std::uint8_t members) {
    const std::vector<wire::PortAddress> port{{.gigabits = gigabits, .members = members}};
    return PathMap{port, port}.qps_to_fill({});
  };
  EXPECT_EQ(std::tuple(qps(200, 1), qps(400, 1), qps(800, 1)), std::tuple(1U, 2U, 3U));
  EXPECT_EQ(std::tuple(qps(200, 2), qps(800, 2), qps(800, 8)), std::tuple(2U, 4U, 4U));
}

TEST(Paths, CrossOverWhenEachEndHasLostADifferentPort) {
  auto local = ports({0, 0}, 0);
  auto remote = ports({0, 0}, 0);
  local[0].active = remote[1].active = false;
  const std::vector<Path> expected{{1, 0}, {1, 1}};
  EXPECT_TRUE((PathMap{local, remote}.candidates() == expected));
}

TEST(Paths, NeverJoinInfinibandToEthernet) {
  const auto local = ports({0}, 0);
  auto remote = ports({0}, 0);
  remote[0].ethernet = true;
  EXPECT_TRUE(
      (PathMap{local, remote}.candidates().empty() && PathMap{local, remote}.nothing_shared()));
}

TEST(Paths, AlternateIsTheOtherPortElseAnotherLidAndNeverAnotherAdapter) {
  auto dual = ports({0, 0}, 1);
  EXPECT_TRUE((PathMap{dual, dual}.alternates({}, wire::kMtu1024).front() == Path{1, 1}));
  dual[1].mtu = wire::kMtu256;
  EXPECT_TRUE((PathMap{dual, dual}.alternates({}, wire::kMtu1024).front() == Path{0, 0, 1, 1}));
  const auto separate = ports({0, 1}, 0);
  EXPECT_TRUE((PathMap{separate, separate}.alternates({}, wire::kMtu1024).empty()));
}

}  // namespace
}  // namespace ibnem::connection
