// A stream's life after its first handshake: recovery, rails, release, goodbye and giving up.
#include "network.h"

namespace ibnem::connection {
namespace {

class TwoAdapters : public TwoNodes {
 protected:
  TwoAdapters() : TwoNodes({{0}, {1}}) {}
};

using Recovery = TwoAdapters;

TEST_F(Recovery, ANewQpOnTheSamePathReplaysWhatWasLost) {
  fake::App& app = introduce(a, b);
  a.host.send(*app.stream, ", lost");
  fake::Qp::of(a.main_qp()).posted.clear();
  a.fail(a.main_qp(), false);
  settle();
  EXPECT_EQ(b.host.apps[0].received, "hello, lost");
  EXPECT_EQ(a.main_qp().route.port, 0);
  EXPECT_EQ(std::tuple(a.counters.reconnects, b.counters.reconnects), std::tuple(1U, 1U));
  EXPECT_EQ(a.cm.faults.at("hca0:1/1/node1"), 1U);
}

TEST_F(Recovery, AReplyOfAnEarlierEpochIsIgnored) {
  fake::App& app = introduce(a, b);
  const Datagram old_reply = sent(Type::kReply)[0].datagram;
  a.fail(a.main_qp(), false);
  a.run();
  a.receive(old_reply);
  EXPECT_FALSE(fake::Qp::of(a.main_qp()).connected);
  EXPECT_TRUE(flows(app));
}

TEST_F(Recovery, BothEndsAtOnceMakeOneConnection) {
  fake::App& app = introduce(a, b);
  a.fail(a.main_qp(), false);
  b.fail(b.main_qp(), false);
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(a.qps().size() + b.qps().size(), 2U);
}

TEST_F(Recovery, ADeadPathIsLeftForOneThatSharesNoPort) {
  fake::App& app = introduce(a, b);
  a.fail(a.main_qp(), true);
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(std::tuple(a.main_qp().route.port, b.main_qp().route.port), std::tuple(1, 1));
}

TEST_F(Recovery, AnAsynchronousErrorIsAFault) {
  fake::App& app = introduce(a, b);
  a.main_qp().verbs().events.failure = "the queue pair is in error";
  a.directory.wake(a.main_qp().verbs().events.owner);
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(a.counters.reconnects, 1U);
}

TEST_F(Recovery, ANewLidReachesThePeer) {
  fake::App& app = introduce(a, b);
  b.change_port(0, [](wire::PortAddress& port) { port.lid = 999; });
  settle();
  EXPECT_EQ(fake::Qp::of(a.main_qp()).connected.value().vector.dlid, 999);
  EXPECT_TRUE(flows(app));
}

TEST_F(Recovery, ALostPortIsLeftAtOnceAndUsedAgainOnceRepaired) {
  fake::App& app = introduce(a, b);
  a.set_active(0, false);
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(a.main_qp().route.port, 1);
  a.set_active(0, true);
  advance(1s);
  EXPECT_EQ(a.main_qp().route.port, 1) << "it may be flapping";
  EXPECT_TRUE(flows(app, 2s));
  EXPECT_EQ(a.main_qp().route.port, 0);
  EXPECT_EQ(b.counters.path_returns, 1U);
}

TEST_F(Recovery, WaitsWhileEveryPortIsDown) {
  fake::App& app = introduce(a, b);
  a.set_active(0, false);
  a.set_active(1, false);
  EXPECT_FALSE(flows(app, 30s));
  a.set_active(1, true);
  EXPECT_TRUE(flows(app));
}

class Striping : public TwoAdapters {
 protected:
  void read_a_large_message() {
    a.host.get(*app.stream, fake::describe(source_, 1, 3), 3);
    advance(50ms);
  }

  fake::App& app = introduce(a, b);

