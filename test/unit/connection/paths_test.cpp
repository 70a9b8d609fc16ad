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

TEST(Paths, BothEndsNumberTheRailsAlike) {
  const auto three = ports({0, 0, 1}, 1);
  const auto two = ports({0, 1}, 0);
  const PathMap here{three, two};
  const PathMap there{two, three};
  ASSERT_EQ(here.rail_count(), 3U);
  for (unsigned rail = 0; rail < 3; ++rail) {
    EXPECT_TRUE(here.rail(rail, 1) == there.rail(rail, 1).mirrored());
  }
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
  EXPECT_FALSE((PathMap{local, remote}.away_from({})));
}

TEST(Paths, AfterAFailureShareAsLittleAsPossible) {
  const auto two = ports({0, 1}, 0);
  const auto one = ports({0}, 0);
  EXPECT_TRUE((PathMap{two, two}.away_from({0, 1}) == Path{1, 0}));
  EXPECT_TRUE((PathMap{one, one}.away_from({0, 0}) == Path{0, 0}));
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
