#pragma once

#include <chrono>

namespace ibnem {

using Clock = std::chrono::steady_clock;
using TimePoint = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;

inline constexpr TimePoint kNever = TimePoint::max();

}  // namespace ibnem
