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

  // Grants prevent the limit events that would keep the SRQ's level up. If it halved under them,
  // the senders would overrun it.
  void update_grant(hca::Srq& srq) {
    const TimePoint now = clock();
    const std::uint32_t receives = std::min(srq.level.level(), srq.posted() + srq.pool.available());
    const std::uint32_t sharing = senders.count(now);
    grant_bits = (flow::fair_grant(receives, sharing) - 1) << wire::SegmentHeader::kGrantShift;
    if (flow::fair_grant(receives / 2, sharing) < flow::CongestionWindow::kMost)
      srq.level.hold(now);
  }

  flow::ActiveSenders senders;
  Recycler<Flight> flights;
  Recycler<Reassembly> reassemblies;
  std::uint32_t held = 0;  // receive buffers in those
  std::uint32_t grant_bits = (flow::CongestionWindow::kMost - 1)
                             << wire::SegmentHeader::kGrantShift;
  TimerWheel timers;            // by connection id
  bool timers_watched = false;  // a service thread will run them if the application does not
  TimePoint (*clock)() = [] { return Clock::now(); };

 private:
  [[nodiscard]] bool is_read(const memory::Vbuf& vbuf) const {
    return std::any_of(qps_.begin(), qps_.end(),
                       [&vbuf](const hca::SegmentQp* qp) { return qp->reads(vbuf); });
  }

  std::vector<const hca::SegmentQp*> qps_;
  Fifo<memory::Vbuf> lingering_;
};

}  // namespace ibnem::stream
