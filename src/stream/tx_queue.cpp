#include "stream/tx_queue.h"

namespace ibnem::stream {
namespace {

using memory::Vbuf;
using wire::kHeaderSize;
using wire::PacketHeader;

// Packing stops at the boundary of an element, so it needs room for the largest.
constexpr std::size_t kLeastPackingRoom = 64;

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
  window_.set_size(terms.window);
}

void TxQueue::start(hca::RcQp& qp) {
  qp_ = &qp;
  retransmit_.rewind();
}

void TxQueue::push(ibnem_op& op) {
  op.get = nullptr;
  op.offset = 0;
  op.part = 0;
  op.status = IBNEM_PENDING;
  ops_.push(&op);
}

// A full send queue needs no waiter: one of its own completions brings progress.
bool TxQueue::has_sq_room() {
  if (qp_ == nullptr) return false;
  if (qp_->has_room()) return true;
  if (qp_->waits_for_cq()) needs_ |= kWaitsForPool;
  return false;
}

bool TxQueue::may_start_packet(bool has_credit) {
  if (qp_ == nullptr || has_unposted() || packing_) return false;
  if (has_credit && pool_.has_packet_vbuf()) return has_sq_room();
  if (!stalled_) ++(has_credit ? counters_.vbuf_stalls : counters_.credit_stalls);
  stalled_ = true;
  if (has_credit) {
    needs_ |= kWaitsForPool;
    pool_.grow_if_low();
  }
  return false;
}

// Without kAckNow, peers that each stay below their batch of credits could hold the whole pool, and
// a stream that is held would return the control credit only on its timer.
void TxQueue::post_with_full_header(Vbuf& vbuf) {
  const bool ack_now = pool_.low() || (vbuf.control && !window_.has_control_credit());
  const std::uint32_t flags = PacketHeader::kData | (vbuf.control ? PacketHeader::kControl : 0) |
                              (ack_now ? PacketHeader::kAckNow : 0);
  inbound_.mark_told();
  check(qp_->post_packet(vbuf, PacketHeader{peer_id_ | flags, vbuf.sequence, inbound_.received(),
                                            inbound_.consumed()}));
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
  while (has_unposted() && has_sq_room()) {
    if (retransmit_.next_is_replay()) ++counters_.replayed_packets;
    post(retransmit_.take_unposted());
  }
}

std::size_t TxQueue::send_control(std::span<const wire::ControlMessage> messages) {
  if (!may_start_packet(window_.has_control_credit())) return 0;
  messages = messages.first(
      std::min(messages.size(), (packet_size_ - kHeaderSize) / sizeof(wire::ControlMessage)));
  Vbuf& vbuf = new_packet();
  vbuf.control = true;
  std::memcpy(vbuf.data + vbuf.length, messages.data(), messages.size_bytes());
  vbuf.length += messages.size_bytes();
  send(vbuf);
  return messages.size();
}

void TxQueue::send_ops(Finished& finished) {
  while (!ops_.empty() && may_start_packet(window_.has_credit())) {
    ibnem_op& op = *ops_.front();
    if (op.packed_bytes != 0) {
      needs_ |= kWaitsForPacking;
      return;
    }
    Vbuf& vbuf = new_packet();
    const bool whole = copy_plain_parts(op, vbuf, packet_size_);
    if (vbuf.length > kHeaderSize) {
      send(vbuf);
    } else {
      pool_.release(vbuf);
    }
    if (whole) finished.add(*ops_.pop(), IBNEM_OK);
  }
}

std::optional<TxQueue::Packing> TxQueue::begin_packing() {
  if (ops_.empty() || ops_.front()->packed_bytes == 0 || !may_start_packet(window_.has_credit())) {
    return {};
  }
  ibnem_op& op = *ops_.front();
  Vbuf& vbuf = new_packet();
  const bool packs =
      copy_plain_parts(op, vbuf, packet_size_) && packet_size_ - vbuf.length >= kLeastPackingRoom;
  packing_ = true;
  return Packing{
      op, vbuf, op.offset,
      packs ? std::min<std::size_t>(packet_size_ - vbuf.length, op.packed_bytes - op.offset) : 0};
}

// The QP may have gone meanwhile, so the packet takes the way of a replay.
bool TxQueue::end_packing(const Packing& packing, std::size_t bytes, Finished& finished) {
  ibnem_op& op = packing.op;
  packing_ = false;
  const bool aborted = ops_.front() != &op;
  if (aborted || (bytes == 0 && packing.most != 0)) {
    pool_.release(packing.vbuf);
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
