// The two halves of a stream's flow control. All counters are cumulative and wrap.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ibnem::flow {

// How far `a` is ahead of `b`; negative if it is behind.
inline std::int32_t lead(std::uint32_t a, std::uint32_t b) {
  return static_cast<std::int32_t>(a - b);
}

class SendWindow {
 public:
  explicit SendWindow(std::uint32_t first = 0) : next_(first), acked_(first), consumed_(first) {}

  void set_size(std::uint32_t packets) { size_ = packets; }
  [[nodiscard]] bool has_credit() const { return next_ - consumed_ < size_; }
  // One credit beyond the window is for control packets, so that undelivered data never holds them.
  [[nodiscard]] bool has_control_credit() const { return next_ - consumed_ <= size_; }
  // Spends a credit, and returns the packet's sequence number.
  std::uint32_t take() { return next_++; }
  [[nodiscard]] std::uint32_t sent() const { return next_; }
  [[nodiscard]] std::uint32_t credits() const { return size_ - std::min(size_, next_ - consumed_); }
  [[nodiscard]] std::uint32_t unacknowledged() const { return next_ - acked_; }

  [[nodiscard]] bool is_acknowledged(std::uint32_t sequence) const {
    return lead(sequence, acked_) < 0;
  }

  // False for counters that no honest peer could state. Old ones are merely ignored.
  [[nodiscard]] bool plausible(std::uint32_t received, std::uint32_t consumed) const {
    return lead(received, next_) <= 0 && lead(consumed, received) <= 0;
  }
  // Returns how many more packets are now acknowledged.
  std::uint32_t update(std::uint32_t received, std::uint32_t consumed) {
    if (lead(consumed, consumed_) > 0) consumed_ = consumed;
    const std::uint32_t newly = std::max(lead(received, acked_), 0);
    acked_ += newly;
    return newly;
  }

 private:
  std::uint32_t size_ = 0;
  std::uint32_t next_;
  std::uint32_t acked_;
  std::uint32_t consumed_;
};

class ReceiveWindow {
 public:
  enum class Verdict { kAccept, kRepeat, kViolation };

  explicit ReceiveWindow(std::uint32_t first = 0)
      : received_(first), consumed_(first), told_received_(first), told_consumed_(first) {}

  void set_size(std::uint32_t packets) {
    size_ = packets;
    batch_ = std::max(packets / 2, 1U);
  }

  // A gap, or a packet with no credit, is a violation.
  Verdict accept(std::uint32_t sequence) {
    if (sequence == received_ && received_ - consumed_ < size_) {
      ++received_;
      return Verdict::kAccept;
    }
    return lead(sequence, received_) < 0 ? Verdict::kRepeat : Verdict::kViolation;
  }
  // A control packet is consumed as it arrives, and may lie one beyond the window.
  Verdict accept_control(std::uint32_t sequence) {
    if (sequence != received_) {
      return lead(sequence, received_) < 0 ? Verdict::kRepeat : Verdict::kViolation;
    }
    ++received_;
    ++consumed_;
    return Verdict::kAccept;
  }
  // For the next packet, when all before it are consumed. Returns false for any other.
  bool accept_and_consume(std::uint32_t sequence) {
    if (sequence != received_ || received_ != consumed_) return false;
    consumed_ = ++received_;
    return true;
  }
  void consume(std::uint32_t packets) { consumed_ += packets; }
  void request_ack() { requested_ = true; }

  // Whether there is anything to tell, and whether it is worth a packet of its own.
  [[nodiscard]] bool owes() const {
    return received_ != told_received_ || consumed_ != told_consumed_;
  }
  [[nodiscard]] bool ack_due() const {
    return requested_ || received_ - told_received_ >= batch_ ||
           consumed_ - told_consumed_ >= batch_;
  }
  void mark_told() {
    told_received_ = received_;
    told_consumed_ = consumed_;
    requested_ = false;
  }

  [[nodiscard]] std::uint32_t received() const { return received_; }
  [[nodiscard]] std::uint32_t consumed() const { return consumed_; }

 private:
  std::uint32_t received_;
  std::uint32_t consumed_;
  std::uint32_t told_received_;
  std::uint32_t told_consumed_;
  std::uint16_t size_ = 0;
  std::uint16_t batch_ = 1;
  bool requested_ = false;
};

}  // namespace ibnem::flow
