// Streams that run on datagrams.
#include "../property.h"
#include "network.h"
#include "support/text.h"

namespace ibnem::connection {
namespace {

using Fate = Network::Fate;

constexpr Job kDatagramsAlone{.has_segments = true, .rc_max = 0};

bool carries_data(const fake::Posted& posted) {
  return posted.segment().packet.has(wire::PacketHeader::kData);
}

class Segments : public TwoNodes {
 protected:
  Segments() : TwoNodes({{}, {}}, kDatagramsAlone) {}

  // The first copy of each of these from `a` is lost.
  void lose_numbers(std::set<std::uint32_t> numbers) {
    fate = [this, numbers = std::move(numbers)](const Node& from,
                                                const fake::Posted& posted) mutable {
      const bool lost =
          &from == &a && carries_data(posted) && numbers.erase(posted.segment().number) != 0;
      return Fate{lost ? 0U : 1U};
    };
  }

  fake::App& app = introduce(a, b);
  fake::App& theirs = b.host.apps.front();
};

TEST_F(Segments, CarryLongPacketsWithNoQp) {
  const std::string message(2000, 'x');
  a.host.send(*app.stream, message);
  b.host.send(*theirs.stream, "back");
  advance(1s);
  EXPECT_EQ(theirs.received, "hello" + message);
  EXPECT_EQ(app.received, "back");
  EXPECT_TRUE(a.qps().empty() && b.qps().empty());
  const Counters counters = a.host.counters();
  EXPECT_GT(counters.datagrams_sent, counters.packets_sent);
  EXPECT_EQ(counters.datagrams_resent + counters.datagram_probes, 0U);
  EXPECT_TRUE(a.host.holds_no_vbuf() && b.host.holds_no_vbuf());
}

TEST_F(Segments, ShortOnesComeWholeTheFirstTimeAndTheSecond) {
  constexpr std::uint32_t kLongest = hca::SegmentQp::ShortSegment::kMostBytes + 8;
  lose_numbers({3, 17, kLongest - 8});
  std::string sent = "hello";
  for (std::uint32_t bytes = 1; bytes <= kLongest; ++bytes) {
    const std::string message(bytes, static_cast<char>('A' + bytes));
    a.host.send(*app.stream, message);
    sent += message;
    advance(300ms);
    ASSERT_EQ(theirs.received, sent);
  }
  EXPECT_EQ(a.host.counters().datagrams_resent, 3U);
}

TEST_F(Segments, OnlyTheOneThatIsLostIsSentAgain) {
  lose_numbers({12});
  a.host.send(*app.stream, std::string(4000, 'x'));
  settle();
  EXPECT_EQ(theirs.received.size(), 4005U) << "with no timer";
  EXPECT_EQ(a.host.counters().datagrams_resent, 1U);
}

TEST_F(Segments, AProbeFindsThatTheLastIsLost) {
  lose_numbers({1});
  EXPECT_FALSE(flows(app));
  advance(300ms);
  EXPECT_THAT(theirs.received, HasSubstr("at "));
  EXPECT_EQ(a.host.counters().datagrams_resent, 1U);
  lose_numbers({2});
  EXPECT_TRUE(flows(app, 3ms)) << "by now the round trip is known, and the path is in doubt";
}

TEST_F(Segments, CreditsThatAreLostAreAskedFor) {
  fate = [this](const Node& from, const fake::Posted& posted) {
    return Fate{&from == &b && posted.segment().packet.consumed > 1 ? 0U : 1U};
  };
  for (int i = 0; i < 10; ++i) a.host.send(*app.stream, "x");
  advance(10ms);
  ASSERT_LT(theirs.received.size(), 15U);
  fate = [](const Node&, const fake::Posted&) { return Fate{}; };
  advance(500ms);
  EXPECT_EQ(theirs.received.size(), 15U);
}

TEST_F(Segments, ThoseOfAnEarlierEpochAreNotTakenForNewOnes) {
  fate = [](const Node&, const fake::Posted&) { return Fate{1, 1}; };
  a.host.send(*app.stream, std::string(600, 'x'));
  advance(50ms);
  fate = [](const Node&, const fake::Posted&) { return Fate{}; };
  a.set_active(0, false);
  advance(1s);
  ASSERT_EQ(a.counters.reconnects, 1U);
  release_late();
  a.host.send(*app.stream, std::string(900, 'y'));
  advance(50ms);
  EXPECT_EQ(theirs.received, "hello" + std::string(600, 'x') + std::string(900, 'y'));
}

TEST_F(Segments, MoveToAnotherPortWhenTheirPathFallsSilent) {
  a.plugs[0].subnet = -1;
  EXPECT_TRUE(flows(app, 3s));
  EXPECT_EQ(a.counters.reconnects, 1U);
  EXPECT_EQ(a.cm.faults.size(), 1U);
}

TEST_F(Segments, APeerThatIsStoppedForAWhileIsNoFault) {
  b.stopped = true;
  EXPECT_FALSE(flows(app, 20s));
  EXPECT_LT(a.host.counters().datagram_probes, 50U);
  b.stopped = false;
  EXPECT_TRUE(flows(app, 2s));
  EXPECT_TRUE(a.cm.faults.empty());
}

TEST_F(Segments, APeerThatHasNoReceivesIsWaitedFor) {
  a.host.settings.recovery_timeout = 2;
  b.host.adapters.srq.level.on_limit_event(now);
  fate = [](const Node&, const fake::Posted&) { return Fate{0}; };
  EXPECT_FALSE(flows(app, 20s));
  EXPECT_TRUE(!app.ended && a.cm.faults.empty());
}

TEST_F(Segments, APathThatPassesOnlySmallOnesIsGivenUp) {
  a.host.settings.recovery_timeout = 5;
  fate = [](const Node&, const fake::Posted& posted) {
    return Fate{carries_data(posted) ? 0U : 1U};
  };
  EXPECT_FALSE(flows(app, 30s));
  EXPECT_THAT(app.ended.value_or(""), HasSubstr("its datagrams get no answer"));
}

TEST_F(Segments, OnlyAPeerThatIsWaitedForIsProbed) {
  fake::as_caller();
  app.stream->watch(IBNEM_NO_WAIT);
  advance(1s);
  app.stream->watch(IBNEM_NO_WAIT);
  theirs.stream->watch(IBNEM_NO_WAIT);
  advance(1min);
  EXPECT_EQ(a.host.counters().datagram_probes + sent(Type::kPing).size(), 0U);
  EXPECT_EQ(a.due, kNever);
  app.stream->watch(IBNEM_FOR_NEWS);
  advance(1min);
  EXPECT_GE(a.host.counters().datagram_probes, 6U);
}

TEST_F(Segments, ASilentPeerIsGivenUpOnlyForTheSakeOfASend) {
  a.host.settings.recovery_timeout = 5;
  advance(1s);
  b.stopped = true;
  advance(30s);
  ASSERT_FALSE(app.ended);
  fake::as_caller();
  app.stream->watch(IBNEM_FOR_ANSWER);
  advance(10s);
  EXPECT_THAT(app.ended.value_or(""), HasSubstr("gave up"));
}

TEST_F(Segments, APacketThatIsGivenUpKeepsItsBufferWhileTheAdapterMayReadIt) {
  advance(1s);
  a.host.send(*app.stream, std::string(100, 'x'));
  a.host.close(*app.stream, IBNEM_ABANDON);
  a.run();
  a.run();
  ASSERT_TRUE(app.ended);
  EXPECT_FALSE(a.host.holds_no_vbuf());
  hca::SegmentQp& qp = a.host.adapters.segment_qps.begin()->second;
  fake::Qp::of(qp).posted.back().signaled = true;
  a.host.take_sent(qp);
  EXPECT_TRUE(a.host.holds_no_vbuf());
}

TEST(SegmentsUnderFire, AllArrivesOnceAndInOrderWhateverThePathDoes) {
  for_all_seeds([](std::mt19937& random) {
    Network network;
    const Job job{true, random() % 2, 100};
    const std::array nodes{&network.add({{}, {}}, job), &network.add({{}, {}}, job)};
    const std::array apps{&nodes[0]->open(*nodes[1]), &nodes[1]->open(*nodes[0])};
    network.fate = [&](const Node&, const fake::Posted&) {
      return Fate{random() % 6 == 0 ? 0U : 1U + (random() % 10 == 0), random() % 8 == 0};
    };
    network.loses = [&](const Network::Sent&) { return random() % 6 == 0; };
    std::array<std::string, 2> sent;
    for (int step = 0; step < 60; ++step) {
      const unsigned side = random() % 2;
      Node& node = *nodes[side];
      const unsigned move = random() % 16;
      if (move == 0) {
        node.set_active(0, !node.cm.ports()[0].address.active);
      } else if (move == 1 && !node.qps().empty()) {
        node.fail(*node.qps().front(), false);
      } else if (move < 4) {
        network.release_late();
      } else if (move < 8) {
        network.advance(1ms * (random() % 20));
      } else {
        std::string message(1 + random() % 900, 0);
        for (char& letter : message) letter = static_cast<char>(random());
        sent[side] += message;
        node.host.send(*apps[side]->stream, message, random() % 4 == 0);
      }
    }
    const auto done = [&] { return apps[0]->received == sent[1] && apps[1]->received == sent[0]; };
    for (int turn = 0; turn < 400 && !done(); ++turn) network.advance(100ms);
    EXPECT_TRUE(done());
  });
}

TEST(Resting, StreamsAtRestCarryMessagesOutliveFaultsAndClose) {
  Network network;
  Node& hub = network.add({{}, {}}, kDatagramsAlone);
  std::vector<fake::App*> apps;
  fake::as_caller();
  for (std::size_t i = 0; i < PeerTable::kDrowsy + 3; ++i) {
    apps.push_back(&hub.open(network.add({{}, {}}, kDatagramsAlone)));
    apps.back()->stream->watch(IBNEM_NO_WAIT);
    hub.host.send(*apps.back()->stream, "a");
    network.settle();
  }
  network.advance(30ms);
  hub.set_active(0, false);
  network.settle();
  EXPECT_EQ(hub.counters.reconnects, PeerTable::kDrowsy) << "those at rest are not disturbed";
  for (fake::App* app : apps) hub.host.send(*app->stream, "b");
  network.advance(30ms);
  for (fake::App* app : apps) hub.host.close(*app->stream, IBNEM_CLOSE);
  network.advance(30ms);
  for (const Node& node : network.nodes) {
    EXPECT_TRUE(&node == &hub || node.host.apps.front().received == "ab");
    EXPECT_TRUE(node.directory.empty());
  }
}

}  // namespace
}  // namespace ibnem::connection
