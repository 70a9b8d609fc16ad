// What the streams that run on datagrams have in common, and what each borrows while it is busy.
#pragma once

#include "flow/congestion.h"
#include "flow/scoreboard.h"
#include "hca/segment_qp.h"
#include "support/fifo.h"
#include "support/recycler.h"
#include "support/timer_wheel.h"

namespace ibnem::stream {

// A sender's segments, until all have been acknowledged.
struct Flight {
  struct Segment {
    const memory::Vbuf* packet;  // freed once the peer has all of that packet, by any path
    std::uint32_t sequence;      // the packet's
    std::uint32_t flags;         // likewise
    std::uint32_t offset;
    std::uint32_t end;  // of the packet
  };

  flow::Scoreboard board;
  Segment rest{};  // of a packet that is partly sent; null if there is none
  bool solicited = false;
  bool requested = false;        // an acknowledgement, since the flight began
  std::uint32_t last_asked = 0;  // the number after the last that requested one
  std::uint32_t recovery = 0;    // a loss before this number has already shrunk the window
  std::uint32_t timed = 0;       // an acknowledgement past it, or an answer, ends a round trip
  TimePoint timed_at = kNever;
  std::array<Segment, flow::Scoreboard::kSize> segments{};  // by number
};

// A receiver's segments that cannot be passed on yet.
struct Reassembly {
  memory::Vbuf* partial = nullptr;  // the start of a packet
  std::uint32_t early = 0;          // a bit for each, from the one expected
  std::array<memory::Vbuf*, wire::SegmentHeader::kWindow> segments{};  // by number
};

class Segments {
 public:
  void add_qp(const hca::SegmentQp& qp) {
    if (std::find(qps_.begin(), qps_.end(), &qp) == qps_.end()) qps_.push_back(&qp);
  }
  // For a packet that the peer does not have. Its segments may still be in a send queue, and must
  // not leave with another packet's bytes.
  void release_when_sent(memory::Vbuf& vbuf) {
    if (is_read(vbuf)) {
      lingering_.push(&vbuf);
    } else {
      memory::release(vbuf);
    }
  }
  void on_sends_complete() {
    for (Fifo<memory::Vbuf> rest = lingering_.take_all(); !rest.empty();) {
      release_when_sent(*rest.pop());
    }
  }

  // For a sender that has asked for an acknowledgement, and so uses its grant. Its stream keeps the
  // period in which it was last counted.
  std::uint8_t count_sender(std::uint8_t counted_in) {
    if (counted_in != period_) ++senders_;
    return period_;
  }
  void update_grant(std::uint32_t receives) {
    if (const TimePoint now = clock(); now >= period_ends_) {
      earlier_senders_ = now < period_ends_ + kPeriod ? senders_ : 0;
      senders_ = 0;
      period_ = period_ % UINT8_MAX + 1;
      period_ends_ = now + kPeriod;
    }
    grant_bits = (flow::fair_grant(receives, std::max(senders_, earlier_senders_)) - 1)
                 << wire::SegmentHeader::kGrantShift;
  }

  Recycler<Flight> flights;
  Recycler<Reassembly> reassemblies;
  std::uint32_t held = 0;  // receive buffers in those
  std::uint32_t grant_bits = (flow::CongestionWindow::kMost - 1)
                             << wire::SegmentHeader::kGrantShift;
  TimerWheel timers;            // by connection id
  bool timers_watched = false;  // a service thread will run them if the application does not
  TimePoint (*clock)() = [] { return Clock::now(); };

 private:
  static constexpr Duration kPeriod = 250ms;

  [[nodiscard]] bool is_read(const memory::Vbuf& vbuf) const {
    return std::any_of(qps_.begin(), qps_.end(),
                       [&vbuf](const hca::SegmentQp* qp) { return qp->reads(vbuf); });
  }

  std::vector<const hca::SegmentQp*> qps_;
  Fifo<memory::Vbuf> lingering_;
  TimePoint period_ends_{};
  std::uint32_t senders_ = 0;  // in this period
  std::uint32_t earlier_senders_ = 0;
  std::uint8_t period_ = 1;  // never 0
};

}  // namespace ibnem::stream
