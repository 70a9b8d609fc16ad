// A stream's gets, and the control packet that tells their sender.
#include "stream_fixture.h"

namespace ibnem::fake {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class RdmaQueue : public OneStream {
 protected:
  RdmaQueue() {
    for (std::size_t at = 0; at < source.size(); at += 1000)
      source[at] = static_cast<char>(at % 251);
  }

  std::string source = std::string(400 << 10, 's');
};

TEST_F(RdmaQueue, AFinishedGetTellsItsSenderWithNoPoll) {
  hca::RcQp& qp = connect();
  const Op& op = host.get(stream, describe(source, 42));
  const Posted read = take_posted(qp).at(0);
  EXPECT_EQ(std::tuple(read.opcode, read.local.lkey, read.rkey),
            std::tuple(IBV_WR_RDMA_READ, 10U, 70U));
  host.complete(qp, read);
  const Posted notice = take_posted(qp).at(0);
  EXPECT_EQ(notice.header().target, kPeerId | kControl);
  EXPECT_EQ(notice.payload(), read_done(42));
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_OK && op.sender_told != 0 && op.data == source);
}

TEST_F(RdmaQueue, WithoutTheFeatureItLeavesThatToTheCaller) {
  host.adapters.offered.features = 0;
  hca::RcQp& qp = connect();
  const Op& op = host.get(stream, describe(source, 42));
  host.complete(qp, take_posted(qp).at(0));
  host.deliver();
  EXPECT_THAT(take_posted(qp), IsEmpty());
  EXPECT_TRUE(op.result == IBNEM_OK && op.sender_told == 0);
}

TEST_F(RdmaQueue, NoticesPassSendsThatWaitForCreditsAndShareAPacket) {
  hca::RcQp& qp = connect();
  for (int i = 0; i < 5; ++i) host.send(stream, "fills the window");
  take_posted(qp);
  for (const std::uint32_t token : {1, 2, 3}) host.get(stream, describe(source, token));
  for (const Posted& read : take_posted(qp)) host.complete(qp, read);
  const auto posted = take_posted(qp);
  ASSERT_EQ(posted.size(), 1U) << "there is one credit for control packets";
  EXPECT_EQ(posted[0].payload(), read_done(1));
  EXPECT_TRUE(posted[0].header().has(wire::PacketHeader::kAckNow));
  acknowledge(qp, 5, 1);
  EXPECT_THAT(take_payloads(qp), ElementsAre(read_done(2) + read_done(3)));
}

TEST_F(RdmaQueue, ANoticeIsReplayedAsAControlPacket) {
  hca::RcQp& old = connect();
  host.get(stream, describe(source, 42));
  host.complete(old, take_posted(old).at(0));
  EXPECT_TRUE(path.take_events().has_work) << "a close must wait for its acknowledgement";
  retire(old);
  const Posted notice = take_posted(connect()).at(0);
  EXPECT_EQ(notice.header().target, kPeerId | kControl);
  EXPECT_EQ(notice.payload(), read_done(42));
}

TEST_F(RdmaQueue, StripesBySpeedWithEachAdaptersKeys) {
  hca::RcQp& main = connect();
  hca::RcQp& rail = connect(1, {kPeerId}, 2);
  path.route(rail, 2, 300);
  const Op& op = host.get(stream, describe(source, 1, 0b101), 0b101);
  EXPECT_TRUE(path.take_events().wants_rails);
  const Posted slow = take_posted(main).at(0);
  const Posted fast = take_posted(rail).at(0);
  EXPECT_NEAR(slow.local.length, 100 << 10, 4096);
  EXPECT_EQ(slow.local.length + fast.local.length, source.size());
  EXPECT_EQ(std::pair(fast.local.lkey, fast.rkey), std::pair(12U, 71U));
  host.complete(main, slow);
  host.deliver();
  EXPECT_EQ(op.result, IBNEM_PENDING);
  EXPECT_THAT(take_posted(main), IsEmpty());
  host.complete(rail, fast);
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_OK && op.data == source);
}

TEST_F(RdmaQueue, NoReadIsLongerThanBothEndsAllow) {
  host.adapters.offered.max_read = 16 << 10;
  hca::RcQp& qp = connect();
  const Op& op = host.get(stream, describe(source, 1));
  EXPECT_EQ(Qp::of(qp).posted.size(), 16U) << "the rest of the send queue is for packets";
  while (Qp::of(qp).posted.front().opcode == IBV_WR_RDMA_READ) {
    for (const Posted& read : take_posted(qp)) host.complete(qp, read);
  }
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_OK && op.data == source);
  EXPECT_EQ(host.counters().rdma_reads, 25U);
}

TEST_F(RdmaQueue, RepeatsAReadOnlyOnceItsOldQpCanWriteNoMore) {
  hca::RcQp& old = connect();
  const Op& op = host.get(stream, describe(source, 1));
  retire(old);
  hca::RcQp& qp = connect();
  EXPECT_THAT(take_posted(qp), IsEmpty());
  host.reap();
  host.complete(qp, take_posted(qp).at(0));
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_OK && op.data == source);
  EXPECT_EQ(host.counters().rdma_bytes, source.size());
}

TEST_F(RdmaQueue, ARefusedReadAsksForACopyAndTellsNobody) {
  hca::RcQp& old = connect();
  const Op& op = host.get(stream, describe(source, 1));
  host.complete(old, take_posted(old).at(0), IBV_WC_REM_ACCESS_ERR);
  retire(old);
  EXPECT_THAT(take_posted(connect()), IsEmpty());
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_USE_COPY && op.sender_told == 0);
  EXPECT_EQ(host.counters().copy_fallbacks, 1U);
}

TEST_F(RdmaQueue, KeysThatFitNoQpAskForACopyOnceTheStreamIsUp) {
  const Op& no_rkey = host.get(stream, describe(source, 1, 0b10));
  const Op& no_lkey = host.get(stream, describe(source, 2), 0b10);
  host.deliver();
  EXPECT_EQ(no_rkey.result, IBNEM_PENDING);
  EXPECT_THAT(take_posted(connect()), IsEmpty());
  host.deliver();
  EXPECT_TRUE(no_rkey.result == IBNEM_USE_COPY && no_lkey.result == IBNEM_USE_COPY);
}

TEST_F(RdmaQueue, AnAnsweredProbeIsProgress) {
  hca::RcQp& qp = connect();
  path.probe(qp);
  const Posted probe = take_posted(qp).at(0);
  EXPECT_TRUE(probe.id.kind() == hca::WrId::Kind::kRead && probe.local.length == 0);
  EXPECT_FALSE(path.take_events().progressed);
  host.complete(qp, probe);
  EXPECT_TRUE(path.take_events().progressed);
}

}  // namespace
}  // namespace ibnem::fake
