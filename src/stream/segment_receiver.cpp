#include "stream/segment_receiver.h"

#include <ibnem/copy.h>

namespace ibnem::stream {
namespace {

using wire::SegmentHeader;

// Returns false if it does not fit.
bool append_segment(memory::Vbuf& packet, const memory::Vbuf& segment) {
  const std::uint32_t size = packet.slab->pool->shape().vbuf_size;
  const std::uint32_t bytes = segment.length - segment.start;
  if (packet.length + bytes > size) {
    packet.length -= packet.start;
    std::memmove(packet.data, packet.data + std::exchange(packet.start, 0), packet.length);
    if (packet.length + bytes > size) return false;
  }
  ibnem_copy(packet.data + packet.length, segment.data + segment.start, bytes);
  packet.length += bytes;
  return true;
}

}  // namespace

void SegmentReceiver::open(Segments& all, std::uint32_t epoch) {
  close(all);
  expected_ = 0;
  epoch_ = epoch & SegmentHeader::kEpochMask;
  open_ = 1;
}

void SegmentReceiver::close(Segments& all) {
  open_ = owes_answer_ = 0;
  if (!waiting_) return;
  const auto let_go = [&all](memory::Vbuf*& vbuf) {
    if (vbuf == nullptr) return;
    memory::release(*std::exchange(vbuf, nullptr));
    --all.held;
  };
  let_go(waiting_->partial);
  std::for_each(waiting_->segments.begin(), waiting_->segments.end(), let_go);
  waiting_->early = 0;
  all.reassemblies.put_back(std::move(waiting_));
}

// Early segments may hold a quarter of the receive buffers, and the starts of packets the next
// quarter. So a packet that has begun can always be finished.
SegmentReceiver::Verdict SegmentReceiver::take(Segments& all, const SegmentHeader& header,
                                               memory::Vbuf& vbuf) {
  const std::uint32_t ahead = header.number - expected_;
  if (ahead >= SegmentHeader::kWindow || (waiting_ && (waiting_->early >> ahead & 1) != 0)) {
    return Verdict::kDropped;
  }
  const std::uint32_t buffers = vbuf.slab->pool->size();
  const bool begins = header.has(SegmentHeader::kMore) && !(waiting_ && waiting_->partial);
  if (ahead != 0 ? all.held >= buffers / 4 : begins && all.held >= buffers / 2) {
    return Verdict::kDropped;
  }
  if (!waiting_) waiting_ = all.reassemblies.take();
  waiting_->segments[header.number % SegmentHeader::kWindow] = &vbuf;
  waiting_->early |= 1U << ahead;
  ++all.held;
  return Verdict::kTaken;
}

SegmentReceiver::Verdict SegmentReceiver::next_packet(Segments& all, Packet& packet) {
  while (waiting_ && (waiting_->early & 1) != 0) {
    Reassembly& waiting = *waiting_;
    memory::Vbuf& segment =
        *std::exchange(waiting.segments[expected_++ % SegmentHeader::kWindow], nullptr);
    waiting.early >>= 1;
    SegmentHeader header;
    std::memcpy(&header, segment.data + wire::kGrhSize, sizeof header);
    if (waiting.partial == nullptr) {
      waiting.partial = &segment;
    } else {
      const bool fits = append_segment(*waiting.partial, segment);
      memory::release(segment);
      --all.held;
      if (!fits) return Verdict::kViolation;
    }
    if (header.has(SegmentHeader::kMore)) continue;
    packet = {std::exchange(waiting.partial, nullptr), header.packet};
    --all.held;
    if (waiting.early == 0) all.reassemblies.put_back(std::move(waiting_));
    return Verdict::kTaken;
  }
  return Verdict::kDropped;
}

}  // namespace ibnem::stream
