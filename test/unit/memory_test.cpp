// With no adapters a registration holds nothing, which leaves the pool's and the cache's own logic.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <set>

#include "memory/registration_cache.h"
#include "memory/vbuf_pool.h"

namespace ibnem::memory {
namespace {

struct FullPool : VbufPool {
  FullPool() : VbufPool(PoolShape::fit(1000, 64 << 10)) {
    while (can_grow()) add(std::move(*Slab::create(shape(), {})));
  }
};

TEST(VbufPool, HandsOutDistinctAlignedBuffersUpToItsCap) {
  FullPool pool;
  std::set<std::byte*> seen;
  while (pool.available() > 0) {
    std::byte* data = pool.acquire()->data;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(data) % 64, 0U);
    seen.insert(data);
  }
  EXPECT_EQ(seen.size(), 64U);
  EXPECT_EQ(pool.pinned_bytes(), 64U << 10);
}

TEST(VbufPool, GivesBackOnlyIdleSlabs) {
  FullPool pool;
  std::vector<Vbuf*> held;
  while (pool.available() > 0) held.push_back(pool.acquire());
  for (std::size_t i = 0; i + 1 < held.size(); ++i) pool.release(held[i]);
  EXPECT_TRUE(pool.sweep(0).empty()) << "all were used lately";
  pool.release(pool.acquire());
  EXPECT_EQ(pool.sweep(0).size(), 2U) << "the lowest is busy and the highest holds a buffer";
  pool.release(held.back());
  EXPECT_EQ(pool.sweep(1).size(), 1U);
  EXPECT_EQ(pool.available(), pool.size());
}

TEST(VbufPoolDeathTest, DebugBuildsCatchAWriteToAFreeBuffer) {
  if (!VbufPool::kPoison) GTEST_SKIP() << "needs --enable-debug";
  FullPool pool;
  Vbuf* vbuf = pool.acquire();
  pool.release(vbuf);
  vbuf->data[500] = std::byte{1};
  EXPECT_DEATH(pool.acquire(), "a free vbuf was written to");
}

TEST(PinBudget, KeepsAnEighthForTheQueuesAndForgetsARefusal) {
  verbs::PinBudget budget(800);
  verbs::PinBudget::Charge first = budget.charge(600);
  EXPECT_TRUE(first);
  EXPECT_FALSE(budget.charge(101));
  EXPECT_TRUE(budget.charge(100));
  first.reset();
  EXPECT_TRUE(budget.charge(700));
}

class Cache : public testing::Test {
 protected:
  static constexpr std::size_t kSize = 1 << 20;

  void SetUp() override {
    auto monitor = UnmapMonitor::shared();
    if (!monitor) GTEST_SKIP() << monitor.error().message;
    cache_ = std::make_unique<RegistrationCache>(*monitor, RegistrationCache::Limits{4, kSize},
                                                 counters_);
    pages_ = map(nullptr, MAP_PRIVATE);
  }
  void TearDown() override { munmap(pages_, kSize); }

  static char* map(void* at, int flags) {
    return static_cast<char*>(
        mmap(at, kSize, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0));
  }
  // Looks a range up, and returns whether it was there.
  bool hits(std::size_t offset, std::size_t bytes,
            RegistrationCache::Use use = RegistrationCache::Use::kSource) {
    const std::uint64_t before = counters_.regcache_hits;
    EXPECT_TRUE(cache_->acquire(pages_ + offset, bytes, use, {}));
    return counters_.regcache_hits != before;
  }

  Counters counters_{};
  std::unique_ptr<RegistrationCache> cache_;
  char* pages_ = nullptr;
};

TEST_F(Cache, FindsAContainedRangeWithTheSameRights) {
  EXPECT_FALSE(hits(5000, 100000));
  EXPECT_TRUE(hits(20000, 100));
  EXPECT_FALSE(hits(20000, 100, RegistrationCache::Use::kDestination));
  EXPECT_FALSE(hits(100000, 100000));
  EXPECT_TRUE(hits(5000, 100000)) << "a neighbour that overlaps must not evict it";
}

TEST_F(Cache, EvictsTheLeastRecentlyUsedByCountAndByBytes) {
  for (const int slice : {0, 1, 2, 3, 0, 4}) hits(slice << 16, 100);
  EXPECT_TRUE(hits(0, 100));
  EXPECT_FALSE(hits(1 << 16, 100));
  hits(0, kSize, RegistrationCache::Use::kDestination);
  EXPECT_FALSE(hits(1 << 16, 100));
}

TEST_F(Cache, ForgetsPagesHoweverTheyAreReleased) {
  const std::array<std::function<void()>, 4> releases{
      [&] { madvise(pages_ + 65536, 65536, MADV_DONTNEED); },
      [&] { map(pages_, MAP_PRIVATE | MAP_FIXED); },
      [&] {
        syscall(SYS_munmap, pages_, kSize);
        map(pages_, MAP_PRIVATE | MAP_FIXED);
      },
      [&] {
        void* moved =
            mremap(pages_, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, map(nullptr, MAP_PRIVATE));
        ASSERT_NE(moved, MAP_FAILED) << "watching a part must not have split the mapping";
        map(pages_, MAP_PRIVATE | MAP_FIXED);
        munmap(moved, kSize);
      }};
  hits(0, 200000);
  for (const auto& release : releases) {
    ASSERT_TRUE(hits(0, 200000));
    release();
    EXPECT_FALSE(hits(0, 200000));
  }
  EXPECT_EQ(counters_.regcache_invalidations, releases.size());
}

TEST_F(Cache, ForgetsEverythingWhenItHasMissedEvents) {
  hits(0, 100);
  madvise(pages_, 4096, MADV_DONTNEED);
  for (int event = 0; event < 2000; ++event) madvise(pages_ + kSize / 2, 4096, MADV_DONTNEED);
  EXPECT_FALSE(hits(0, 100));
}

TEST_F(Cache, KeepsNothingWhoseReleaseItCannotSee) {
  map(pages_, MAP_SHARED | MAP_FIXED);
  hits(0, 100);
  EXPECT_FALSE(hits(0, 100));
}

TEST_F(Cache, AForkedChildDoesNotKeepTheWatchAlive) {
  hits(0, 100);
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const pid_t child = fork();
  char byte = 0;
  if (child == 0) _exit(read(ends[0], &byte, 1) == 1 ? 0 : 1);
  cache_.reset();
  map(pages_, MAP_PRIVATE | MAP_FIXED);  // would wait for a monitor that has gone
  ASSERT_EQ(write(ends[1], &byte, 1), 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace ibnem::memory
