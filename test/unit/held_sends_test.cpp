// What a sender keeps while its peer has too many unexpected messages.
#include "stream/held_sends.h"

#include "property.h"
#include "stream_fixture.h"

namespace ibnem::fake {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class HeldSends : public testing::Test {
 protected:
  // Returns its number.
  int submit(ibnem_order order, std::uint16_t context = 0, std::int32_t tag = 0) {
    ops.push_back({.header_bytes = ops.size(), .order = order, .context = context, .tag = tag});
    held.submit(ops.back(), queue);
    return static_cast<int>(ops.size()) - 1;
  }
  // The numbers of all that can go now.
  std::vector<int> drain() {
    std::vector<int> sent;
    while (held.release_next(queue), !queue.empty()) {
      sent.push_back(static_cast<int>(queue.pop()->header_bytes));
    }
    return sent;
  }

  std::deque<ibnem_op> ops;
  Fifo<ibnem_op> queue;
  stream::HeldSends held;
};

TEST_F(HeldSends, TrafficAndOtherContextsOvertakeThem) {
  for (int i = 0; i < 2; ++i) submit(IBNEM_MESSAGE, 1);
  held.hold(1, queue);
  submit(IBNEM_TRAFFIC, 1);
  submit(IBNEM_MESSAGE, 2);
  submit(IBNEM_MESSAGE, 1);
  EXPECT_THAT(drain(), ElementsAre(0, 2, 3)) << "the first may be partly sent";
  held.resume(1);
  EXPECT_THAT(drain(), ElementsAre(1, 4));
  EXPECT_FALSE(held.active());
}

TEST_F(HeldSends, AWantedOneTakesThoseBeforeItAlongUntilTheNextHold) {
  held.hold(0, queue);
  for (const int tag : {5, 7, 5}) submit(IBNEM_MESSAGE, 0, tag);
  held.want(0, 7);
  EXPECT_THAT(drain(), ElementsAre(0, 1));
  submit(IBNEM_MESSAGE, 0, 7);
  EXPECT_THAT(drain(), ElementsAre(2, 3));
  held.hold(0, queue);
  submit(IBNEM_MESSAGE, 0, 7);
  EXPECT_THAT(drain(), IsEmpty());
  held.want(0, IBNEM_ANY_TAG);
  EXPECT_THAT(drain(), ElementsAre(4));
}

TEST_F(HeldSends, NothingIsLostOrOvertakesWhatItMustFollow) {
  for_all_seeds([this](std::mt19937& random) {
    ops.clear();
    std::vector<ibnem_order> orders;
    std::vector<bool> sent;
    const auto send = [&](std::size_t number) {
      for (std::size_t earlier = 0; earlier < number; ++earlier) {
        const bool same = ops[earlier].context == ops[number].context;
        const bool follows = orders[earlier] == IBNEM_TRAFFIC ||
                             orders[number] == IBNEM_AFTER_ALL ||
                             (orders[number] != IBNEM_TRAFFIC && same);
        EXPECT_TRUE(sent[earlier] || !follows) << number << " overtook " << earlier;
      }
      sent[number] = true;
    };
    for (int step = 0; step < 200; ++step) {
      const std::uint16_t context = random() % 3;
      const unsigned choice = random() % 16;
      if (choice < 7) {
        orders.push_back(choice < 6 ? IBNEM_MESSAGE : static_cast<ibnem_order>(random() % 4));
        sent.push_back(false);
        submit(orders.back(), context, static_cast<int>(random() % 4));
      } else if (choice < 9) {
        held.hold(context, queue);
      } else if (choice == 9) {
        held.want(context, static_cast<int>(random() % 5) - 1);
      } else if (choice == 10) {
        held.resume(context);
      } else if (queue.empty()) {
        held.release_next(queue);
      } else {
        send(queue.pop()->header_bytes);
      }
    }
    for (std::uint16_t context = 0; context < 3; ++context) held.resume(context);
    for (const int number : drain()) send(number);
    EXPECT_THAT(sent, testing::Each(true));
    EXPECT_FALSE(held.active() || held.has_ops());
  });
}

using HeldStream = OneStream;

TEST_F(HeldStream, DeclinesTheFastPathsAndFailsItsOpsAtItsEnd) {
  as_caller();
  hca::RcQp& qp = connect();
  arrive(qp, {kControl, 0}, control({wire::ControlMessage::Type::kHold, 1}));
  EXPECT_FALSE(stream.try_send("a", 1, nullptr, 0));
  const Op& op = host.send_message(stream, "held", 1);
  host.send(stream, "traffic");
  EXPECT_THAT(take_payloads(qp), ElementsAre("traffic"));
  retire(qp);
  host.reap();
  EXPECT_FALSE(path.end("it was lost"));
  host.deliver();
  EXPECT_EQ(op.result, IBNEM_FAILED);
}

}  // namespace
}  // namespace ibnem::fake
