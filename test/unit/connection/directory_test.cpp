// Which stream a datagram belongs to, and what those that belong to none are told.
#include "network.h"

namespace ibnem::connection {
namespace {

class Streams : public TwoNodes {
 protected:
  Refusal last_refusal() const {
    const auto refusals = sent(Type::kRefuse);
    return refusals.empty() ? Refusal::kNone : refusals.back().datagram.refusal;
  }
};

TEST_F(Streams, TheApplicationLearnsWhoHasCalled) {
  introduce(a, b);
  const ibnem_caller caller = b.host.apps.at(0).caller;
  EXPECT_EQ(std::tuple(caller.group, caller.rank, caller.by_connect), std::tuple(7U, 0, 0));
}

TEST_F(Streams, OpeningAdoptsTheStreamThatThePeerHasOpened) {
  b.host.binding = IBNEM_BIND_LATER;
  introduce(a, b);
  const fake::App& app = b.open(a);
  settle();
  EXPECT_EQ(app.received, "hello");
  EXPECT_EQ(b.qps_made(), 1U);
}

TEST_F(Streams, AReopenedOneIsANewIncarnationAndTheOldIsRefused) {
  a.host.close(*introduce(a, b).stream, IBNEM_CLOSE);
  settle();
  const Datagram old_request = sent(Type::kRequest)[0].datagram;
  b.receive(old_request);
  EXPECT_EQ(last_refusal(), Refusal::kGone);
  EXPECT_TRUE(b.directory.empty());
  introduce(a, b);
  EXPECT_EQ(sent(Type::kRequest).back().datagram.incarnation, old_request.incarnation + 1);
  EXPECT_EQ(b.host.apps.at(1).received, "hello");
}

TEST_F(Streams, AnOpenerThatHasCountedLessTakesTheNextIncarnation) {
  fake::App& at_b = b.open(a);
  b.open(a);
  b.host.close(*at_b.stream, IBNEM_CLOSE);
  settle();
  fake::App& app = introduce(a, b);
  EXPECT_EQ(last_refusal(), Refusal::kGone);
  EXPECT_TRUE(flows(app, 20ms));
  EXPECT_EQ(b.host.apps.size(), 2U);
}

TEST_F(Streams, ARequestThatHasCountedFurtherRenumbersAnUnusedOne) {
  const fake::App& at_b = b.open(a);
  a.open(b);
  introduce(a, b);
  EXPECT_EQ(sent(Type::kRequest)[0].datagram.incarnation, 2U);
  EXPECT_EQ(at_b.received, "hello");
}

TEST_F(Streams, ThoseOfConnectStandBesideTheOrdinaryOne) {
  introduce(a, b);
  fake::App& app = a.connect_to(b.card(), 42);
  settle();
  EXPECT_EQ(b.qps().size(), 2U) << "it connects with nothing to send";
  EXPECT_TRUE(flows(app));
  EXPECT_TRUE(b.host.apps.at(1).caller.by_connect != 0 && b.host.apps[1].caller.tag == 42);
  EXPECT_EQ(b.host.apps[0].received, "hello");
}

TEST_F(Streams, AStrangerRefusesWithoutTellingItsCookie) {
  wire::Identity stale = b.card();
  stale.cookie = 5;
  const fake::App& app = a.connect_to(stale, 1);
  settle();
  ASSERT_EQ(last_refusal(), Refusal::kWrongCookie);
  EXPECT_EQ(sent(Type::kRefuse)[0].datagram.sender.cookie, 5U);
  EXPECT_TRUE(b.directory.empty());
  EXPECT_EQ(b.counters.handshakes_refused, 1U);
  EXPECT_THAT(app.ended.value_or(""), HasSubstr("another process answers"));
}

TEST_F(Streams, AProcessThatFinalizesTakesNoNewOnes) {
  b.directory.refuse_new_streams();
  EXPECT_EQ(introduce(a, b).ended, "rank 1 on node1 has already finalized");
  EXPECT_TRUE(b.directory.empty());
}

TEST_F(Streams, AFullBacklogIsBusyUntilTheApplicationComesBack) {
  const auto set_backlog = [&](std::size_t streams) {
    const DataGuard guard(b.host.shared.mutex);
    b.host.shared.unbound.clear();
    for (std::uint32_t id = 100; streams-- > 0; ++id) b.host.shared.unbound[id] = {};
  };
  set_backlog(Directory::kBacklog);
  fake::App& app = introduce(a, b);
  EXPECT_EQ(last_refusal(), Refusal::kBusy);
  EXPECT_TRUE(b.directory.empty());
  set_backlog(Directory::kBacklog - 1);
  EXPECT_TRUE(flows(app, 20ms));
}

}  // namespace
}  // namespace ibnem::connection
