#pragma once

#include "flow/credit_window.h"
#include "stream/segment_receiver.h"

namespace ibnem::stream {

// The receiving half of a stream: the order of packets, those that await delivery, and the return
// of their credits.
class RxQueue {
 public:
  using Verdict = flow::ReceiveWindow::Verdict;

  // If a data packet is the next one, takes its vbuf into the backlog.
  Verdict accept_data(const wire::PacketHeader& header, memory::Vbuf& vbuf) {
    const Verdict verdict = heed(header, window.accept(header.sequence));
    if (verdict == Verdict::kAccept) backlog_.push(&vbuf);
    return verdict;
  }
  // A control packet is acted on at once, so its credit comes back with no poll.
  Verdict accept_control(const wire::PacketHeader& header) {
    return heed(header, window.accept_control(header.sequence));
  }
  // Accepts and consumes a packet that is about to be delivered, if nothing stands before it.
  bool accept_at_once(std::uint32_t sequence) { return window.accept_and_consume(sequence); }

  [[nodiscard]] bool has_backlog() const { return !backlog_.empty(); }
  Fifo<memory::Vbuf> take_backlog() { return backlog_.take_all(); }
  // Frees what take_backlog() returned, and with it its credits.
  void delivered(Fifo<memory::Vbuf> packets) {
    while (memory::Vbuf* vbuf = packets.pop()) {
      memory::release(*vbuf);
      window.consume(1);
    }
  }

  SegmentReceiver segments;
  // Every packet that goes the other way states its counters.
  [[no_unique_address]] flow::ReceiveWindow window;

 private:
  Verdict heed(const wire::PacketHeader& header, Verdict verdict) {
    if (verdict == Verdict::kAccept && header.has(wire::PacketHeader::kAckNow)) {
      window.request_ack();
    }
    return verdict;
  }

  Fifo<memory::Vbuf> backlog_;  // received, and not yet delivered
};

}  // namespace ibnem::stream
