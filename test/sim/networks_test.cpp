// Subnets, routers, VLANs and address resolution.
#include <gtest/gtest.h>

#include "sim/scenario.h"

namespace verbs_test {
namespace {

using Clock = std::chrono::steady_clock;

Node datagram_node(int host, int hca = 0) {
  Node node(host, {.type = IBV_QPT_UD, .hca = hca});
  node.connect({});
  return node;
}

// An errno value.
int resolve(const Node& from, ibv_ah_attr path) {
  const Handle<ibv_ah> ah(ibv_create_ah(from.pd.get(), &path));
  return ah != nullptr ? 0 : errno;
}

// Whether a datagram along `path` comes out at `to`.
bool arrives(const Node& from, ibv_ah_attr path, const Node& to) {
  const Handle<ibv_ah> ah(ibv_create_ah(from.pd.get(), &path));
  if (ah == nullptr) return false;
  to.receive(kGrhBytes + 8);
  EXPECT_EQ(from.run(from.datagram(8, ah.get(), to)), IBV_WC_SUCCESS);
  return to.poll(0ms).has_value();
}

bool arrives(const Node& from, const Node& to) {
  return arrives(from, from.path_to(to.address()), to);
}

ibv_ah_attr between_gids(const Node& from, int own_index, const Node& to, int index) {
  ibv_ah_attr path = from.path_to(to.address());
  path.is_global = 1;
  path.grh.sgid_index = own_index;
  ibv_query_gid(to.context.get(), 1, index, &path.grh.dgid);
  return path;
}

TEST(Subnets, TwinsLookAlikeAndALidOfOneNamesAStrangerInTheOther) {
  if (rerun_under("--preset twin-fabrics")) return;
  const Node sender = datagram_node(2);
  const Node meant = datagram_node(1, 1);
  const Node stranger = datagram_node(0);
  EXPECT_EQ(meant.port_attr().sm_lid, sender.port_attr().sm_lid);
  EXPECT_EQ(meant.address().gid.global.subnet_prefix, sender.address().gid.global.subnet_prefix);
  EXPECT_EQ(meant.address().lid, stranger.address().lid);
  EXPECT_EQ(meant.address().qp, stranger.address().qp);
  EXPECT_FALSE(arrives(sender, meant));
  EXPECT_TRUE(arrives(sender, sender.path_to(meant.address()), stranger));
  EXPECT_TRUE(arrives(datagram_node(2, 1), meant));
}

TEST(Subnets, ADeadPathSparesTheSameLidsInAnotherSubnet) {
  if (rerun_under("--preset twin-fabrics --fault path-down:hca=0", {{"path-down", 1}})) return;
  const auto [a, b] = Pair({}, kImpatient);
  EXPECT_EQ(exchange(a, b), IBV_WC_RETRY_EXC_ERR);
  const auto [c, d] = Pair({.hca = 1}, kImpatient);
  EXPECT_EQ(exchange(c, d), IBV_WC_SUCCESS);
}

TEST(Subnets, OnlyAGrhCrossesAnInfinibandRouter) {
  if (rerun_under("--set router=1 --set 1:subnet=1 --set 1:gid_prefix=0xfec0000000000001 "
                  "--set 1:sm_lid=9 --set 2:subnet=2 --set 2:gid_prefix=2 --set 2:router=0")) {
    return;
  }
  const Node a = datagram_node(0);
  const Node b = datagram_node(1);
  const Node unrouted = datagram_node(2);
  EXPECT_EQ(b.port_attr().sm_lid, 9);
  EXPECT_FALSE(arrives(a, b));
  ibv_ah_attr path = between_gids(a, 0, b, 0);
  EXPECT_TRUE(arrives(a, path, b));
  path.grh.hop_limit = 1;
  EXPECT_FALSE(arrives(a, path, b));
  EXPECT_FALSE(arrives(a, between_gids(a, 0, unrouted, 0), unrouted));
}

TEST(Subnets, AVirtualFunctionNeedsAGrhInBothDirections) {
  if (rerun_under("--set 1:grh_required=1")) return;
  const Node host = datagram_node(0);
  const Node guest = datagram_node(1);
  EXPECT_EQ(guest.port_attr().flags, IBV_QPF_GRH_REQUIRED);
  EXPECT_EQ(resolve(guest, guest.path_to(host.address())), EINVAL);
  EXPECT_FALSE(arrives(host, guest));
  EXPECT_TRUE(arrives(host, between_gids(host, 0, guest, 0), guest));
}

TEST(Vlans, DoNotReachEachOther) {
  if (rerun_under(
          "--link roce --set 0:gids=v2-ipv4,v2-ipv4@7,v2-link@7,v2-link@8 --set "
          "1:gids=v2-link@7,empty,empty,empty,empty,empty,empty,empty,v2-ipv4@8,v2-ipv4@7")) {
    return;
  }
  const Node a = datagram_node(0);
  const Node b = datagram_node(1);
  EXPECT_TRUE(arrives(a, between_gids(a, 1, b, 9), b));
  EXPECT_TRUE(arrives(a, between_gids(a, 2, b, 0), b));
  EXPECT_FALSE(arrives(a, between_gids(a, 0, b, 9), b));
  EXPECT_FALSE(arrives(a, between_gids(a, 1, b, 8), b));
  EXPECT_FALSE(arrives(a, between_gids(a, 3, b, 0), b));
}

// Only a lower bound on the time is checked, which no load on the machine can break.
TEST(Resolution, ASilentNeighbourBlocksEveryCallAndThenFailsIt) {
  if (rerun_under("--preset gpu-roce --set resolve_timeout=30ms --set 2:isolated=1",
                  {{"blocked_resolutions", 4}, {"address_handles", 1}})) {
    return;
  }
  const Node a(0);
  const Address other_rail = Node(1, {.hca = 1}).address();
  const Address dead = Node(2).address();
  EXPECT_EQ(resolve(a, a.path_to(Node(1).address())), 0);
  a.take_step(IBV_QPS_INIT);
  const auto start = Clock::now();
  for (const Address& peer : {other_rail, dead}) {
    EXPECT_EQ(resolve(a, a.path_to(peer)), ETIMEDOUT);
    auto [attr, mask] = a.step(IBV_QPS_RTR, peer);
    EXPECT_EQ(ibv_modify_qp(a.qp.get(), &attr, mask), ETIMEDOUT);
  }
  EXPECT_GE(Clock::now() - start, 4 * 30ms);
  EXPECT_EQ(a.state(), IBV_QPS_INIT);
}

TEST(Resolution, SucceedsForSomePathsThatLeadNowhere) {
  if (rerun_under("--preset bond --set 1:isolated=1 --set 2:isolated=1 --set 2:subnet=2 "
                  "--set 3:gids=v1-ipv4,v2-ipv6",
                  {{"blocked_resolutions", 0}})) {
    return;
  }
  const Node a = datagram_node(0);
  const auto accepted_but_lost = [&](int own_index, const Node& to, int index) {
    const ibv_ah_attr path = between_gids(a, own_index, to, index);
    return resolve(a, path) == 0 && !arrives(a, path, to);
  };
  EXPECT_TRUE(accepted_but_lost(0, datagram_node(1), 0)) << "link-local RoCE v1";
  EXPECT_TRUE(accepted_but_lost(3, datagram_node(2), 3)) << "behind a router";
  EXPECT_TRUE(accepted_but_lost(3, datagram_node(3), 0)) << "another version of RoCE";
  EXPECT_EQ(resolve(a, between_gids(a, 3, Node(3), 1)), EINVAL);
}

}  // namespace
}  // namespace verbs_test
