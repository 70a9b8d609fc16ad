// The receiving half of a stream, and its life cycle. The window is 4 packets.
#include "stream_fixture.h"

namespace ibnem::fake {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class RxQueue : public OneStream {
 protected:
  // The counters of the last bare acknowledgement since the previous call.
  static std::pair<int, int> last_ack(const hca::RcQp& qp) {
    const auto posted = take_posted(qp);
    if (posted.empty()) return {-1, -1};
    return {posted.back().header().received, posted.back().header().consumed};
  }
  bool faulted() { return !path.take_events().faults.empty(); }
};

TEST_F(RxQueue, AcknowledgesOnArrivalAndReturnsCreditsOnDelivery) {
  hca::RcQp& qp = connect();
  arrive(qp, {kData, 0}, "a");
  EXPECT_EQ(last_ack(qp), std::pair(-1, -1)) << "less than half a window";
  arrive(qp, {kData, 1}, "b");
  EXPECT_EQ(last_ack(qp), std::pair(2, 0));
  host.deliver();
  EXPECT_EQ(app.received, "ab");
  EXPECT_EQ(last_ack(qp), std::pair(2, 2));
  EXPECT_TRUE(host.holds_no_vbuf());
}

TEST_F(RxQueue, ItsTimerSendsWhatNoPacketHasCarried) {
  hca::RcQp& qp = connect();
  arrive(qp, {kData, 0}, "a");
  host.deliver();
  host.on_timer();
  EXPECT_EQ(last_ack(qp), std::pair(1, 1));
  arrive(qp, {kData, 1}, "b");
  host.deliver();
  host.send(stream, "reply");
  EXPECT_EQ(take_posted(qp).at(0).immediate, wire::ImmediateHeader::make(kPeerId, 0, 2).bits);
  host.on_timer();
  EXPECT_THAT(take_posted(qp), IsEmpty());
}

TEST_F(RxQueue, DropsARepeat) {
  hca::RcQp& qp = connect();
  for (int copy = 0; copy < 2; ++copy) arrive(qp, {kData, 0}, "once");
  host.deliver();
  EXPECT_EQ(app.received, "once");
  EXPECT_EQ(host.counters().packets_rejected, 1U);
  EXPECT_FALSE(faulted());
}

TEST_F(RxQueue, AGapIsAFault) {
  arrive(connect(), {kData, 1}, "too early");
  host.deliver();
  EXPECT_EQ(app.received, "");
  EXPECT_TRUE(faulted());
}

TEST_F(RxQueue, APacketWithNoCreditIsAFault) {
  hca::RcQp& qp = connect();
  for (std::uint32_t i = 0; i < 4; ++i) arrive(qp, {kData, i}, "x");
  EXPECT_FALSE(faulted());
  arrive(qp, {kData, 4}, "x");
  EXPECT_TRUE(faulted());
}

TEST_F(RxQueue, AnAckOfWhatWasNeverSentIsAFault) {
  acknowledge(connect(), 1, 0);
  EXPECT_TRUE(faulted());
}

TEST_F(RxQueue, TakesNothingFromARetiredQp) {
  hca::RcQp& old = connect();
  retire(old);
  connect();
  arrive(old, {kData, 0}, "the handshake has said that this was not received");
  EXPECT_EQ(path.position().received, 0U);
  EXPECT_FALSE(faulted());
}

TEST_F(RxQueue, AFirstPacketConfirmsTheHandshake) {
  hca::RcQp& qp = attach();
  EXPECT_FALSE(path.take_events().confirmed);
  arrive(qp, {kData, 0}, "first");
  EXPECT_TRUE(path.take_events().confirmed);
}

TEST_F(RxQueue, TellsAWantOnceUntilTheNextHold) {
  using enum wire::ControlMessage::Type;
  hca::RcQp& qp = connect();
  const wire::ControlMessage hold{kHold, 3};
  const wire::ControlMessage want{kWant, 3, 7};
  for (const auto message : {hold, want, want, hold, want}) stream.steer(message);
  EXPECT_THAT(take_payloads(qp),
              ElementsAre(control(hold), control(want), control(hold), control(want)));
}

TEST_F(RxQueue, AControlPacketPassesAFullWindow) {
  hca::RcQp& qp = connect();
  for (std::uint32_t i = 0; i < 4; ++i) arrive(qp, {kData, i}, "x");
  for (int copy = 0; copy < 2; ++copy) {
    arrive(qp, {kControl | wire::PacketHeader::kAckNow, 4}, read_done(7) + read_done(8));
  }
  EXPECT_EQ(last_ack(qp), std::pair(5, 1)) << "its credit returns with no poll";
  host.deliver();
  EXPECT_THAT(app.tokens_read, ElementsAre(7, 8));
  EXPECT_EQ(app.received, "xxxx");
  EXPECT_FALSE(faulted());
}

TEST_F(RxQueue, AControlPacketThatIsMalformedOrWasNotAgreedIsAFault) {
  for (const std::string& payload : {std::string("short"), std::string(8, '\x7f'), read_done(1)}) {
    if (payload == read_done(1)) host.adapters.offered.features = 0;
    hca::RcQp& qp = connect();
    arrive(qp, {kControl, 0}, payload);
    EXPECT_TRUE(faulted());
    retire(qp);
  }
  EXPECT_EQ(path.position().received, 0U);
}

using StreamLife = OneStream;

TEST(Lifecycle, OnlyMovesForwardAndAlwaysDrainsBeforeItEnds) {
  using enum stream::Phase;
  const std::array phases{kOpen, kClosing, kAbandoned, kDraining, kEnded, kReleased};
  for (const stream::Phase from : phases) {
    for (const stream::Phase to : phases) EXPECT_TRUE(to > from || !is_legal(from, to));
    EXPECT_EQ(is_legal(from, kDraining), from < kDraining);
    EXPECT_EQ(is_legal(from, kEnded), from == kDraining);
    EXPECT_EQ(is_legal(from, kReleased), from == kEnded);
  }
}

TEST_F(StreamLife, FailsItsOpsOnlyOnceItsQpsAreDestroyed) {
  const std::string source(100, 's');
  hca::RcQp& qp = connect();
  const Op& get = host.get(stream, describe(source, 1));
  const Op& send = host.send(stream, std::string(2000, 'x'));
  arrive(qp, {kData, 0}, "last words");
  retire(qp);
  EXPECT_FALSE(path.end("it was lost"));
  host.deliver();
  EXPECT_EQ(get.result, IBNEM_PENDING) << "the adapter may still write its buffer";
  EXPECT_EQ(host.send(stream, "too late").result, IBNEM_FAILED);
  host.reap();
  EXPECT_FALSE(path.end("it was lost")) << "the caller has yet to be told";
  host.deliver();
  EXPECT_EQ(get.result, IBNEM_FAILED);
  EXPECT_EQ(send.result, IBNEM_FAILED);
  EXPECT_EQ(app.received, "last words");
  EXPECT_EQ(app.ended, "it was lost");
  EXPECT_TRUE(host.holds_no_vbuf());
}

TEST_F(StreamLife, ACloseHasNoCauseAndAForgottenStreamNoUpcall) {
  host.close(stream, IBNEM_CLOSE);
  EXPECT_TRUE(path.take_events().closing);
  EXPECT_FALSE(path.end("the peer said goodbye too"));
  host.deliver();
  EXPECT_EQ(app.ended, "");

  App other;
  stream::DataPath forgotten(host.plane, {}, false);
  as_caller();
  ASSERT_TRUE(forgotten.adopt(&other));
  host.close(forgotten.stream(), IBNEM_FORGET);
  EXPECT_FALSE(forgotten.end(""));
  host.deliver();
  EXPECT_FALSE(other.ended);
  EXPECT_TRUE(forgotten.end(""));
}

TEST_F(StreamLife, OneThatWasNeverSeenGoesWithNoUpcall) {
  stream::DataPath stale(host.plane, {}, false);
  EXPECT_EQ(host.plane.unbound(), 1U);
  EXPECT_TRUE(stale.end("nobody answered"));
  EXPECT_EQ(host.plane.unbound(), 0U);
  host.deliver();
  EXPECT_THAT(host.apps, IsEmpty());
}

}  // namespace
}  // namespace ibnem::fake
