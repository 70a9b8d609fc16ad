// Traffic under faults. The suites after the first need the faults that ./run asks the adapter for,
// and go on until the counters show that those have struck.
#include <gtest/gtest.h>
#include <malloc.h>

#include <filesystem>

#include "../saboteur.h"
#include "node.h"

extern "C" [[gnu::weak]] std::size_t __sanitizer_get_current_allocated_bytes();
extern "C" [[gnu::weak]] void __sanitizer_purge_allocator();

namespace fabric {
namespace {

// The adapter then reports a dead path in 7 ms.
const Variables& quick() {
  static const Variables variables{{"ACK_TIMEOUT", "8"}};
  return variables;
}

std::size_t heap_bytes() {
  return __sanitizer_get_current_allocated_bytes != nullptr
             ? __sanitizer_get_current_allocated_bytes()
             : mallinfo2().uordblks;
}

class TwoNodes : public testing::Test {
 protected:
  explicit TwoNodes(const Variables& variables = quick()) : a(0, variables), b(1, variables) {}

  std::uint64_t both(const char* counter) const { return a.counter(counter) + b.counter(counter); }

  // Checked packets both ways, and a read. A fault may turn the read into a request for a copy.
  bool round_of_traffic() {
    const Source source(b.to(a), pattern(300000, ++rounds_));
    a.to(b).send(pattern(20000, rounds_), rounds_ % 2 == 0);
    for (unsigned i = 0; i < 40; ++i) b.to(a).send_eager(i);
    const Op& get = a.to(b).get(source.remote);
    const bool good =
        exchange(a, b) && run_until({&a, &b}, [&] { return get.result != IBNEM_PENDING; }) &&
        (get.result == IBNEM_OK ? get.data == source.data : get.result == IBNEM_USE_COPY);
    if (good) forget_history();
    return good;
  }

  // All that was sent has arrived, so the records can go, with the memory that they grew into.
  void forget_history() {
    for (int pass = 0; pass < 2; ++pass) {
      a.poll();
      b.poll();
    }
    for (End* end : {&a.to(b), &b.to(a)}) {
      std::string().swap(end->sent);
      std::string().swap(end->received);
      std::vector<std::uint32_t>().swap(end->tokens_read);
      while (!end->ops.empty() && end->ops.front().result != IBNEM_PENDING) end->ops.pop_front();
    }
  }

  void traffic_until(const char* counter, std::uint64_t least) {
    bool good = true;
    EXPECT_TRUE(
        run_until({}, [&] { return !(good = round_of_traffic()) || both(counter) >= least; }))
        << counter << " reached only " << both(counter);
    EXPECT_TRUE(good && round_of_traffic());
  }

  Node a;
  Node b;

 private:
  unsigned rounds_ = 0;
};

// The registration cache is kept small, or its filling up would count as a leak.
class Recovery : public TwoNodes {
 protected:
  Recovery() : TwoNodes({{"ACK_TIMEOUT", "8"}, {"REGCACHE_SIZE", "1M"}}) {}

  // ASan keeps freed buffers mapped for a while, and the cache rightly has a record of each mapping
  // that it watches. It drops those at its first use after they have gone.
  std::size_t settled_heap_bytes() {
    if (__sanitizer_purge_allocator != nullptr) __sanitizer_purge_allocator();
    EXPECT_TRUE(round_of_traffic());
    return heap_bytes();
  }
};

TEST_F(Recovery, AThousandRecoveriesLeaveNothingBehind) {
  const auto levels = [&] {
    return std::pair(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}),
                     both("queue_pairs"));
  };
  traffic_until("rail_connections", 2);
  const auto before = levels();
  const std::uint64_t fill = both("srq_fill");
  const std::uint64_t pinned = both("pinned_bytes");
  const std::size_t heap = settled_heap_bytes();
  for (unsigned fault = 0; a.counter("reconnects") < 1000; ++fault) {
    a.to(b).send(pattern(100, fault));
    break_a_pair(fault / 3);
    ASSERT_TRUE(exchange(a, b));
    ASSERT_TRUE(fault % 16 != 0 || round_of_traffic());
  }
  EXPECT_GT(both("replayed_packets"), 0U);
  // A receive that was lost would be counted as posted, and its buffer could never be given back.
  EXPECT_TRUE(run_until({}, [&] {
    return round_of_traffic() && levels() == before && both("pinned_bytes") <= pinned &&
           both("srq_posted") <= both("srq_fill");
  }));
  // The stream may have moved to an adapter with few buffers, whose level traffic keeps raised.
  EXPECT_TRUE(run_until({&a, &b}, [&] { return both("srq_fill") <= fill; }));
  EXPECT_LT(settled_heap_bytes(), heap + 32768);
}

