// Which streams have RC queue pairs.
#include "network.h"

namespace ibnem::connection {
namespace {

constexpr Job kLargeJob{.has_segments = true, .remote_ranks = 1000};

class Hybrid : public testing::Test, public Network {
 protected:
  // `from` sends so many packets, as fast as they go.
  void chat(Node& from, fake::App& app, unsigned packets) {
    while (packets-- > 0) from.host.send(*app.stream, "x");
    settle();
  }
  // As a rendezvous does.
  fake::Op& fetch(Node& node, fake::App& app, std::size_t bytes) {
    source_.assign(bytes, 's');
    fake::Op& op = node.host.get(*app.stream, fake::describe(source_, 1));
    advance(50ms);
    return op;
  }

 private:
  std::string source_;
};

TEST_F(Hybrid, ASmallJobBeginsOnPairs) {
  Node& a = add({{}}, {.has_segments = true, .remote_ranks = 16});
  introduce(a, add({{}}, {.has_segments = true, .remote_ranks = 16}));
  EXPECT_EQ(a.qps().size(), 1U);
  EXPECT_TRUE(a.host.adapters.segment_qps.empty());
}

TEST_F(Hybrid, TrafficEarnsAPairAndGoesOnWhileItIsMade) {
  Node& a = add({{}}, kLargeJob);
  Node& b = add({{}}, kLargeJob);
  fake::App& app = introduce(a, b);
  chat(a, app, 60);
  EXPECT_TRUE(a.qps().empty() && b.qps().empty());
  a.blocks = b.blocks = true;
  chat(a, app, 40);
  b.unblock();
  chat(a, app, 40);
  EXPECT_EQ(b.host.apps.front().received.size(), 145U);
  a.unblock();
  settle();
  const std::uint64_t datagrams = a.host.counters().datagrams_sent;
  chat(a, app, 40);
  EXPECT_EQ(b.host.apps.front().received.size(), 185U);
  EXPECT_EQ(a.host.counters().datagrams_sent, datagrams);
  EXPECT_TRUE(a.counters.pairs_earned == 1 && a.counters.reconnects == 0);
}

TEST_F(Hybrid, ALargeMessageEarnsOneAndASmallerOneIsCopied) {
  Node& a = add({{}}, kLargeJob);
  fake::App& app = introduce(a, add({{}}, kLargeJob));
  EXPECT_EQ(fetch(a, app, stream::Stream::kEarnsPair - 1).result, IBNEM_USE_COPY);
  EXPECT_TRUE(a.qps().empty());
  EXPECT_EQ(fetch(a, app, stream::Stream::kEarnsPair).result, IBNEM_OK);
}

TEST_F(Hybrid, APeerWithNoPlaceIsAskedEverMoreSeldom) {
  Node& a = add({{}}, kLargeJob);
  Node& b = add({{}}, {true, 0, 1000});
  fake::App& app = introduce(a, b);
  EXPECT_EQ(fetch(a, app, stream::Stream::kEarnsPair).result, IBNEM_USE_COPY);
  for (int burst = 0; burst < 20; ++burst) chat(a, app, 100);
  advance(50ms);
  EXPECT_EQ(b.host.apps.front().received.size(), 2005U);
  EXPECT_TRUE(a.qps().empty() && b.qps().empty());
  EXPECT_LE(sent(Type::kRefuse).size(), 5U);
}

TEST_F(Hybrid, AnAdapterThatHasNoPairLeftFallsBackOnDatagrams) {
  Node& a = add({{}}, {.has_segments = true});
  Node& b = add({{}}, {.has_segments = true});
  Node& c = add({{}}, {.has_segments = true});
  a.host.adapters.max_qps = 0;
  introduce(a, b);
  introduce(c, a);
  EXPECT_EQ(b.host.apps.front().received, "hello");
  EXPECT_EQ(a.host.apps.back().received, "hello");
}

TEST_F(Hybrid, ABusierStreamTakesThePlaceOfOneThatHasCooled) {
  Node& a = add({{}}, {true, 1, 1000});
  Node& b = add({{}}, kLargeJob);
  Node& c = add({{}}, kLargeJob);
  fake::App& to_b = introduce(a, b);
  fake::App& to_c = introduce(a, c);
  chat(a, to_b, 100);
  chat(a, to_c, 100);
  EXPECT_TRUE(b.qps().size() == 1 && c.qps().empty());
  advance(10s);
  chat(a, to_c, 400);
  chat(a, to_b, 10);
  advance(50ms);
  EXPECT_TRUE(a.qps().size() == 1 && b.qps().empty() && c.qps().size() == 1);
  EXPECT_EQ(b.host.apps.front().received.size(), 115U);
  EXPECT_EQ(c.host.apps.front().received.size(), 505U);
  EXPECT_TRUE(a.counters.connections_recycled == 1 && a.counters.rc_peers_peak == 1);
}

TEST_F(Hybrid, CyclingOverMorePeersThanPlacesChangesNone) {
  Node& a = add({{}}, {true, 2, 1000});
  std::vector<fake::App*> apps;
  apps.reserve(5);
  while (apps.size() < 5) apps.push_back(&introduce(a, add({{}}, kLargeJob)));
  for (int turn = 0; turn < 50; ++turn) {
    chat(a, *apps[turn % apps.size()], 200);
    advance(200ms);
  }
  EXPECT_EQ(a.counters.pairs_earned, 2U);
  EXPECT_EQ(a.counters.connections_recycled, 0U);
}

TEST_F(Hybrid, WithNoSrqAPairCarriesOnlyTransfers) {
  Node& a = add({{.lacks_srq = true}}, {.has_segments = true});
  Node& b = add({{}}, {.has_segments = true});
  fake::App& app = introduce(a, b);
  EXPECT_TRUE(a.qps().empty());
  EXPECT_EQ(fetch(a, app, 20000).result, IBNEM_OK);
  EXPECT_EQ(fetch(b, b.host.apps.front(), 20000).result, IBNEM_OK);
  chat(a, app, 200);
  ASSERT_EQ(a.qps().size(), 1U);
  EXPECT_NE(a.qps().front()->route.lane, 0);
  EXPECT_EQ(a.host.counters().datagrams_sent, a.host.counters().packets_sent);
}

}  // namespace
}  // namespace ibnem::connection
