// A stream's puts and gets, and the fence that must precede the repeat of a write.
#include "stream_fixture.h"

namespace ibnem::fake {
namespace {

class OneSided : public OneStream {
 protected:
  using Kind = stream::Transfer::Kind;
  using Type = wire::ControlMessage::Type;

  OneSided() : OneStream(8) {}

  const Op& put(std::size_t bytes, unsigned on_adapters = 1) {
    return host.transfer(stream, Kind::kPut, std::string(bytes, 'p'), describe(window, 0, 0b11),
                         on_adapters);
  }
  void complete_all(hca::RcQp& qp) {
    while (!Qp::of(qp).posted.empty()) {
      for (const Posted& request : take_posted(qp)) host.complete(qp, request);
    }
    host.deliver();
  }
  [[nodiscard]] std::size_t written() const {
    return std::count(window.begin(), window.end(), 'p');
  }

  std::string window = std::string(400 << 10, 'w');
};

TEST_F(OneSided, ASmallPutGoesInlineAndALargeOneFromItsOwnMemory) {
  hca::RcQp& qp = connect();
  const Op& small = put(64, 0);
  const Op& large = put(5000);
  const auto posted = Qp::of(qp).posted;
  ASSERT_EQ(posted.size(), 2U);
  EXPECT_TRUE(posted[0].opcode == IBV_WR_RDMA_WRITE && posted[0].inlined);
  EXPECT_TRUE(!posted[1].inlined && posted[1].local.lkey == 10 && posted[1].rkey == 70);
  complete_all(qp);
  EXPECT_TRUE(small.result == IBNEM_OK && large.result == IBNEM_OK && written() == 5000);
  EXPECT_EQ(host.counters().rma_rdma_bytes, 5064U);
  EXPECT_EQ(host.counters().packets_sent, 0U) << "the target is told nothing";
}

TEST_F(OneSided, UnregisteredMemoryGoesThroughVbufsAsTheyComeFree) {
  hca::RcQp& qp = connect();
  const Op& sent = put(20000, 0);
  EXPECT_LT(Qp::of(qp).posted.size(), 8U);
  complete_all(qp);
  const Op& got = host.transfer(stream, Kind::kGet, std::string(30000, 0), describe(window, 0), 0);
  complete_all(qp);
  EXPECT_TRUE(sent.result == IBNEM_OK && written() == 20000);
  EXPECT_TRUE(got.result == IBNEM_OK && got.data == window.substr(0, 30000));
  EXPECT_TRUE(host.holds_no_vbuf());
}

TEST_F(OneSided, AFailedWriteIsRepeatedOnlyOnceThePeerHasDestroyedItsQp) {
  hca::RcQp& main = connect();
  hca::RcQp& rail = connect(3, {kPeerId}, 1);
  const Op& op = put(window.size(), 0b11);
  host.complete(main, take_posted(main).at(0));
  host.complete(rail, take_posted(rail).at(0), IBV_WC_RETRY_EXC_ERR);
  retire(rail);
  host.reap();
  EXPECT_THAT(take_payloads(main), testing::ElementsAre(control({Type::kFence, 3, epoch})));
  arrive(main, {kControl, 0, 1, 1}, control({Type::kFenced, 3, epoch + 1}));
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_PENDING && host.counters().rdma_writes == 1);
  for (const Posted& request : take_posted(main)) EXPECT_NE(request.opcode, IBV_WR_RDMA_WRITE);

  arrive(main, {kControl, 1, 1, 1}, control({Type::kFenced, 3, epoch}));
  complete_all(main);
  EXPECT_TRUE(op.result == IBNEM_OK && written() == window.size());
  EXPECT_EQ(host.counters().writes_fenced, 1U);
}

TEST_F(OneSided, AFenceFailsItsQpAndIsAnsweredOnceThatIsDestroyed) {
  hca::RcQp& main = connect();
  hca::RcQp& rail = connect(3, {kPeerId}, 1);
  arrive(main, {kControl, 0}, control({Type::kFence, 3, epoch - 1}));
  EXPECT_THAT(take_payloads(main), testing::ElementsAre(control({Type::kFenced, 3, epoch - 1})));
  EXPECT_TRUE(path.take_events().faults.empty()) << "that one is long gone";

  arrive(main, {kControl, 1, 1, 1}, control({Type::kFence, 3, epoch}));
  EXPECT_EQ(path.take_events().faults.at(0).lane, 3);
  retire(rail);
  EXPECT_TRUE(take_payloads(main).empty());
  host.reap();
  EXPECT_THAT(take_payloads(main), testing::ElementsAre(control({Type::kFenced, 3, epoch})));
}

TEST_F(OneSided, AWriteThatAwaitsItsFenceFailsWithItsStream) {
  hca::RcQp& qp = connect();
  const Op& op = put(2000, 0);
  retire(qp);
  host.reap();
  EXPECT_TRUE(path.take_events().has_work);
  EXPECT_FALSE(path.end("the peer is lost"));
  host.deliver();
  EXPECT_TRUE(op.result == IBNEM_FAILED && host.holds_no_vbuf());
}

TEST_F(OneSided, ARailWithNoKeyIsLeftOutAndReported) {
  hca::RcQp& main = connect();
  hca::RcQp& rail = connect(1, {kPeerId}, 2);
  const Op& op = put(window.size(), 0b101);
  complete_all(main);
  EXPECT_TRUE(take_posted(rail).empty());
  EXPECT_TRUE(op.result == IBNEM_OK && op.lacked_keys != 0 && written() == window.size());
}

TEST_F(OneSided, OnlyPacketsThatMayNeedAnAnswerAreSolicited) {
  hca::RcQp& qp = connect();
  as_caller();
  ASSERT_TRUE(stream.send_short(1, "eager", 5));
  host.send(stream, "a request for a lock");
  const auto posted = take_posted(qp);
  EXPECT_TRUE(!posted.at(0).solicited && posted.at(1).solicited);
}

}  // namespace
}  // namespace ibnem::fake
