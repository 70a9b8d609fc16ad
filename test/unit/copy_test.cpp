#include <gtest/gtest.h>
#include <ibnem/copy.h>

#include <algorithm>
#include <random>
#include <vector>

namespace ibnem {
namespace {

TEST(Copy, MovesExactlyItsBytesAtAnyDistanceWithinAPage) {
  constexpr std::size_t kApart = std::size_t{4} * 4096;
  std::vector<unsigned char> before(2 * kApart);
  std::generate(before.begin(), before.end(), std::minstd_rand{});
  for (const std::size_t bytes : {0, 1, 7, 8, 13, 16, 17, 2047, 2048, 2049, 4096, 4097, 8320}) {
    for (const std::size_t distance : {0, 1, 16, 256, 257, 4095}) {
      std::vector<unsigned char> expected = before;
      std::vector<unsigned char> memory = before;
      std::copy_n(before.data(), bytes, &expected[kApart + distance]);
      ibnem_copy(&memory[kApart + distance], memory.data(), bytes);
      EXPECT_TRUE(memory == expected) << bytes << " B, at a distance of " << distance;
    }
  }
}

}  // namespace
}  // namespace ibnem
