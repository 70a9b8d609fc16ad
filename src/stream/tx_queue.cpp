#include "stream/tx_queue.h"

#include <ibnem/copy.h>

namespace ibnem::stream {
namespace {

using memory::Vbuf;
using wire::kHeaderSize;
using wire::PacketHeader;

// Packing stops at the boundary of an element, so it needs room for the largest.
constexpr std::size_t kLeastPackingRoom = 64;

constexpr std::uint32_t kLeastSpare = kHeaderSize + IBNEM_UNSPLIT;
// Past so many streams with segments in flight, one that has no vbuf waits for one.
constexpr std::size_t kMostFlights = 4096;

// An op's parts are its header, its iov entries and its packed bytes.
iovec plain_part(const ibnem_op& op) {
  return op.part == 0 ? iovec{const_cast<void*>(op.header), op.header_bytes} : op.iov[op.part - 1];
}

// Copies as much as fits, and returns whether only packed bytes are left.
bool copy_plain_parts(ibnem_op& op, Vbuf& vbuf, std::uint32_t packet_size) {
  for (; op.part <= op.iov_count; ++op.part, op.offset = 0) {
    const iovec part = plain_part(op);
    const std::size_t bytes =
        std::min<std::size_t>(part.iov_len - op.offset, packet_size - vbuf.length);
    ibnem_copy(vbuf.data + vbuf.length, static_cast<std::byte*>(part.iov_base) + op.offset, bytes);
    vbuf.length += bytes;
    op.offset += bytes;
    if (op.offset < part.iov_len) return false;
  }
  return true;
}

}  // namespace

void TxQueue::agree(std::uint32_t peer_id, const wire::Terms& terms) {
  peer_id_ = peer_id;
  fits_immediate_ = peer_id <= wire::ImmediateHeader::kMaxConnectionId &&
                    terms.window <= wire::ImmediateHeader::kLargestWindow;
  packet_size_ = terms.buffer_size;
  divert(diverted_);
  window_.set_size(terms.window);
}

void TxQueue::start(hca::RcQp& qp) {
  qp_ = &qp;
  immediate_ = fits_immediate_;
  retransmit_.rewind();
}

void TxQueue::start_segments() {
  IBNEM_ASSERT(qp_ == nullptr);
  segments.start();
  immediate_ = false;
  retransmit_.rewind();
  needs_ |= kSentSegments;
}

void TxQueue::prepare(ibnem_op& op) {
  op.transfer = nullptr;
  op.offset = 0;
  op.part = 0;
  op.status = IBNEM_PENDING;
}

// A full RC send queue needs no waiter: one of its own completions brings progress.
bool TxQueue::can_post() {
  if (qp_ != nullptr ? qp_->has_room() : segments.can_post()) return true;
  if (segments.stranded()) {
    needs_ |= kQpFailed;
  } else if (qp_ != nullptr ? qp_->waits_for_cq() : segments.sending()) {
    needs_ |= kWaitsForPool;
  }
  return false;
}

// Peers that acknowledge nothing may have all the common vbufs. So a stream with no packet out may
// always send one.
bool TxQueue::may_start_packet(bool has_credit) {
  if (!up() || has_unposted() || packing_) return false;
  const bool may_use_spare = max_inline() >= kLeastSpare &&
                             (qp_ != nullptr || all_segments().flights.in_use() < kMostFlights);
  const bool has_own = retransmit_.empty() && (pool().has_reserved_vbuf() || may_use_spare);
  if (has_credit && (pool().has_packet_vbuf() || has_own)) return has_sq_room();
  if (!stalled_) ++(has_credit ? counters().vbuf_stalls : counters().credit_stalls);
  stalled_ = true;
  if (has_credit) {
    needs_ |= kWaitsForPool;
    pool().grow_if_low();
  }
  return false;
}

std::pair<Vbuf&, std::uint32_t> TxQueue::start_packet() {
  if (pool().has_reserved_vbuf()) return {new_packet(), packet_size_};
  ++counters().vbuf_stalls;
  return {emptied(pool().acquire_spare()),
          std::min<std::uint32_t>(hca::SendPool::kSpareSize, max_inline())};
}

// A new QP may be on an adapter that cannot send the spare inline. Returns false if it must wait.
bool TxQueue::replace_spare() {
  const Vbuf& next = retransmit_.next_unposted();
  if (next.slab->pages || next.length <= max_inline()) return true;
  if (!pool().has_reserved_vbuf()) {
    needs_ |= kWaitsForPool;
    return false;
  }
  retransmit_.move_oldest(pool().acquire());
  return true;
}

// Without kAckNow, peers that each stay below their batch of credits could hold the whole pool, and
// a peer that computes would return the control credit only on its timer.
inline std::uint32_t TxQueue::flags_of(const Vbuf& vbuf) const {
  const bool ack_now = pool().low() || (vbuf.control && !window_.has_control_credit());
  return PacketHeader::kData | (vbuf.control ? PacketHeader::kControl : 0) |
         (ack_now ? PacketHeader::kAckNow : 0);
}

inline void TxQueue::after_segments() {
  if (segments.needs_timer(window_) || segments.has_earned()) needs_ |= kSentSegments;
  if (segments.has_backlog()) send_segment_backlog();
}

[[gnu::flatten, gnu::noinline]] void TxQueue::post_long_segments(Vbuf& vbuf, bool solicited) {
  segments.send(context(), vbuf, flags_of(vbuf), solicited);
  after_segments();
}

[[gnu::flatten, gnu::noinline]] void TxQueue::post_segments(Vbuf& vbuf, bool solicited) {
  if (!segments.is_short(vbuf)) return post_long_segments(vbuf, solicited);
  segments.send_short(context(), vbuf, flags_of(vbuf), solicited);
  after_segments();
}

void TxQueue::post_with_full_header(Vbuf& vbuf, bool solicited) {
  rx_.window.mark_told();
  check(qp_->post_packet(vbuf,
                         PacketHeader{peer_id_ | flags_of(vbuf), vbuf.sequence,
                                      rx_.window.received(), rx_.window.consumed()},
                         solicited));
}

[[gnu::noinline]] void TxQueue::send_segment_backlog() {
  segments.send_backlog(context());
  needs_ |= kSentSegments;
  if (segments.has_backlog()) can_post();
}

void TxQueue::enqueue_unposted(Vbuf& vbuf) {
  vbuf.sequence = window_.take();
  retransmit_.push_unposted(vbuf);
  count_packet();
}

void TxQueue::keep_open(Vbuf& vbuf) {
  enqueue_unposted(vbuf);
  retransmit_.open(packet_size_ - vbuf.length);
}

void TxQueue::post_unposted() {
  while (has_unposted() && has_sq_room() && replace_spare()) {
    if (retransmit_.next_is_replay()) ++counters().replayed_packets;
    post(retransmit_.take_unposted(), true);
  }
}

std::size_t TxQueue::send_control(std::span<const wire::ControlMessage> messages) {
  if (!may_start_packet(window_.has_control_credit())) return 0;
  const auto [vbuf, size] = start_packet();
  messages = messages.first(
      std::min(messages.size(), (size - kHeaderSize) / sizeof(wire::ControlMessage)));
  vbuf.control = true;
  std::memcpy(vbuf.data + vbuf.length, messages.data(), messages.size_bytes());
  vbuf.length += messages.size_bytes();
  send(vbuf, false);
  return messages.size();
}

void TxQueue::send_ops(Finished& finished) {
  while (!ops_.empty() && may_start_packet(window_.has_credit())) {
    ibnem_op& op = *ops_.front();
    if (op.packed_bytes != 0) {
      needs_ |= kWaitsForPacking;
      return;
    }
    const auto [vbuf, size] = start_packet();
    const bool whole = copy_plain_parts(op, vbuf, size);
    if (vbuf.length > kHeaderSize) {
      send(vbuf, true);
    } else {
      memory::release(vbuf);
    }
    if (whole) finished.add(*ops_.pop(), IBNEM_OK);
  }
}

std::optional<TxQueue::Packing> TxQueue::begin_packing() {
  if (ops_.empty() || ops_.front()->packed_bytes == 0 || !may_start_packet(window_.has_credit())) {
    return {};
  }
  ibnem_op& op = *ops_.front();
  const auto [vbuf, size] = start_packet();
  const bool packs = copy_plain_parts(op, vbuf, size) && size - vbuf.length >= kLeastPackingRoom;
  packing_ = true;
  return Packing{
      op, vbuf, op.offset,
      packs ? std::min<std::size_t>(size - vbuf.length, op.packed_bytes - op.offset) : 0};
}

// The QP may have gone meanwhile, so the packet takes the way of a replay.
bool TxQueue::end_packing(const Packing& packing, std::size_t bytes, Finished& finished) {
  ibnem_op& op = packing.op;
  packing_ = false;
  const bool aborted = ops_.front() != &op;
  if (aborted || (bytes == 0 && packing.most != 0)) {
    memory::release(packing.vbuf);
    return aborted;
  }
  packing.vbuf.length += bytes;
  op.offset += bytes;
  enqueue_unposted(packing.vbuf);
  if (op.part > op.iov_count && op.offset == op.packed_bytes) finished.add(*ops_.pop(), IBNEM_OK);
  return true;
}

void TxQueue::send_ack() {
  if (!can_post()) return;
  if (qp_ == nullptr) {
    all_segments().update_grant(segments.srq());
    ++counters().acks_sent;
    segments.send_ack(context());
    return;
  }
  if (qp_->ack_needs_vbuf() && !pool().has_ack_vbuf()) {
    needs_ |= kWaitsForPool;
    return;
  }
  rx_.window.mark_told();
  ++counters().acks_sent;
  check(qp_->post_ack({peer_id_, 0, rx_.window.received(), rx_.window.consumed()},
                      qp_->ack_needs_vbuf() ? &pool().acquire() : nullptr));
}

void TxQueue::abort(Finished& finished) {
  while (!retransmit_.empty()) all_segments().release_when_sent(retransmit_.take_oldest());
  while (ibnem_op* op = ops_.pop()) finished.add(*op, IBNEM_FAILED);
}

}  // namespace ibnem::stream
