// The sending half of a stream. The window is 4 packets of 256 bytes, header included.
#include <poll.h>

#include "stream_fixture.h"

namespace ibnem::fake {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using TxQueue = OneStream;

TEST_F(TxQueue, AsksForAQpAtTheFirstSendAndWaitsForItsStart) {
  EXPECT_FALSE(path.take_events().has_work);
  const Op& op = host.send(stream, "early");
  EXPECT_TRUE(path.take_events().has_work);
  hca::RcQp& qp = attach();
  EXPECT_THAT(take_payloads(qp), IsEmpty()) << "the peer's QP may not be ready";
  path.start(qp);
  EXPECT_THAT(take_payloads(qp), ElementsAre("early"));
  EXPECT_EQ(op.result, IBNEM_PENDING);
  host.deliver();
  EXPECT_EQ(op.result, IBNEM_OK);
}

TEST_F(TxQueue, CutsASendIntoNumberedPackets) {
  hca::RcQp& qp = connect();
  EXPECT_EQ(host.send(stream, std::string(500, 'x')).result, IBNEM_OK);
  const auto posted = take_posted(qp);
  ASSERT_EQ(posted.size(), 3U);
  for (std::uint32_t i = 0; i < 3; ++i) {
    EXPECT_EQ(posted[i].immediate, wire::ImmediateHeader::make(kPeerId, i, 0).bits);
    EXPECT_EQ(posted[i].payload().size(), i < 2 ? 240U : 20U);
  }
}

TEST_F(TxQueue, StopsAtTheWindowUntilPacketsAreConsumed) {
  hca::RcQp& qp = connect();
  for (const char* text : {"0", "1", "2", "3", "4", "5"}) host.send(stream, text);
  EXPECT_THAT(take_payloads(qp), ElementsAre("0", "1", "2", "3"));
  acknowledge(qp, 4, 0);
  EXPECT_THAT(take_payloads(qp), IsEmpty()) << "received is not yet consumed";
  EXPECT_TRUE(host.holds_no_vbuf());
  acknowledge(qp, 4, 1);
  EXPECT_THAT(take_payloads(qp), ElementsAre("4"));
  EXPECT_EQ(host.counters().credit_stalls, 2U);
}

TEST_F(TxQueue, KeepsAPacketPastItsSendCompletion) {
  hca::RcQp& qp = connect();
  host.send(stream, "kept");
  host.complete(qp, take_posted(qp).at(0));
  EXPECT_TRUE(path.take_events().has_work);
  EXPECT_FALSE(host.holds_no_vbuf());
  acknowledge(qp, 1, 1);
  EXPECT_FALSE(path.take_events().has_work);
  EXPECT_TRUE(host.holds_no_vbuf());
}

TEST_F(TxQueue, ReplaysFromThePeersPositionBeforeAnythingNew) {
  hca::RcQp& old = connect();
  for (const char* text : {"0", "1", "2"}) host.send(stream, text);
  host.complete(old, take_posted(old).at(1), IBV_WC_RETRY_EXC_ERR);
  const stream::Events events = path.take_events();
  ASSERT_EQ(events.faults.size(), 1U);
  EXPECT_TRUE(events.faults[0].path_dead);
  host.send(stream, "3");
  EXPECT_THAT(take_payloads(old), IsEmpty());
  retire(old);
  EXPECT_THAT(take_payloads(connect(0, {kPeerId, 1, 1})), ElementsAre("1", "2", "3"));
  EXPECT_EQ(host.counters().replayed_packets, 2U);
}

TEST_F(TxQueue, RefusesAPositionThatItNeverReached) {
  const ControlGuard guard(host.control_mutex);
  hca::RcQp& qp = **path.create_qp(0, hca::Purpose::kFirst, 0);
  EXPECT_FALSE(path.attach(qp, host.adapters.offered, {kPeerId, 1, 0}, 0, 1));
}

TEST_F(TxQueue, ARefusedPostIsAFaultAndLosesNothing) {
  hca::RcQp& old = connect();
  Qp::of(old).refuses = true;
  host.send(stream, "again");
  EXPECT_EQ(path.take_events().faults.size(), 1U);
  retire(old);
  EXPECT_THAT(take_payloads(connect()), ElementsAre("again"));
}

TEST_F(TxQueue, WaitsForRoomInTheSendQueue) {
  host.adapters.send_depth = 2;
  hca::RcQp& qp = connect();
  for (const char* text : {"0", "1", "2"}) host.send(stream, text);
  const auto posted = take_posted(qp);
  ASSERT_EQ(posted.size(), 2U);
  ASSERT_TRUE(posted[1].signaled);
  host.complete(qp, posted[1]);
  EXPECT_THAT(take_payloads(qp), ElementsAre("2"));
}

TEST_F(TxQueue, PacksOnlyOnTheCallingThreadAndKeepsTheOrder) {
  const Op& op = host.send(stream, std::string(300, 'p'), true);
  host.send(stream, "after");
  hca::RcQp& qp = connect();
  EXPECT_THAT(take_payloads(qp), IsEmpty());
  host.deliver();
  EXPECT_THAT(take_payloads(qp), ElementsAre(std::string(240, 'p'), std::string(60, 'p'), "after"));
  host.deliver();
  EXPECT_EQ(op.result, IBNEM_OK);
  EXPECT_EQ(host.counters().replayed_packets, 0U);
}

TEST_F(TxQueue, AbandonsTheStreamWhenPackingFails) {
  Op& op = host.send(stream, std::string(300, 'p'), true);
  op.data.resize(240);
  host.send(stream, "must not follow half a message");
  hca::RcQp& qp = connect();
  host.deliver();
  EXPECT_THAT(take_payloads(qp), ElementsAre(std::string(240, 'p')));
  EXPECT_TRUE(path.take_events().abandoned);
}

TEST_F(TxQueue, AnOpenPacketTakesMessagesUntilItIsFlushed) {
  hca::RcQp& qp = connect();
  const DataGuard guard(host.shared.mutex);
  memory::Vbuf& vbuf = stream.tx.new_packet();
  stream::append_message(vbuf, ibnem_eager_header{}, "a", 1);
  stream.tx.keep_open(vbuf);
  ASSERT_TRUE(stream.tx.open_packet_takes(17));
  EXPECT_FALSE(stream.tx.coalesce({}, "b", 1));
  EXPECT_FALSE(stream.tx.can_send(1)) << "nothing may overtake it";
  EXPECT_THAT(take_payloads(qp), IsEmpty());
  stream.progress();
  const std::string header(16, '\0');
  EXPECT_THAT(take_payloads(qp), ElementsAre(header + "a" + header + "b"));
  EXPECT_FALSE(stream.tx.open_packet_takes(17));
}

class TxQueueOnATinyPool : public OneStream {
 protected:
  TxQueueOnATinyPool() : OneStream(3) {}
};

TEST_F(TxQueueOnATinyPool, AsksForAnAckAndLeavesTheLastVbufToAcks) {
  host.adapters.max_inline = 0;
  hca::RcQp& qp = connect();
  for (const char* text : {"0", "1", "2"}) host.send(stream, text);
  const auto posted = take_posted(qp);
  ASSERT_EQ(posted.size(), 2U);
  EXPECT_TRUE(posted[1].header().has(wire::PacketHeader::kAckNow));
  EXPECT_EQ(host.counters().vbuf_stalls, 1U);

  arrive(qp, {kData | wire::PacketHeader::kAckNow, 0}, "in");
  const Posted ack = take_posted(qp).at(0);
  EXPECT_EQ(ack.header().received, 1U);
  ASSERT_TRUE(ack.signaled) << "its vbuf comes back with its completion";
  host.complete(qp, ack);
  acknowledge(qp, 2, 2);
  EXPECT_THAT(take_payloads(qp), ElementsAre("2"));
}

// Other streams, whose peers acknowledge nothing, have taken all that they can.
class TxQueueBesideStuckPeers : public OneStream {
 protected:
  void take_vbufs(bool reserved_too) {
    const DataGuard guard(host.shared.mutex);
    hca::SendPool& pool = host.shared.send_pool;
    while (reserved_too ? pool.has_reserved_vbuf() : pool.has_packet_vbuf())
      taken.push_back(&pool.acquire());
  }