TEST_F(Recovery, NeedsNoCallFromEitherApplication) {
  ASSERT_TRUE(exchange(a, b));
  ASSERT_EQ(break_all_pairs(), 2);
  for (unsigned i = 0; i < 10; ++i) a.to(b).send(pattern(100, i));
  ASSERT_TRUE(run_until({}, [&] { return b.counter("packets_received") == 11; }));
  EXPECT_TRUE(exchange(a, b));
  EXPECT_GT(both("reconnects"), 0U);
}

TEST_F(Recovery, FinalizeOutlivesAFault) {
  ASSERT_TRUE(exchange(a, b));
  ASSERT_EQ(break_all_pairs(), 2);
  a.to(b).send(pattern(50000, 1));
  a.finalize();
  ASSERT_TRUE(run_until({&b}, [&] { return b.ends[0].ended; }));
  EXPECT_TRUE(b.ends[0].received == a.ends[0].sent);
  EXPECT_GT(b.counter("reconnects"), 0U);
}

TEST(ForcedMigration, HappensEverySoManyPackets) {
  Node a(0, {{"APM_TEST_INTERVAL", "10"}});
  Node b(1);
  EXPECT_TRUE(run_until({}, [&] { return !exchange(a, b) || b.counter("path_migrations") >= 20; }));
  EXPECT_GE(a.counter("path_migrations"), 20U);
  EXPECT_TRUE(exchange(a, b));
  EXPECT_EQ(a.counter("reconnects"), 0U);
}

using PathDown = TwoNodes;
TEST_F(PathDown, IsSurvivedByMigration) {
  traffic_until("path_migrations", 10);
  EXPECT_GE(both("path_rearms"), 10U);
}

using Reconnect = TwoNodes;
TEST_F(Reconnect, Repeatedly) {
  traffic_until("reconnects", 10);
}

using AdapterReset = TwoNodes;
TEST_F(AdapterReset, Repeatedly) {
  traffic_until("adapter_resets", 3);
}

using PortReturns = TwoNodes;
TEST_F(PortReturns, AndCarriesTrafficAgain) {
  traffic_until("path_returns", 1);
}

// Host 1 loses all its ports for longer than the timeout, while its process lives on.
TEST(CutOff, APeerIsGivenUpForGoodAndOthersAreNot) {
  const Variables impatient{{"ACK_TIMEOUT", "8"}, {"RECOVERY_TIMEOUT", "1"}};
  Node a(0, impatient);
  Node b(1, {{"RECOVERY_TIMEOUT", "600"}});
  Node c(2, impatient);
  Node silent(3, impatient);
  End& to_b = a.to(b);
  const End& watched = silent.to(b);
  ASSERT_TRUE(exchange(a, c));
  const Source source(b.to(a), pattern(100000, 1));
  ASSERT_TRUE(run_until({&a, &b}, [&] {
    if (to_b.ops.empty() || to_b.ops.back().result == IBNEM_OK) to_b.send("until the cut");
    return b.counter("async_events") >= 2 && to_b.ops.back().result == IBNEM_PENDING;
  }));
  const Op& get = to_b.get(source.remote);
  ASSERT_TRUE(run_until({&a, &silent}, [&] { return to_b.ended; }));
  EXPECT_EQ(get.result, IBNEM_FAILED);
  EXPECT_EQ(to_b.ops[to_b.ops.size() - 2].result, IBNEM_FAILED);
  EXPECT_NE(to_b.cause.find("gave up on rank 1"), std::string::npos) << to_b.cause;
  EXPECT_TRUE(exchange(a, c));

  ASSERT_TRUE(run_until({&a, &b}, [&] { return b.ends[0].ended; })) << "once its ports are back";
  EXPECT_NE(b.ends[0].cause.find("given it up"), std::string::npos) << b.ends[0].cause;
  silent.poll();
  EXPECT_FALSE(watched.ended) << "it only waited";
}

}  // namespace
}  // namespace fabric
