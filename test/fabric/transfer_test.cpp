// Packets, credits, buffers and RDMA reads.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <thread>

#include "node.h"

namespace fabric {
namespace {

TEST(Transfer, BytesArriveInOrderWhateverTheirSizeAndSource) {
  Node a(0);
  Node b(1, {{"VBUF_SIZE", "1K"}});  // the pair agrees on the smaller
  std::mt19937 random;
  for (unsigned i = 0; i < 300; ++i) {
    const std::size_t size = 1 + random() % (1U << (i % 17));
    a.to(b).send(pattern(size, i), i % 3 == 0);
  }
  for (std::size_t size = 1000; size < 1030; ++size) a.to(b).send(pattern(size, size));
  ASSERT_TRUE(exchange(a, b));
  EXPECT_GT(a.counter("packets_sent"), a.to(b).sent.size() / 1024);
  EXPECT_EQ(b.counter("packets_rejected") + a.counter("reconnects"), 0U);
}

TEST(Transfer, TwoWayFloodFinishesOnTwoCredits) {
  Node a(0, {{"CREDITS", "2"}});
  Node b(1);
  for (unsigned i = 0; i < 2000; ++i) {
    a.to(b).send(pattern(64, i));
    b.to(a).send(pattern(64, ~i));
  }
  ASSERT_TRUE(exchange(a, b));
  EXPECT_GT(a.counter("credit_stalls"), 500U);
  EXPECT_GT(b.counter("credit_stalls"), 500U);
}

// 127 is the widest window that has immediate headers, whose counters wrap at 256.
TEST(Transfer, FullWindowsArriveWithEitherKindOfHeader) {
  for (const char* credits : {"127", "128"}) {
    const Variables wide{{"CREDITS", credits}, {"VBUF_SIZE", "1K"}};
    Node a(0, wide);
    Node b(1, wide);
    for (unsigned i = 0; i < 2000; ++i) {
      a.to(b).send(pattern(1 + i % 90, i));
      if (i % 300 < 150) b.to(a).send(pattern(8, ~i));
      ASSERT_TRUE(i % 300 != 0 || exchange(a, b));
    }
    ASSERT_TRUE(exchange(a, b));
    EXPECT_GT(a.counter("credit_stalls"), 0U);
    EXPECT_EQ(a.counter("packets_rejected") + b.counter("packets_rejected"), 0U);
  }
}

TEST(Transfer, ServiceThreadsConnectAndSendWhileNobodyPolls) {
  Node a(0);
  Node b(1);
  for (unsigned i = 0; i < 10; ++i) a.to(b).send(pattern(100, i));
  ASSERT_TRUE(run_until({}, [&] { return b.counter("packets_received") == 10; }));
  ASSERT_TRUE(run_until({&b}, [&] { return b.received_from(a) == a.to(b).sent; }));
}

TEST(Transfer, UndeliveredPacketsAreAcknowledgedButEarnNoCredit) {
  Node a(0, {{"CREDITS", "8"}});
  Node b(1);
  for (unsigned i = 0; i < 20; ++i) a.to(b).send(pattern(100, i));
  ASSERT_TRUE(run_until({&a}, [&] { return b.counter("packets_received") == 8; }));
  ASSERT_TRUE(run_until({&a}, [&] { return b.counter("acks_sent") > 0; }));
  EXPECT_FALSE(run_until(
      {&a}, [&] { return a.counter("packets_sent") > 8; }, std::chrono::milliseconds(100)));
  EXPECT_TRUE(exchange(a, b));
}

TEST(Transfer, ABurstSharesPacketsAndItsTailNeedsNoPoll) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  End& from = a.to(b);
  const End& at = b.to(a);
  for (int burst = 0; burst < 5 || (burst < 1000 && a.counter("messages_coalesced") == 0);
       ++burst) {
    for (unsigned i = 0; i < 100; ++i) from.send_eager(i % 40);
    from.send("an ordinary send must not overtake");
    for (unsigned i = 0; i < 25; ++i) from.send_eager(8);
    ASSERT_TRUE(run_until({&b}, [&] { return at.received.size() == from.sent.size(); }));
  }
  EXPECT_TRUE(at.received == from.sent);
  EXPECT_GT(a.counter("messages_coalesced"), 0U);
}

TEST(Transfer, AHeldSenderKeepsItsMessagesAndGoesOnWithNoPoll) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  const std::uint64_t received = a.counter("packets_received");
  ibnem_hold(b.to(a).stream, 0);
  ASSERT_TRUE(run_until({&a}, [&] { return a.counter("packets_received") > received; }));
  const std::uint64_t sent = a.counter("packets_sent");
  a.to(b).order = IBNEM_MESSAGE;
  for (unsigned i = 0; i < 20; ++i) EXPECT_EQ(a.to(b).send(pattern(100, i)).result, IBNEM_PENDING);
  EXPECT_EQ(a.counter("packets_sent"), sent);
  ibnem_resume(b.to(a).stream, 0);
  ASSERT_TRUE(run_until({&b}, [&] { return b.to(a).received == a.to(b).sent; }));
}

