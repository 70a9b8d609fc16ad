// The watch list, on a model of the kernel's mappings.
#include "memory/watch_list.h"

#include <algorithm>
#include <bitset>
#include <span>

#include "property.h"
#include "support/system.h"

namespace ibnem::memory {
namespace {

Range pages(std::size_t first, std::size_t count) {
  return {first * page_size(), (first + count) * page_size()};
}

TEST(RangeSet, HoldsWhatABitmapWould) {
  for_all_seeds([](std::mt19937& random) {
    constexpr std::size_t kAddresses = 40;
    RangeSet set;
    std::bitset<kAddresses> model;
    for (int step = 0; step < 100; ++step) {
      const std::uintptr_t start = random() % kAddresses;
      const Range range{start, start + 1 + random() % (kAddresses - start)};
      const auto bits = ~std::bitset<kAddresses>() >> (kAddresses - range.size()) << start;
      EXPECT_EQ(set.contains(range), (model & bits) == bits);
      if (random() % 2 == 0) {
        set.add(range);
        model |= bits;
      } else if (random() % 2 == 0) {
        set.remove(range);
        model &= ~bits;
      }
    }
  });
}

// Each page is unmapped, or has the number of its mapping. As in the kernel, a mapping ends where
// its pages begin or cease to be watched.
class Watching : public testing::Test {
 protected:
  struct Page {
    int mapping = 0;
    Mapping::Kind kind = Mapping::Kind::kAnonymous;
    bool watched = false;
    bool operator==(const Page&) const = default;
  };

  std::span<Page> pages_of(Range range) {
    return std::span(memory_).subspan(range.start / page_size(), range.size() / page_size());
  }
  void map(Range range, Mapping::Kind kind = Mapping::Kind::kAnonymous) {
    std::ranges::fill(pages_of(range), Page{++mappings_, kind});
  }
  bool watched(Range range) { return std::ranges::all_of(pages_of(range), &Page::watched); }

  Mappings find(Range range) {
    ++looks_;
    Mappings found{.cost = cost_};
    for (std::size_t page = range.start / page_size(); page < range.end / page_size();) {
      const Page like = memory_[page];
      if (like.mapping == 0) return {.cost = cost_};
      std::size_t first = page;
      while (first > 0 && memory_[first - 1] == like) --first;
      while (memory_[page] == like) ++page;
      found.under.push_back({pages(first, page - first), like.kind, true});
    }
    return found;
  }
  bool watch(Range range) {
    if (meanwhile_) std::exchange(meanwhile_, {})();
    for (Page& page : pages_of(range)) page.watched = page.mapping != 0;
    return true;
  }

  std::array<Page, 100> memory_;
  int mappings_ = 0;
  std::size_t cost_ = 1;
  std::size_t looks_ = 0;
  std::uintptr_t heap_end_ = 0;
  std::optional<FileImage> image_;
  std::function<void()> meanwhile_;
  WatchList list_{{[this](Range range) { return find(range); },
                   [this](std::uintptr_t) { return image_; }, [this] { return heap_end_; },
                   [this](Range range) { return watch(range); }}};
};

TEST_F(Watching, TakesAWholeMappingAndLooksAgainOnlyOnceItIsUnmapped) {
  map(pages(10, 20));
  EXPECT_TRUE(list_.cover(pages(12, 2)));
  EXPECT_TRUE(watched(pages(10, 20)));
  looks_ = 0;
  EXPECT_TRUE(list_.cover(pages(25, 5)));
  EXPECT_EQ(looks_, 0U);

  map(pages(25, 5));
  list_.on_unmapped(pages(25, 5));
  EXPECT_TRUE(list_.cover(pages(10, 15)));
  EXPECT_EQ(looks_, 0U);
  EXPECT_TRUE(list_.cover(pages(20, 10)));
  EXPECT_TRUE(watched(pages(10, 20)));
}

TEST_F(Watching, AHoleThatAnotherThreadMakesMeanwhileIsNotTakenForWatched) {
  map(pages(10, 20));
  meanwhile_ = [&] { std::ranges::fill(pages_of(pages(20, 5)), Page{}); };
  EXPECT_TRUE(list_.cover(pages(12, 2)));
  map(pages(20, 5));
  ASSERT_FALSE(watched(pages(20, 5)));
  EXPECT_TRUE(list_.cover(pages(20, 5)));
  EXPECT_TRUE(watched(pages(20, 5)));
}

TEST_F(Watching, RefusesSharedMemoryFilesAndHoles) {
  map(pages(10, 5));
  map(pages(15, 5), Mapping::Kind::kShared);
  map(pages(30, 5), Mapping::Kind::kPrivateFile);
  for (const Range range : {pages(12, 5), pages(15, 2), pages(8, 4), pages(30, 2)}) {
    EXPECT_FALSE(list_.cover(range));
  }
  EXPECT_TRUE(std::ranges::none_of(memory_, &Page::watched));
}

TEST_F(Watching, ALongMapIsReadNoFasterThanMissesPayForIt) {
  constexpr std::size_t kMisses = 100'000;
  map(pages(10, 5), Mapping::Kind::kShared);
  map(pages(20, 5));
  cost_ = 10'000;
  for (std::size_t miss = 0; miss < kMisses; ++miss) list_.cover(pages(10, 1));
  EXPECT_LT(looks_ * cost_, WatchList::kMostCredit + 10 * kMisses);

  for (std::size_t miss = 0; miss < kMisses && !list_.cover(pages(20, 1)); ++miss) {
    list_.cover(pages(10, 1));
  }
  EXPECT_TRUE(watched(pages(20, 5))) << "the shared buffer must not use up every look";
}

TEST_F(Watching, TheHeapsLastPageIsSparedUnlessABufferStaysThere) {
  map(pages(10, 20));
  heap_end_ = pages(10, 20).end;
  EXPECT_TRUE(list_.cover(pages(12, 2)));
  EXPECT_TRUE(watched(pages(10, 19)));
  EXPECT_FALSE(list_.cover(pages(25, 5)));
  EXPECT_FALSE(watched(pages(29, 1)));
  EXPECT_TRUE(list_.cover(pages(25, 5)));
  EXPECT_TRUE(watched(pages(29, 1)));
}

TEST_F(Watching, AStaticArrayNeedsItsProgramOrAnonymousPagesBehindIt) {
  map(pages(10, 5), Mapping::Kind::kPrivateFile);
  map(pages(15, 5));
  image_ = {pages(10, 5), true};
  EXPECT_TRUE(list_.cover(pages(11, 2)));
  image_->of_program = false;
  EXPECT_FALSE(list_.cover(pages(11, 2)));
  EXPECT_TRUE(list_.cover(pages(14, 3)));
  EXPECT_TRUE(watched(pages(15, 5)));
}

}  // namespace
}  // namespace ibnem::memory
