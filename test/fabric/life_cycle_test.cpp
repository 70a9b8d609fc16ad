// Opening, binding and closing streams.
#include <gtest/gtest.h>

#include <filesystem>

#include "node.h"

namespace fabric {
namespace {

std::ptrdiff_t entries(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(LifeCycle, SimultaneousOpensMakeOneStreamAndAReopenedOneIsNew) {
  Node a(0);
  Node b(1);
  const std::uint64_t idle_qps = a.counter("queue_pairs");
  for (unsigned round = 1; round <= 5; ++round) {
    ASSERT_TRUE(exchange(a, b));
    ASSERT_EQ(a.ends.size() + b.ends.size(), 2 * round);
    ibnem_close(a.ends.back().stream, IBNEM_CLOSE);
    ibnem_close(b.ends.back().stream, IBNEM_CLOSE);
    ASSERT_TRUE(run_until({&a, &b}, [&] { return a.ends.back().ended && b.ends.back().ended; }));
    EXPECT_EQ(a.ends.back().cause + b.ends.back().cause, "");
    EXPECT_EQ(a.counter("connections"), round);
    EXPECT_EQ(a.counter("queue_pairs"), idle_qps);
  }
}

TEST(LifeCycle, OpeningAloneConnectsNothing) {
  Node a(0);
  Node b(1);
  ibnem_close(a.to(b).stream, IBNEM_CLOSE);
  ASSERT_TRUE(run_until({&a, &b}, [&] { return a.ends[0].ended; }));
  EXPECT_EQ(a.counter("connections") + b.ends.size(), 0U);
  EXPECT_TRUE(exchange(a, b));
}

TEST(LifeCycle, EndsThatHaveCountedDifferentlyStillMeetOnOneStream) {
  Node a(0);
  Node b(1);
  for (int unused = 0; unused < 3; ++unused) ibnem_close(a.open(b.card, -1).stream, IBNEM_FORGET);
  EXPECT_TRUE(exchange(a, b));
  EXPECT_EQ(b.ends.size(), 1U);
}

TEST(LifeCycle, FinalizeDeliversEverythingAndFreesEverything) {
  Node b(1);
  const auto descriptors = entries("/proc/self/fd");
  const auto threads = entries("/proc/self/task");
  Node a(0);
  for (unsigned i = 0; i < 40; ++i) a.to(b).send(pattern(5000, i));
  a.finalize();
  ASSERT_TRUE(run_until({&b}, [&] { return !b.ends.empty() && b.ends[0].ended; }));
  EXPECT_TRUE(b.ends[0].received == a.ends[0].sent);
  EXPECT_EQ(entries("/proc/self/fd"), descriptors);
  EXPECT_TRUE(run_until({}, [&] { return entries("/proc/self/task") == threads; }));
}

TEST(LifeCycle, AStreamWaitsUntilItCanBeBound) {
  Node a(0);
  Node b(1);
  b.binding = IBNEM_BIND_LATER;
  a.to(b).send("early");
  ASSERT_TRUE(run_until({&a, &b}, [&] { return b.counter("packets_received") == 1; }));
  b.binding = IBNEM_BOUND;
  ASSERT_TRUE(run_until({&b}, [&] { return b.received_from(a) == "early"; }));
  EXPECT_EQ(b.ends[0].caller.group, ibnem_group_hash("fabric"));
}

TEST(LifeCycle, ARefusedStreamEndsAtItsOpener) {
  Node a(0);
  Node b(1);
  b.binding = IBNEM_REFUSED;
  a.to(b).send("unwanted");
  ASSERT_TRUE(run_until({&a, &b}, [&] { return a.ends[0].ended; }));
  EXPECT_NE(a.ends[0].cause.find("rank 1"), std::string::npos);
}

TEST(LifeCycle, ConnectedStreamsStandBesideTheOrdinaryOne) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  a.connect(b, 7).send("to seven");
  a.connect(a, 8).send("to itself");
  ASSERT_TRUE(run_until({&a, &b}, [&] {
    return b.ends.back().received == "to seven" && a.ends.back().received == "to itself";
  }));
  EXPECT_TRUE(b.ends.back().caller.by_connect != 0 && b.ends.back().caller.tag == 7);
  EXPECT_TRUE(exchange(a, b));
}

TEST(LifeCycle, AHandshakeWithTheWrongCookieIsRefused) {
  Node a(0, {{"RECOVERY_TIMEOUT", "1"}});
  Node b(1);
  std::string card = b.card;
  card[2] = card[2] == '0' ? '1' : '0';
  const Op& op = a.open(card, 1).send("hello");
  ASSERT_TRUE(run_until({&a, &b}, [&] { return a.ends[0].ended; }));
  EXPECT_EQ(op.result, IBNEM_FAILED);
  EXPECT_NE(a.ends[0].cause.find("another process answers"), std::string::npos);
  EXPECT_GT(b.counter("handshakes_refused"), 0U);
  EXPECT_TRUE(b.ends.empty());
  EXPECT_THROW(a.open("ff" + b.card.substr(2), 1), std::runtime_error) << "another version";
}

TEST(LifeCycle, AShortCardListsFewerPortsAndStillConnects) {
  Node a(0);
  Node b(1);
  std::string card(b.card.size(), 0);
  ASSERT_EQ(ibnem_write_card(b.endpoint(), card.data(), 10), 0);
  ASSERT_EQ(ibnem_write_card(b.endpoint(), card.data(), card.size() - 1), 1);
  a.open(card.c_str(), 1).send("hello");
  EXPECT_TRUE(run_until({&a, &b}, [&] { return b.received_from(a) == "hello"; }));
}

// Run with few queue pairs to an adapter.
TEST(FewPairs, TheOtherStreamsRunOnDatagrams) {
  std::deque<Node> nodes;
  for (int rank = 0; rank < 8; ++rank) nodes.emplace_back(rank);
  for (int round = 0; round < 2; ++round) {
    for (Node& from : nodes) {
      for (Node& to : nodes) {
        if (&from != &to) from.to(to).send(pattern(20000, round));
      }
    }
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j) ASSERT_TRUE(exchange(nodes[i], nodes[j]));
    }
  }
  EXPECT_GT(nodes[0].counter("datagrams_sent"), 0U);
  EXPECT_EQ(nodes[0].counter("connections"), 7U);
}

}  // namespace
}  // namespace fabric
