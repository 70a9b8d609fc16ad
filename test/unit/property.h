#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstdint>
#include <random>

// Runs `property` on many generators. RapidCheck chooses their seeds, and reports one that fails.
template <typename Property>
void for_all_seeds(Property property) {
  EXPECT_TRUE(rc::check([&] {
    std::mt19937 random(*rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint32_t>()));
    property(random);
    RC_ASSERT(!testing::Test::HasFailure());
  }));
}
