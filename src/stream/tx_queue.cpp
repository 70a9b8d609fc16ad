#include "stream/tx_queue.h"

namespace ibnem::stream {
namespace {

using memory::Vbuf;
using wire::kHeaderSize;
using wire::PacketHeader;

// Packing stops at the boundary of an element, so it needs room for the largest.
constexpr std::size_t kLeastPackingRoom = 64;

constexpr std::uint32_t kLeastSpare = kHeaderSize + IBNEM_UNSPLIT;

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
    if (bytes != 0) {
      std::memcpy(vbuf.data + vbuf.length, static_cast<std::byte*>(part.iov_base) + op.offset,
                  bytes);
    }
    vbuf.length += bytes;
    op.offset += bytes;
    if (op.offset < part.iov_len) return false;
  }
  return true;
}

}  // namespace

void TxQueue::agree(std::uint32_t peer_id, const wire::Terms& terms) {
  peer_id_ = peer_id;
  immediate_ = peer_id <= wire::ImmediateHeader::kMaxConnectionId &&
               terms.window <= wire::ImmediateHeader::kLargestWindow;
  packet_size_ = terms.buffer_size;
  divert(diverted_);
  window_.set_size(terms.window);
}

void TxQueue::start(hca::RcQp& qp) {
  qp_ = &qp;
  retransmit_.rewind();
}

void TxQueue::prepare(ibnem_op& op) {
  op.transfer = nullptr;
  op.offset = 0;
  op.part = 0;
  op.status = IBNEM_PENDING;
}

// A full send queue needs no waiter: one of its own completions brings progress.
bool TxQueue::has_sq_room() {
  if (qp_ == nullptr) return false;
  if (qp_->has_room()) return true;
  if (qp_->waits_for_cq()) needs_ |= kWaitsForPool;
  return false;
}

// Peers that acknowledge nothing may have all the common vbufs. So a stream with no packet out may
// always send one.
bool TxQueue::may_start_packet(bool has_credit) {
  if (qp_ == nullptr || has_unposted() || packing_) return false;
  const bool has_own =
      retransmit_.empty() && (pool_.has_reserved_vbuf() || qp_->max_inline() >= kLeastSpare);
  if (has_credit && (pool_.has_packet_vbuf() || has_own)) return has_sq_room();
  if (!stalled_) ++(has_credit ? counters_.vbuf_stalls : counters_.credit_stalls);
  stalled_ = true;
  if (has_credit) {
    needs_ |= kWaitsForPool;
    pool_.grow_if_low();
  }
  return false;
}

std::pair<Vbuf&, std::uint32_t> TxQueue::start_packet() {
  if (pool_.has_reserved_vbuf()) return {new_packet(), packet_size_};
  ++counters_.vbuf_stalls;
  return {emptied(pool_.acquire_spare()),
          std::min<std::uint32_t>(hca::SendPool::kSpareSize, qp_->max_inline())};
}

// A new QP may be on an adapter that cannot send the spare inline. Returns false if it must wait.
bool TxQueue::replace_spare() {
  const Vbuf& next = retransmit_.next_unposted();
  if (next.slab->pages || next.length <= qp_->max_inline()) return true;
  if (!pool_.has_reserved_vbuf()) {
    needs_ |= kWaitsForPool;
    return false;
  }
  retransmit_.move_oldest(pool_.acquire());
  return true;
}

// Without kAckNow, peers that each stay below their batch of credits could hold the whole pool, and
// a peer that computes would return the control credit only on its timer.
void TxQueue::post_with_full_header(Vbuf& vbuf, bool solicited) {
  const bool ack_now = pool_.low() || (vbuf.control && !window_.has_control_credit());
  const std::uint32_t flags = PacketHeader::kData | (vbuf.control ? PacketHeader::kControl : 0) |
                              (ack_now ? PacketHeader::kAckNow : 0);
  inbound_.mark_told();
  check(qp_->post_packet(
      vbuf, PacketHeader{peer_id_ | flags, vbuf.sequence, inbound_.received(), inbound_.consumed()},
      solicited));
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
    if (retransmit_.next_is_replay()) ++counters_.replayed_packets;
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
  if (!has_sq_room()) return;
  if (qp_->ack_needs_vbuf() && !pool_.has_ack_vbuf()) {
    needs_ |= kWaitsForPool;
    return;
  }
  inbound_.mark_told();
  ++counters_.acks_sent;
  check(qp_->post_ack({peer_id_, 0, inbound_.received(), inbound_.consumed()},
                      qp_->ack_needs_vbuf() ? &pool_.acquire() : nullptr));
}

void TxQueue::abort(Finished& finished) {
  while (!retransmit_.empty()) retransmit_.pop();
  while (ibnem_op* op = ops_.pop()) finished.add(*op, IBNEM_FAILED);
}

}  // namespace ibnem::stream
