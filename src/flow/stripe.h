#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace ibnem::flow {

// Below this a second work request costs more than it saves.
inline constexpr std::size_t kLeastStriped = 128 << 10;

// The most that one QP takes of a transfer, given its share of the speed of them all. It is rounded
// up, so that a piece for each covers the transfer.
inline std::size_t stripe_bytes(std::size_t bytes, double share, bool others_are_open) {
  constexpr std::size_t kUnit = 4096;
  // While other transfers keep the QPs busy, cutting one up only adds work requests.
  constexpr std::size_t kLeastPieceWhenBusy = 1 << 20;
  if (bytes < kLeastStriped) return bytes;
  const auto units =
      static_cast<std::size_t>(std::ceil(static_cast<double>(bytes) * share / kUnit));
  return std::max(units * kUnit, others_are_open ? kLeastPieceWhenBusy : kUnit);
}

}  // namespace ibnem::flow
