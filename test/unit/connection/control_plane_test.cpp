// What keeps one peer, or our own adapter's slowness, from holding up or costing another.
#include "network.h"

namespace ibnem::connection {
namespace {

class ControlPlane : public TwoNodes {
 protected:
  // Returns the new nodes' streams at `a`, each with something to send.
  std::vector<fake::App*> call_new_peers(unsigned count, bool stopped) {
    std::vector<fake::App*> apps;
    while (apps.size() < count) {
      Node& peer = add();
      peer.stopped = stopped;
      apps.push_back(&a.open(peer));
      a.host.send(*apps.back()->stream, "hello");
    }
    return apps;
  }
};

TEST_F(ControlPlane, SimultaneousRequestsWasteNoQp) {
  a.host.send(*a.open(b).stream, "hello");
  a.run();
  introduce(b, a);
  EXPECT_EQ(sent(Type::kRequest).size(), 2U);
  EXPECT_EQ(a.qps_made() + b.qps_made(), 2U);
}

TEST_F(ControlPlane, ABlockedTransitionHoldsUpNoOtherPeer) {
  Node& c = add();
  b.blocks = true;
  fake::App& app = introduce(a, b);
  advance(1s);
  EXPECT_TRUE(sent(Type::kReply).empty());
  b.blocks = false;
  introduce(c, b);
  EXPECT_EQ(c.counters.connections, 1U);
  b.unblock();
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(b.qps_made(), 2U);
}

TEST_F(ControlPlane, ARequesterSaysReadyOnlyAfterItsTransition) {
  a.blocks = true;
  fake::App& app = introduce(a, b);
  advance(1s);
  EXPECT_TRUE(sent(Type::kReady).empty());
  EXPECT_EQ(sent(Type::kRequest).size(), 1U);
  a.unblock();
  EXPECT_TRUE(flows(app));
}

TEST_F(ControlPlane, AQpOutlivesItsStreamUntilItsTransitionIsDone) {
  a.blocks = true;
  a.host.close(*introduce(a, b).stream, IBNEM_ABANDON);
  settle();
  EXPECT_TRUE(a.directory.empty());
  EXPECT_EQ(a.host.adapters.qps.size(), 1U);
  a.unblock();
  settle();
  EXPECT_EQ(a.host.adapters.qps.size(), 0U);
}

TEST_F(ControlPlane, EachFinishedHandshakeLetsAnotherBegin) {
  call_new_peers(HandshakeGate::kPlaces + 3, false);
  a.run();
  EXPECT_EQ(a.qps_made(), HandshakeGate::kPlaces);
  settle();
  EXPECT_EQ(a.counters.connections, HandshakeGate::kPlaces + 3);
}

TEST_F(ControlPlane, DeadPeersGiveUpTheirPlacesAndTheWaitIsNotHeldAgainstTheNext) {
  a.host.settings.recovery_timeout = 1;
  const std::vector<fake::App*> dead = call_new_peers(HandshakeGate::kPlaces, true);
  a.run();
  const fake::App* last = call_new_peers(1, true)[0];
  fake::App& app = a.open(b);
  EXPECT_FALSE(flows(app));
  EXPECT_TRUE(flows(app, HandshakeGate::kLease));
  advance(1s - HandshakeGate::kLease / 2);
  EXPECT_TRUE(dead[0]->ended && !last->ended);
}

TEST_F(ControlPlane, TimeInOurOwnFirmwareCausesNoRetryAndLosesNoPeer) {
  a.host.settings.recovery_timeout = 1;
  a.command_time = 400ms;
  call_new_peers(4, false);
  a.run();
  lose_all(Type::kReply);
  in_flight.pop_back();
  a.run();
  EXPECT_EQ(a.counters.handshake_retries, 3U) << "the last request has only just left";
  lose_none();
  advance(5s);
  EXPECT_EQ(std::tuple(a.counters.connections, a.counters.peers_lost), std::tuple(4U, 0U));
}

TEST_F(ControlPlane, AnIdleRankWakesOnceInFiveSecondsForAllItsPeers) {
  for (int peer = 0; peer < 6; ++peer) {
    Node& other = add();
    if (peer % 2 == 0) {
      introduce(a, other);
    } else {
      a.open(other).stream->watched = true;
    }
    advance(700ms);
  }
  advance(10s);
  const unsigned before = a.timer_wakeups;
  const std::size_t pings = sent(Type::kPing).size();
  advance(50s);
  EXPECT_EQ(a.timer_wakeups - before, 10U);
  EXPECT_EQ(sent(Type::kPing).size() - pings, 30U);
}

TEST_F(ControlPlane, PathsThatLeadNowhereAreRetriedOnlyWithTheProbes) {
  const Plugs plugs{{.migrates = true}, {.subnet = -1, .migrates = true}, {1, -1, 400}};
  Node& c = add(plugs);
  Node& d = add(plugs);
  const std::string source(256 << 10, 'x');
  fake::App& app = introduce(d, c);
  d.host.get(*app.stream, fake::describe(source, 1, 3), 3);
  advance(20s);
  ASSERT_EQ(d.counters.connections, 1U);
  const unsigned before = d.timer_wakeups;
  advance(50s);
  EXPECT_EQ(d.timer_wakeups - before, 10U);
}

}  // namespace
}  // namespace ibnem::connection