TEST(Transfer, AWaitingRankSleepsAndStillReceives) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  for (unsigned i = 0; i < 20; ++i) {
    const std::uint64_t sleeps = b.counter("idle_sleeps");
    std::thread sender([&] {
      EXPECT_TRUE(run_until({}, [&] { return b.counter("idle_sleeps") > sleeps; }));
      a.to(b).send(pattern(100, i));
    });
    while (b.to(a).received.size() < 100 * (i + 2)) b.wait();
    sender.join();
  }
  EXPECT_TRUE(exchange(a, b));
}

TEST(Transfer, SrqGrowsOnLimitEventsAndShrinksUnderATrickle) {
  Node sink(0, {{"SRQ_SIZE", "16"}, {"SRQ_LIMIT", "4"}, {"PINNED_MAX", "4M"}});
  Node a(1);
  Node b(2);
  for (unsigned i = 0; i < 20; ++i) {
    a.to(sink).send(pattern(100, i));
    b.to(sink).send(pattern(100, i));
  }
  ASSERT_TRUE(run_until({&a, &b}, [&] { return sink.counter("packets_received") == 40; }));
  EXPECT_GT(sink.counter("srq_limit_events"), 0U);
  EXPECT_GT(sink.counter("srq_fill_peak"), 16U);
  ASSERT_TRUE(exchange(a, sink) && exchange(b, sink));
  const std::uint64_t pinned = sink.counter("pinned_bytes_peak");
  EXPECT_TRUE(run_until({}, [&] {
    return exchange(a, sink, 1) && sink.counter("srq_posted") <= 16 &&
           sink.counter("pinned_bytes") < pinned;
  }));
}

TEST(Transfer, AnEmptySrqIsOnlyBackPressure) {
  const Variables impatient{{"RECOVERY_TIMEOUT", "1"}};
  Node sink(0, {{"DEVICES", "sim0"},
                {"PINNED_MAX", "256K"},
                {"VBUF_SIZE", "2K"},
                {"RECOVERY_TIMEOUT", "1"}});
  std::deque<Node> senders;
  std::vector<const Node*> polled;
  for (int rank = 1; rank <= 8; ++rank) {
    polled.push_back(&senders.emplace_back(rank, impatient));
    for (unsigned i = 0; i < 30; ++i) senders.back().to(sink).send(pattern(100, i));
  }
  ASSERT_TRUE(run_until(polled, [&] { return sink.counter("srq_posted") == 0; }));
  EXPECT_FALSE(run_until(
      polled, [&] { return senders[0].ends[0].ended; }, std::chrono::milliseconds(1500)));
  for (Node& sender : senders) {
    EXPECT_TRUE(exchange(sender, sink));
    EXPECT_EQ(sender.counter("reconnects"), 0U);
  }
  EXPECT_LE(sink.counter("pinned_bytes_peak"), 256U << 10);
}

