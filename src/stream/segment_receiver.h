#pragma once

#include "stream/segments.h"

namespace ibnem::stream {

// Puts a stream's segments in order, and together into packets.
class SegmentReceiver {
 public:
  enum class Verdict { kTaken, kDropped, kViolation };
  struct Packet {
    memory::Vbuf* vbuf = nullptr;  // null if there is none
    wire::PacketHeader header{};
  };

  // Takes only the segments of this epoch from now on, beginning with number 0.
  void open(Segments& all, std::uint32_t epoch);
  void close(Segments& all);
  [[nodiscard]] bool accepts(const wire::SegmentHeader& header) const {
    return open_ != 0 && header.epoch() == epoch_;
  }

  // Whether it is the next one, and nothing is waiting. take_whole() may follow.
  [[nodiscard]] bool is_next(const wire::SegmentHeader& header) const {
    return header.number == expected_ && !waiting_;
  }
  void take_whole() { ++expected_; }

  // For a numbered segment. A repeat is dropped, and so is one that would have to wait while too
  // many do. The vbuf is the receiver's only if it is taken. Then call next_packet() until it
  // fails.
  Verdict take(Segments& all, const wire::SegmentHeader& header, memory::Vbuf& vbuf);
  Verdict next_packet(Segments& all, Packet& packet);

  [[nodiscard]] bool has_gap() const { return waiting_ && waiting_->early != 0; }
  void on_ack_request(Segments& all) { counted_in_ = all.senders.add(counted_in_); }
  void on_probe() { owes_answer_ = 1; }
  // Writes the acknowledgement into a header that is about to leave.
  void acknowledge_in(wire::SegmentHeader& header) {
    header.expected = expected_;
    header.early = waiting_ ? waiting_->early : 0;
    if (owes_answer_ != 0) header.word |= wire::SegmentHeader::kAnswer;
    owes_answer_ = 0;
  }

 private:
  std::unique_ptr<Reassembly> waiting_;
  std::uint32_t expected_ = 0;
  std::uint32_t epoch_ : 22 = 0;
  std::uint32_t open_ : 1 = 0;
  std::uint32_t owes_answer_ : 1 = 0;
  std::uint32_t counted_in_ : 8 = 0;
};

}  // namespace ibnem::stream
