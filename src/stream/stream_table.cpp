#include "stream/stream_table.h"

namespace ibnem::stream {
namespace {

constexpr std::size_t kPrefetch = 16;  // timers

// Only streams stand in the shared lists.
BoundStream& stream_of(auto* listed) {
  return *static_cast<BoundStream*>(listed);
}

}  // namespace

BoundStream& StreamTable::add(const ibnem_caller& caller) {
  BoundStream& stream = streams_.insert(std::make_unique<BoundStream>(shared));
  shared.unbound.emplace(stream.id, caller);
  return stream;
}

void StreamTable::remove(BoundStream& stream) {
  IBNEM_ASSERT(stream.done() && stream.qps().empty());
  shared.unbound.erase(stream.id);
  shared.ready.remove(stream);
  shared.ack_pending.remove(stream);
  shared.coalescing.remove(stream);
  shared.notified.remove(stream);
  shared.send_pool.waiters.remove(stream);
  streams_.erase(stream.id);
}

void StreamTable::forget_all() {
  shared.finalizing = true;
  streams_.for_each([](BoundStream& stream)
                        REQUIRES(calling_thread, data_lock) { stream.close(IBNEM_FORGET); });
}

bool StreamTable::on_receive(const ibv_wc& completion, memory::Vbuf& vbuf, unsigned adapter,
                             bool about_to_deliver) {
  wire::PacketHeader header;
  BoundStream* stream =
      completion.status == IBV_WC_SUCCESS ? read_header(completion, vbuf, header) : nullptr;
  const Stream::Receipt receipt = stream != nullptr
                                      ? stream->on_packet(header, vbuf, completion, adapter)
                                      : Stream::Receipt::kViolation;
  if (receipt != Stream::Receipt::kTaken) {
    ++shared.counters.packets_rejected;
    memory::release(vbuf);
  } else if (!about_to_deliver || !stream->ready_hook.listed()) {
    stream->progress();
  }
  if (receipt != Stream::Receipt::kViolation) return true;
  // From a retired QP such a packet is to be expected, and will be replayed.
  for (hca::RcQp* qp : stream != nullptr ? stream->qps() : Fifo<hca::RcQp>()) {
    if (!qp->reported(completion, adapter)) continue;
    stream->fail(*qp, "a packet broke the protocol", false);
    return true;
  }
  return false;
}

inline BoundStream* StreamTable::read_header(const ibv_wc& completion, memory::Vbuf& vbuf,
                                             wire::SegmentHeader& header) const {
  vbuf.length = completion.byte_len;
  vbuf.start = wire::kSegmentStart;
  return wire::decode(vbuf.data, vbuf.length, header) ? streams_.find(header.packet.id()) : nullptr;
}

void StreamTable::on_segment(const ibv_wc& completion, memory::Vbuf& vbuf, bool about_to_deliver) {
  wire::SegmentHeader header;
  BoundStream* stream =
      completion.status == IBV_WC_SUCCESS ? read_header(completion, vbuf, header) : nullptr;
  const Stream::Receipt receipt =
      stream != nullptr ? stream->on_segment(header, vbuf) : Stream::Receipt::kViolation;
  if (receipt != Stream::Receipt::kTaken) {
    ++shared.counters.packets_rejected;
    memory::release(vbuf);
  }
  if (receipt != Stream::Receipt::kViolation &&
      (!about_to_deliver || !stream->bound() || !stream->ready_hook.listed())) {
    stream->progress();
  }
}

[[gnu::flatten]] BoundStream* StreamTable::accept_segment_at_once(const ibv_wc& completion,
                                                                  memory::Vbuf& vbuf) {
  if (!shared.ready.empty() || !shared.send_pool.waiters.empty()) return nullptr;
  wire::SegmentHeader header;
  BoundStream* stream = read_header(completion, vbuf, header);
  return stream != nullptr && vbuf.length > vbuf.start && stream->takes_deliveries() &&
                 stream->accept_at_once(header)
             ? stream
             : nullptr;
}

void StreamTable::run_segment_timers(TimePoint now) {
  for (const TimerWheel::Expired& expired : shared.segments.timers.expire(now)) {
    const std::vector<std::uint32_t>& ids = expired.ids;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      // Among thousands of peers, a stream has left the cache by the time that its timer runs out.
      if (BoundStream* later = streams_.find(ids[std::min(i + kPrefetch, ids.size() - 1)])) {
        later->tx.prefetch();
      }
      if (BoundStream* stream = streams_.find(ids[i])) stream->on_segment_timer(expired.tick);
    }
  }
}

bool StreamTable::deliver_ready() {
  bool delivered = false;
  for (unsigned left = shared.ready.size(); left > 0 && !shared.ready.empty(); --left) {
    BoundStream& stream = stream_of(shared.ready.pop());
    if (stream.deliver()) {
      delivered = true;
    } else {
      shared.ready.add(stream);
    }
  }
  return delivered;
}

ibnem_op* StreamTable::take_lone_op() {
  if (shared.ready.size() != 1) return nullptr;
  Stream& stream = stream_of(shared.ready.front());
  const ibnem_op* first = stream.finished.front();
  if (first == nullptr || first->next != nullptr || stream.tx.has_ops()) return nullptr;
  shared.ready.pop();
  return stream.finished.pop();
}

bool StreamTable::has_urgent_upcalls() {
  std::size_t urgent = 0;
  for (unsigned left = shared.ready.size(); left > 0; --left) {
    Stream& stream = stream_of(shared.ready.pop());
    if (!stream.has_only_transfers_to_report()) ++urgent;
    shared.ready.add(stream);
  }
  return urgent > shared.unbound.size();
}

void StreamTable::flush_open_packets() {
  while (Listed* listed = shared.coalescing.pop()) stream_of(listed).progress();
}

void StreamTable::send_pending_acks() {
  while (Listed* listed = shared.ack_pending.pop()) {
    Stream& stream = stream_of(listed);
    if (!stream.rx.window.owes()) continue;
    stream.rx.window.request_ack();
    stream.progress();
  }
}

void StreamTable::serve_waiters() {
  hca::SendPool& pool = shared.send_pool;
  unsigned in_vain = 0;
  for (unsigned left = pool.waiters.size(); left > 0 && in_vain < kMostInVain; --left) {
    Stream& stream = stream_of(pool.waiters.pop());
    stream.progress();
    in_vain = stream.waiter_hook.listed() ? in_vain + 1 : 0;
    if (in_vain != 0 && !pool.has_ack_vbuf()) return;
  }
}

std::vector<std::uint32_t> StreamTable::take_notified() {
  std::vector<std::uint32_t> ids;
  ids.reserve(shared.notified.size());
  shared.wakeup.rearm();
  while (Listed* listed = shared.notified.pop()) ids.push_back(stream_of(listed).id);
  return ids;
}

}  // namespace ibnem::stream
