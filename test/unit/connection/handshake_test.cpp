// A connection's three-way handshake, one datagram at a time.
#include "network.h"

namespace ibnem::connection {
namespace {

using QpState = hca::RcQp::State;

class Handshake : public TwoNodes {
 protected:
  fake::App& start(Node& from, Node& to) {
    fake::App& app = from.open(to);
    from.host.send(*app.stream, "hello");
    from.run();
    return app;
  }
};

TEST_F(Handshake, OpeningAloneSendsNothing) {
  a.open(b);
  settle();
  EXPECT_TRUE(history.empty());
  EXPECT_EQ(a.qps_made(), 0U);
}

TEST_F(Handshake, EachStepLetsAQpDoMore) {
  start(a, b);
  EXPECT_EQ(a.main_qp().state(), QpState::kCreated);
  const Datagram request = deliver_one();
  ASSERT_EQ(request.type, Type::kRequest);
  EXPECT_EQ(b.main_qp().state(), QpState::kReceiving);
  const Datagram reply = deliver_one();
  ASSERT_EQ(reply.type, Type::kReply);
  EXPECT_EQ(a.main_qp().state(), QpState::kSending);
  EXPECT_EQ(b.main_qp().state(), QpState::kReceiving);
  ASSERT_EQ(deliver_one().type, Type::kReady);
  EXPECT_EQ(b.main_qp().state(), QpState::kSending);
  EXPECT_TRUE(in_flight.empty());

  const verbs::RcParameters ours = fake::Qp::of(a.main_qp()).connected.value();
  const verbs::RcParameters theirs = fake::Qp::of(b.main_qp()).connected.value();
  EXPECT_EQ(std::tuple(ours.remote_qpn, ours.remote_psn, ours.local_psn),
            std::tuple(b.main_qp().verbs().number(), theirs.local_psn, theirs.remote_psn));
  EXPECT_EQ(std::tuple(a.counters.connections, b.counters.connections), std::tuple(1U, 1U));
}

TEST_F(Handshake, BothEndsTakeTheLesserTerms) {
  a.host.adapters.offered.read_depth = 4;
  b.host.adapters.offered.max_read = 4096;
  b.change_port(0, [](wire::PortAddress& port) { port.mtu = IBV_MTU_512; });
  introduce(a, b);
  for (const Node* node : {&a, &b}) {
    const verbs::RcParameters agreed = fake::Qp::of(node->main_qp()).connected.value();
    EXPECT_EQ(std::tuple(agreed.read_depth, agreed.mtu, node->main_qp().route.max_read),
              std::tuple(4, IBV_MTU_512, 4096U));
  }
}

TEST_F(Handshake, AFirstPacketStandsForReady) {
  lose_all(Type::kReady);
  introduce(a, b);
  EXPECT_EQ(b.main_qp().state(), QpState::kSending);
  EXPECT_EQ(b.host.apps[0].received, "hello");
}

TEST_F(Handshake, SimultaneousRequestsMakeOneConnection) {
  const fake::App& at_a = start(a, b);
  const fake::App& at_b = start(b, a);
  settle();
  ASSERT_EQ(sent(Type::kReply).size(), 1U);
  EXPECT_EQ(sent(Type::kReply)[0].from, &a) << "the leader's request wins";
  EXPECT_EQ(a.qps().size() + b.qps().size(), 2U);
  EXPECT_EQ(at_a.received + at_b.received, "hellohello");
}

TEST_F(Handshake, ARepeatedRequestGetsTheSameReply) {
  start(a, b);
  b.receive(deliver_one());
  const auto replies = sent(Type::kReply);
  ASSERT_EQ(replies.size(), 2U);
  EXPECT_TRUE(replies[0].datagram == replies[1].datagram);
  EXPECT_EQ(b.qps_made(), 1U);
}

TEST_F(Handshake, LateCopiesOfItsDatagramsChangeNothing) {
  fake::App& app = introduce(a, b);
  in_flight.assign(history.begin(), history.end());
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(a.qps_made() + b.qps_made(), 2U);
}

TEST_F(Handshake, ALostReplyOrReadyIsRepeated) {
  carries_packets = false;
  lose_all(Type::kReply);
  introduce(a, b);
  lose_all(Type::kReady);
  advance(15ms);
  EXPECT_EQ(a.main_qp().state(), QpState::kSending);
  EXPECT_EQ(b.main_qp().state(), QpState::kReceiving);
  lose_none();
  advance(100ms);
  EXPECT_EQ(b.main_qp().state(), QpState::kSending);
  EXPECT_EQ(a.qps_made() + b.qps_made(), 2U);
}

TEST_F(Handshake, RetriesDoubleUpToASecondOnOneQp) {
  b.stopped = true;
  fake::App& app = introduce(a, b);
  advance(5s);
  const auto requests = sent(Type::kRequest);
  ASSERT_GE(requests.size(), 10U);
  for (unsigned retry = 1; retry < requests.size(); ++retry) {
    const Duration nominal = std::min<Duration>(5ms * (1 << retry), 1s);
    EXPECT_GE(requests[retry].at - requests[retry - 1].at, nominal * 3 / 4);
    EXPECT_LE(requests[retry].at - requests[retry - 1].at, nominal * 5 / 4 + 1ms);
  }
  EXPECT_EQ(a.counters.handshake_retries, requests.size() - 1);
  b.stopped = false;
  EXPECT_TRUE(flows(app, 2s));
  EXPECT_EQ(a.qps_made(), 1U);
}

TEST_F(Handshake, AnAcceptorThatHearsNoMoreFreesItsQp) {
  start(a, b);
  deliver_one();
  a.stopped = true;
  ASSERT_EQ(b.qps().size(), 1U);
  advance(10s);
  EXPECT_TRUE(b.qps().empty());
  advance(100s);
  EXPECT_EQ(b.counters.peers_lost, 0U);
}

TEST_F(Handshake, ARequestWhoseAcceptedQpHasBrokenBeginsAgain) {
  lose_all(Type::kReply);
  introduce(a, b);
  b.fail(b.main_qp(), false);
  settle();
  ASSERT_TRUE(b.qps().empty());
  lose_none();
  advance(100ms);
  EXPECT_EQ(sent(Type::kRelease).size(), 1U);
  ASSERT_EQ(b.host.apps.size(), 1U);
  EXPECT_EQ(b.host.apps[0].received, "hello");
}

TEST_F(Handshake, AnEndWithNoQpIsBusyAndIsNotGivenUp) {
  a.host.settings.recovery_timeout = 2;
  b.host.adapters.max_qps = 0;
  fake::App& app = introduce(a, b);
  EXPECT_EQ(sent(Type::kRefuse).at(0).datagram.refusal, Refusal::kBusy);
  advance(5s);
  b.host.adapters.max_qps = 1;
  EXPECT_TRUE(flows(app, 2s));
}

TEST_F(Handshake, AQpThatCannotBeConnectedIsReplaced) {
  fake::App& app = start(a, b);
  fake::Qp::of(a.main_qp()).refuses = true;
  EXPECT_TRUE(flows(app, 100ms));
  EXPECT_EQ(a.qps_made(), 2U);
}

TEST_F(Handshake, ARequestThatAcknowledgesWhatWasNeverSentIsNotAnswered) {
  start(a, b);
  in_flight.front().datagram.position.received = 5;
  deliver_one();
  EXPECT_TRUE(sent(Type::kReply).empty());
  EXPECT_TRUE(b.qps().empty());
}

TEST_F(Handshake, ARequestMovesOnlyToAPathThatHasAnswered) {
  Node& c = add({{0, -1}, {1, 0}});
  Node& d = add({{0, -1}, {1, 0}});
  d.stopped = true;
  introduce(c, d);
  advance(1s);
  EXPECT_EQ(c.qps_made(), 1U);
  d.stopped = false;
  advance(4s);
  EXPECT_EQ(c.main_qp().route.port, 1);
  EXPECT_EQ(d.host.apps.at(0).received, "hello");
}

}  // namespace
}  // namespace ibnem::connection