TEST(Transfer, AnEmptyPoolQueuesTheSend) {
  Node source(0, {{"PINNED_MAX", "512K"}});
  std::deque<Node> peers;
  for (int rank = 1; rank <= 12; ++rank) ASSERT_TRUE(exchange(source, peers.emplace_back(rank)));
  // On a slow machine, the service thread can free buffers as fast as one round takes them.
  for (int round = 0; round < 100 && source.counter("vbuf_stalls") == 0; ++round) {
    for (unsigned i = 0; i < 20; ++i) {
      for (Node& peer : peers) source.to(peer).send(pattern(100, i));
    }
    for (Node& peer : peers) ASSERT_TRUE(exchange(source, peer));
  }
  EXPECT_GT(source.counter("vbuf_stalls"), 0U);
  EXPECT_LE(source.counter("pinned_bytes_peak"), 512U << 10);
}

TEST(Transfer, GetsReadEveryByte) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  std::uint64_t total = 0;
  for (const std::size_t size : {1, 4097, 65535, 65536, 65537, 131072, 3000001}) {
    EXPECT_TRUE(get_checked(a, b, size)) << size;
    total += size;
  }
  EXPECT_EQ(a.counter("rdma_bytes"), total);
}

TEST(Transfer, AFinishedGetTellsItsSenderThroughAHeldStreamAndWithNoPoll) {
  Node a(0, {{"CREDITS", "2"}});
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  const std::uint64_t received = a.counter("packets_received");
  ibnem_hold(b.to(a).stream, 0);
  ASSERT_TRUE(run_until({&a}, [&] { return a.counter("packets_received") > received; }));
  a.to(b).order = IBNEM_MESSAGE;
  for (unsigned i = 0; i < 5; ++i) a.to(b).send(pattern(100, i));
  Source source(b.to(a), pattern(300000, 1));
  for (source.remote.token = 0; source.remote.token < 3; ++source.remote.token) {
    a.to(b).get(source.remote);
  }
  ASSERT_TRUE(run_until({&b}, [&] { return b.to(a).tokens_read.size() == 3; }));
  EXPECT_LT(b.to(a).received.size(), a.to(b).sent.size());
  ibnem_resume(b.to(a).stream, 0);
  EXPECT_TRUE(exchange(a, b));
}

// Under ThreadSanitizer.
TEST(Transfer, CountersMayBeReadWhileAnotherThreadRegisters) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  std::thread reader([&] {
    EXPECT_TRUE(run_until(
        {}, [&] { return a.counter("regcache_hits") + a.counter("regcache_misses") >= 20; }));
  });
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(get_checked(a, b, 100000));
  reader.join();
}

TEST(Transfer, ManyGetsWaitTheirTurn) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  const Source source(b.to(a), pattern(20000, 1));
  std::vector<const Op*> gets(100);
  for (const Op*& get : gets) get = &a.to(b).get(source.remote);
  for (const Op* get : gets) {
    ASSERT_TRUE(run_until({&a}, [&] { return get->result != IBNEM_PENDING; }));
    EXPECT_TRUE(get->result == IBNEM_OK && get->data == source.data);
  }
}

TEST(Transfer, AGetWithABadRkeyAsksForACopyAndTheStreamLivesOn) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  Source source(b.to(a), pattern(20000, 1));
  for (std::uint32_t& key : source.remote.rkey) key ^= 0x5a5a5a;
  const Op& get = a.to(b).get(source.remote);
  ASSERT_TRUE(run_until({&a, &b}, [&] { return get.result != IBNEM_PENDING; }));
  EXPECT_EQ(get.result, IBNEM_USE_COPY);
  EXPECT_EQ(a.counter("copy_fallbacks"), 1U);
  EXPECT_TRUE(exchange(a, b));
}

TEST(Transfer, ABufferThatCannotBeRegisteredEvictsNoOther) {
  Node a(0);
  Node b(1);
  ASSERT_TRUE(exchange(a, b));
  const auto registers = [&](const void* buffer) {
    ibnem_remote_buffer remote{};
    ibnem_registration* handle =
        ibnem_register(a.endpoint(), a.to(b).stream, buffer, 20000, &remote);
    if (handle != nullptr) ibnem_deregister(handle);
    return handle != nullptr;
  };
  const std::string good = pattern(20000, 1);
  void* bad = mmap(nullptr, good.size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(registers(good.data()));
    EXPECT_FALSE(registers(bad));
  }
  EXPECT_EQ(a.counter("regcache_hits"), 2U);
  munmap(bad, good.size());
}

}  // namespace
}  // namespace fabric
