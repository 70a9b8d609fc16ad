#pragma once

#include <array>
#include <cstdint>

#include "support/debug.h"

namespace ibnem::stream {

enum class Phase : std::uint8_t {
  kOpen,
  kClosing,    // it ends once the peer has acknowledged all that was sent
  kAbandoned,  // it ends without waiting for that
  kDraining,   // its connections are over, but an adapter may still touch its buffers
  kEnded,      // its QPs are destroyed, and its operations have failed
  kReleased,   // the caller has been told, and it can be removed
};

constexpr bool is_legal(Phase from, Phase to) {
  constexpr std::array<std::array<bool, 6>, 6> kTransitions{{
      // to: open, closing, abandoned, draining, ended, released
      {false, true, true, true, false, false},     // from open
      {false, false, true, true, false, false},    // from closing
      {false, false, false, true, false, false},   // from abandoned
      {false, false, false, false, true, false},   // from draining
      {false, false, false, false, false, true},   // from ended
      {false, false, false, false, false, false},  // from released
  }};
  return kTransitions[static_cast<int>(from)][static_cast<int>(to)];
}

// A stream's phase, which only moves as the table allows.
class Lifecycle {
 public:
  [[nodiscard]] Phase phase() const { return phase_; }
  // Whether it can still carry anything.
  [[nodiscard]] bool live() const { return phase_ < Phase::kDraining; }

  void enter(Phase next) {
    IBNEM_ASSERT(is_legal(phase_, next));
    phase_ = next;
  }
  // For a move that another thread may have overtaken. Returns whether it was made.
  bool try_enter(Phase next) {
    if (!is_legal(phase_, next)) return false;
    phase_ = next;
    return true;
  }

 private:
  Phase phase_ = Phase::kOpen;
};

}  // namespace ibnem::stream
