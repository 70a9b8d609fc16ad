// Finding a process whose business card is out of date.
#include "network.h"

namespace ibnem::connection {
namespace {

// b will move, and a has only its old card.
class Moving : public TwoNodes {
 protected:
  Moving() {
    for (Node& node : nodes) {
      node.directory.names.on_card_written();
      for (Node* server : {&first, &second}) {
        if (server != &node) node.directory.names.add_server(server->card());
      }
    }
  }
  static void move(Node& node) {
    node.change_port(0, [](wire::PortAddress& port) { port.lid += 5000; });
  }
  bool reaches_b(Node& from) {
    from.host.send(*from.open(old_card, b.cm.rank).stream, "found");
    advance(20s);
    return !b.host.apps.empty() && b.host.apps.back().received == "found";
  }

  Node& first = add();
  Node& second = add();
  const wire::Identity old_card = b.card();
};

TEST_F(Moving, NothingIsSaidWhileAllIsWell) {
  EXPECT_TRUE(reaches_b(a));
  EXPECT_EQ(sent(Type::kMoved).size() + sent(Type::kSeek).size(), 0U);
}

TEST_F(Moving, AServerIsToldAndNeedNotAsk) {
  move(b);
  settle();
  EXPECT_TRUE(reaches_b(first));
  EXPECT_EQ(std::tuple(sent(Type::kMoved).size(), sent(Type::kSeek).size()), std::tuple(2U, 0U));
}

TEST_F(Moving, AnyOtherRankAsksAndOneServerIsEnough) {
  first.stopped = true;
  move(b);
  EXPECT_TRUE(reaches_b(a));
  EXPECT_FALSE(sent(Type::kFound).empty());
}

TEST_F(Moving, AServerThatHasMovedTooIsFoundThroughAnother) {
  move(first);
  move(b);
  advance(5s);
  second.stopped = true;
  EXPECT_TRUE(reaches_b(first));
}

TEST_F(Moving, BothEndsOfAConnectionMayMoveAtOnce) {
  fake::App& app = introduce(a, b);
  move(a);
  move(b);
  EXPECT_TRUE(flows(app, 20s));
}

TEST_F(Moving, NewsIsRepeatedUntilItIsHeardButNotForEver) {
  lose_all(Type::kMoved);
  first.stopped = true;
  move(b);
  advance(3s);
  lose_none();
  EXPECT_TRUE(reaches_b(a));
  advance(60s);
  const std::size_t announcements = sent(Type::kMoved).size();
  advance(60s);
  EXPECT_EQ(sent(Type::kMoved).size(), announcements);
}

}  // namespace
}  // namespace ibnem::connection
