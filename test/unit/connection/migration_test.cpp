// Automatic path migration: agreeing on an alternate, arming, and following the adapter.
#include "network.h"

namespace ibnem::connection {
namespace {

class Migration : public TwoNodes {
 protected:
  Migration() : TwoNodes({{.migrates = true}, {.migrates = true}}) {}

  static fake::Qp& qp(const Node& node) { return fake::Qp::of(node.main_qp()); }

  // The adapters arm once both ends have loaded an alternate.
  void arm() {
    ASSERT_TRUE(qp(a).migration.state == IBV_MIG_REARM && qp(b).migration.state == IBV_MIG_REARM);
    qp(a).migration.state = qp(b).migration.state = IBV_MIG_ARMED;
    advance(50ms);
  }

  static void adapter_migrates(Node& node) {
    ASSERT_TRUE(qp(node).force_migration());
    qp(node).events.path_changed = true;
    node.directory.wake(qp(node).events.owner);
  }
};

TEST_F(Migration, TheLeaderProposesAlongTheAlternateAndBothLoadIt) {
  introduce(a, b);
  const auto proposals = sent(Type::kProposeAlternate);
  ASSERT_EQ(proposals.size(), 1U);
  EXPECT_TRUE(proposals[0].from == &b && proposals[0].datagram.path == (Path{1, 1}));
  EXPECT_EQ(std::tuple(qp(a).alternate.value().dlid, qp(b).alternate.value().dlid),
            std::tuple(201, 101));
  arm();
  EXPECT_EQ(a.counters.path_rearms + b.counters.path_rearms, 2U);
  advance(30s);
  EXPECT_EQ(sent(Type::kProposeAlternate).size(), 1U);
}

TEST_F(Migration, AnAlternateThatDoesNotAnswerIsNotLoaded) {
  b.plugs[1].subnet = -1;
  introduce(a, b);
  EXPECT_FALSE(qp(a).alternate || qp(b).alternate);
  advance(100ms);
  EXPECT_EQ(qp(b).alternate.value().port_num, 1);
  EXPECT_EQ(qp(a).alternate.value().dlid, 200);
}

TEST_F(Migration, ALateProposalIsIgnored) {
  introduce(a, b);
  qp(a).alternate.reset();
  a.receive(sent(Type::kProposeAlternate)[0].datagram);
  EXPECT_FALSE(qp(a).alternate);
}

TEST_F(Migration, AnEndThatHasNotFollowedKeepsItsAlternate) {
  introduce(a, b);
  arm();
  adapter_migrates(b);
  settle();
  ASSERT_EQ(sent(Type::kProposeAlternate).size(), 2U);
  EXPECT_EQ(qp(a).alternate.value().dlid, 201);
}

TEST_F(Migration, IsFollowedByANewAlternateOnTheSameQp) {
  fake::App& app = introduce(a, b);
  arm();
  adapter_migrates(a);
  adapter_migrates(b);
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(a.main_qp().route.port, 1);
  EXPECT_EQ(qp(a).alternate.value().dlid, 200);
  arm();
  EXPECT_EQ(std::tuple(a.counters.path_migrations, a.counters.path_rearms, a.qps_made()),
            std::tuple(1U, 2U, 1U));
}

TEST_F(Migration, ALostPortForcesItAndTheRepairForcesItBack) {
  introduce(a, b);
  arm();
  a.set_active(0, false);
  settle();
  EXPECT_EQ(std::tuple(a.main_qp().route.port, b.main_qp().route.port), std::tuple(1, 1));
  a.set_active(0, true);
  advance(100ms);
  arm();
  advance(3s);
  EXPECT_EQ(b.main_qp().route.port, 0);
  EXPECT_EQ(std::tuple(b.counters.path_returns, b.qps_made()), std::tuple(1U, 1U));
  EXPECT_EQ(b.cm.faults.size(), 1U) << "the way back is no fault";
}

TEST_F(Migration, ALostPortBeforeArmingMeansReconnecting) {
  fake::App& app = introduce(a, b);
  a.set_active(0, false);
  EXPECT_TRUE(flows(app));
  EXPECT_EQ(std::tuple(a.counters.path_migrations, a.counters.reconnects), std::tuple(0U, 1U));
}

}  // namespace
}  // namespace ibnem::connection