 private:
  std::string source_ = std::string(256 << 10, 'x');
};

TEST_F(Striping, OnlyALargeMessageOpensARailOnEachFurtherPort) {
  EXPECT_EQ(a.qps().size(), 1U);
  read_a_large_message();
  ASSERT_EQ(a.qps().size(), 2U);
  EXPECT_EQ(std::tuple(a.qps()[1]->route.port, a.qps()[1]->route.remote_adapter), std::tuple(1, 1));
  EXPECT_EQ(std::tuple(a.counters.rail_connections, b.counters.rail_connections),
            std::tuple(1U, 1U));
}

TEST_F(Striping, EachPortGetsAsManyQpsAsAsked) {
  a.host.settings.qps_per_port = 3;
  read_a_large_message();
  EXPECT_EQ(std::tuple(a.qps().size(), b.qps().size()), std::tuple(6U, 6U));
}

TEST_F(Striping, ABrokenRailIsReplacedAndTheMainQpStays) {
  read_a_large_message();
  a.fail(*a.qps()[1], false);
  advance(50ms);
  EXPECT_EQ(std::tuple(a.qps().size(), b.qps().size(), a.qps_made()), std::tuple(2U, 2U, 3U));
  EXPECT_EQ(a.counters.reconnects, 0U);
}

TEST_F(Striping, ARailThatGetsNoAnswerIsDroppedAndTriedLater) {
  a.plugs[1].subnet = -1;
  read_a_large_message();
  advance(4s);
  EXPECT_EQ(a.qps().size(), 1U);
  EXPECT_TRUE(flows(app));
  a.plugs[1].subnet = 0;
  advance(15s);
  EXPECT_EQ(a.counters.rail_connections, 1U);
}

using Release = TwoNodes;

TEST_F(Release, TheLongestIdleStreamGivesUpItsQpAndReconnectsOnItsNextSend) {
  Node& c = add();
  Node& d = add();
  a.host.adapters.max_qps = 2;
  fake::App& to_b = introduce(a, b);
  // A stream's traffic is dated only when its connection next runs.
  a.directory.wake_all();
  advance(20ms);
  introduce(a, c);
  a.directory.wake_all();
  advance(20ms);
  introduce(a, d);
  advance(50ms);
  EXPECT_EQ(d.host.apps.at(0).received, "hello");
  EXPECT_EQ(std::tuple(b.qps().size(), c.qps().size()), std::tuple(0U, 1U));
  EXPECT_EQ(a.counters.connections_recycled, 1U);
  EXPECT_TRUE(flows(to_b, 50ms));
  EXPECT_EQ(std::tuple(a.counters.connections, a.counters.reconnects), std::tuple(3U, 0U));
}

TEST_F(Release, AStreamWithUnacknowledgedPacketsKeepsItsQp) {
  Node& c = add();
  a.host.adapters.max_qps = 1;
  carries_packets = false;
  introduce(a, b);
  introduce(a, c);
  advance(100ms);
  EXPECT_EQ(a.counters.connections_recycled, 0U);
}

using Goodbye = TwoNodes;

TEST_F(Goodbye, WaitsForTheAcknowledgementsAndEndsBothSides) {
  carries_packets = false;
  fake::App& app = introduce(a, b);
  a.host.close(*app.stream, IBNEM_CLOSE);
  advance(1s);
  EXPECT_TRUE(sent(Type::kBye).empty());
  carries_packets = true;
  settle();
  EXPECT_EQ(app.ended, "");
  EXPECT_EQ(b.host.apps[0].received, "hello");
  EXPECT_EQ(b.host.apps[0].ended, "rank 0 on node0 has closed the connection");
  EXPECT_TRUE(a.directory.empty() && b.directory.empty());
  EXPECT_EQ(a.host.adapters.qps.size() + b.host.adapters.qps.size(), 0U);
}

TEST_F(Goodbye, IsAnsweredAgainByAnEndThatHasForgottenTheStream) {
  fake::App& app = introduce(a, b);
  lose_all(Type::kByeAck);
  a.host.close(*app.stream, IBNEM_CLOSE);
  settle();
  ASSERT_TRUE(b.directory.empty() && !app.ended);
  lose_none();
  advance(20ms);
  EXPECT_EQ(app.ended, "");
}

TEST_F(Goodbye, GetsThroughInAnyQuarterOfASecondThatTheFabricIsUp) {
  for (Duration outage = 250ms; outage <= 1750ms; outage += 250ms) {
    Node& peer = add();
    fake::App& app = introduce(a, peer);
    lose_all(Type::kBye);
    a.host.close(*app.stream, IBNEM_CLOSE);
    advance(outage);
    ASSERT_FALSE(peer.directory.empty());
    lose_none();
    advance(240ms);
    ASSERT_TRUE(peer.directory.empty()) << "after " << outage / 1ms << " ms";
  }
}

TEST_F(Goodbye, ToAPeerThatHasExitedEndsQuietlyAfterTwoSeconds) {
  fake::App& app = introduce(a, b);
  b.stopped = true;
  a.host.close(*app.stream, IBNEM_CLOSE);
  advance(1900ms);
  EXPECT_FALSE(app.ended);
  advance(200ms);
  EXPECT_EQ(app.ended, "");
  EXPECT_EQ(a.counters.peers_lost, 0U);
}

TEST_F(Goodbye, IsNotSaidOnAStreamThatNeverConnectedOrIsAbandoned) {
  a.host.close(*a.open(b).stream, IBNEM_CLOSE);
  a.host.close(*introduce(a, add()).stream, IBNEM_ABANDON);
  settle();
  EXPECT_TRUE(a.directory.empty());
  EXPECT_TRUE(sent(Type::kBye).empty());
}

using GivingUp = TwoNodes;

TEST_F(GivingUp, ComesAtTheTimeoutAndFailsTheSends) {
  b.stopped = true;
  fake::App& app = a.open(b);
  const fake::Op& op = a.host.send(*app.stream, std::string(5000, 'x'));
  advance(59s);
  EXPECT_FALSE(app.ended);
  advance(2s);
  EXPECT_THAT(app.ended.value_or(""), HasSubstr("gave up on rank 1 on node1 (hca0:1 to LID 200)"));
  EXPECT_EQ(op.result, IBNEM_FAILED);
  EXPECT_EQ(a.counters.peers_lost, 1U);
}

TEST_F(GivingUp, ASilentPeerIsProbedAndKeptEvenIfItIsStopped) {
  fake::App& app = introduce(a, b);
  b.stopped = true;
  advance(200s);
  EXPECT_FALSE(app.ended);
  carries_packets = false;
  advance(15s);
  ASSERT_FALSE(fake::Qp::of(a.main_qp()).posted.empty());
  EXPECT_EQ(fake::Qp::of(a.main_qp()).posted[0].opcode, IBV_WR_RDMA_READ);
}

TEST_F(GivingUp, APathThatPassesHandshakesAndLosesDataDoesNotRestartTheClock) {
  fake::App& app = introduce(a, b);
  carries_packets = false;
  a.host.send(*app.stream, "never arrives");
  for (int second = 0; second < 65 && !app.ended; second += 2) {
    if (!a.qps().empty()) a.fail(a.main_qp(), true);
    advance(2s);
  }
  EXPECT_GT(a.counters.reconnects, 10U);
  EXPECT_THAT(app.ended.value_or(""), HasSubstr("no path to it has worked for 60 s"));
}

TEST_F(GivingUp, APeerThatIsOnlyWaitedForIsWarnedOfOnceIfItIsWatched) {
  Node& c = add();
  Node& d = add();
  const fake::App& alive = a.open(b);
  const fake::App& silent = a.open(c);
  const fake::App& unwatched = a.open(d);
  alive.stream->watched = silent.stream->watched = true;
  unwatched.stream->watched = false;
  c.stopped = d.stopped = true;
  testing::internal::CaptureStderr();
  advance(200s);
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_THAT(said, HasSubstr("no answer from rank 2 on node2 for 60 s, and goes on waiting"));
  EXPECT_EQ(std::count(said.begin(), said.end(), '\n'), 1);
  EXPECT_FALSE(silent.ended || alive.ended || unwatched.ended);
  EXPECT_EQ(a.qps_made(), 0U);

  a.host.send(*silent.stream, "a send gets a timeout of its own");
  advance(59s);
  EXPECT_FALSE(silent.ended);
  advance(2s);
  EXPECT_THAT(silent.ended.value_or(""), HasSubstr("stopped in a debugger"));
}

TEST_F(GivingUp, FlapsOfAnIdleLinkDoNotAddUp) {
  fake::App& app = introduce(a, b);
  for (int flap = 0; flap < 150; ++flap) {
    a.set_active(0, false);
    advance(20ms);
    a.set_active(0, true);
    advance(480ms);
  }
  EXPECT_GT(a.counters.reconnects, 100U);
  EXPECT_TRUE(flows(app));
}

TEST_F(GivingUp, TimeInWhichThisProcessWasStoppedDoesNotCount) {
  b.stopped = true;
  fake::App& app = a.open(b);
  a.host.send(*app.stream, "hello");
  advance(1s);
  a.stopped = true;
  advance(1h);
  a.stopped = false;
  advance(50s);
  b.stopped = false;
  advance(2s);
  EXPECT_TRUE(flows(app));
}

TEST_F(GivingUp, APeerThatComesBackJustInTimeIsFoundByTheLastTry) {
  b.stopped = true;
  fake::App& app = a.open(b);
  a.host.send(*app.stream, "hello");
  advance(58990ms);
  b.stopped = false;
  advance(50ms);
  EXPECT_EQ(b.host.apps.at(0).received, "hello");
}

TEST_F(GivingUp, IsFinalAndThePeerLearnsOfIt) {
  a.host.settings.recovery_timeout = 1;
  const fake::App& app = introduce(a, b);
  b.stopped = true;
  a.fail(a.main_qp(), true);
  advance(2s);
  ASSERT_TRUE(app.ended);
  b.stopped = false;
  b.fail(b.main_qp(), true);
  settle();
  EXPECT_THAT(b.host.apps[0].ended.value_or(""), HasSubstr("or given it up"));
}

}  // namespace
}  // namespace ibnem::connection