  std::vector<memory::Vbuf*> taken;
};

TEST_F(TxQueueBesideStuckPeers, SendsOnePacketAtATimeFromTheReserve) {
  hca::RcQp& qp = connect();
  take_vbufs(false);
  for (const char* text : {"0", "1"}) host.send(stream, text);
  const auto posted = take_posted(qp);
  ASSERT_EQ(posted.size(), 1U);
  EXPECT_TRUE(posted[0].header().has(wire::PacketHeader::kAckNow));
  acknowledge(qp, 1, 1);
  EXPECT_THAT(take_payloads(qp), ElementsAre("1"));
}

TEST_F(TxQueueBesideStuckPeers, AndThenInlineFromASpareWhichAnotherAdapterCanReplay) {
  host.adapters.max_inline = 144;
  hca::RcQp& qp = connect();
  take_vbufs(true);
  host.send(stream, std::string(128, 'a') + std::string(100, 'b'));
  EXPECT_THAT(take_payloads(qp), ElementsAre(std::string(128, 'a')));
  acknowledge(qp, 1, 1);
  EXPECT_THAT(take_payloads(qp), ElementsAre(std::string(100, 'b')));

  retire(qp);
  host.adapters.max_inline = 0;
  hca::RcQp& other = connect(0, {kPeerId, 1, 1});
  EXPECT_THAT(take_payloads(other), IsEmpty());
  memory::release(*taken.back());
  host.on_timer();
  EXPECT_THAT(take_payloads(other), ElementsAre(std::string(100, 'b')));
}

TEST(SendPool, AsksToGrowAgainIfItRunsShortWhileItIsBeingGrown) {
  auto event = EventFd::create();
  Wakeup grower(*event);
  const memory::PoolShape shape{256, 16, 8};
  hca::SendPool pool(shape, grower);
  pollfd woken{event->fd(), POLLIN, 0};
  ASSERT_TRUE(pool.take_growth_request());
  pool.add(memory::Slab::create_unpinned(shape));
  while (pool.has_packet_vbuf()) pool.acquire();
  EXPECT_EQ(poll(&woken, 1, 0), 0);
  pool.grow_if_low();
  EXPECT_EQ(poll(&woken, 1, 0), 1);
  EXPECT_TRUE(pool.take_growth_request());
}

}  // namespace
}  // namespace ibnem::fake
