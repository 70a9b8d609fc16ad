// The life cycle of one queue pair's connection, and the epochs that order its handshakes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace ibnem::connection {

enum class State : std::uint8_t {
  kDown,           // no QP, and no need of one
  kConnecting,     // a request is out
  kAccepting,      // a reply is out; the QP may receive but not send
  kUp,             // the QP carries traffic, or segments do
  kError,          // the QP broke, and a new one is due
  kDisconnecting,  // the stream has said goodbye
};

constexpr bool is_legal(State from, State to) {
  constexpr std::array<std::array<bool, 6>, 6> kTransitions{{
      // to: down, connecting, accepting, up, error, disconnecting
      {true, true, true, false, false, true},     // from down
      {true, true, true, true, true, true},       // from connecting
      {true, true, true, true, true, true},       // from accepting
      {true, true, true, false, true, true},      // from up
      {true, true, true, false, false, true},     // from error
      {true, false, false, false, false, false},  // from disconnecting
  }};
  return kTransitions[static_cast<int>(from)][static_cast<int>(to)];
}

// The leader proposes odd epochs and the other end even ones. So two simultaneous requests never
// tie, and the rule that a newer epoch replaces a stale QP settles them too.
class Epochs {
 public:
  void propose(bool leader) {
    current_ = (highest_ / 2 + 1) * 2 + (leader ? 1 : 0);
    highest_ = current_;
  }
  [[nodiscard]] bool admits(std::uint32_t requested, bool connecting) const {
    return requested > settled_ && (!connecting || requested > current_);
  }
  void settle(std::uint32_t epoch) {
    current_ = settled_ = epoch;
    highest_ = std::max(highest_, epoch);
  }
  [[nodiscard]] std::uint32_t current() const { return current_; }

 private:
  std::uint32_t current_ = 0;
  std::uint32_t settled_ = 0;  // the highest that both ends have had
  std::uint32_t highest_ = 0;
};

}  // namespace ibnem::connection
