#pragma once

#include <ibnem/copy.h>
#include <ibnem/ibnem.h>

#include <span>

#include "flow/credit_window.h"
#include "hca/rc_qp.h"
#include "hca/send_pool.h"
#include "support/counters.h"
#include "wire/control.h"
#include "wire/datagram.h"

namespace ibnem::stream {

// Operations that await their `complete` upcall.
class Finished : public Fifo<ibnem_op> {
 public:
  void add(ibnem_op& op, ibnem_status status) {
    op.status = status;
    if (op.submitting == 0) push(&op);
  }
};

// The sending half of a stream. It turns sends into numbered packets as credits, vbufs and the send
// queue allow, keeps each packet until the peer's software has it, and replays on a new QP.
class TxQueue {
 public:
  // What it cannot do for itself.
  enum Need : std::uint8_t {
    kWaitsForPool = 1,  // for a vbuf, or for room in the CQ
    kWaitsForPacking = 2,
    kQpFailed = 4,
  };

  // A packet that the `pack` upcall is to fill, outside the lock.
  struct Packing {
    ibnem_op& op;
    memory::Vbuf& vbuf;
    std::size_t offset;
    std::size_t most;  // 0 if the op's other parts have filled it
  };

  TxQueue(hca::SendPool& pool, Counters& counters, flow::ReceiveWindow& inbound)
      : pool_(pool), counters_(counters), inbound_(inbound) {}

  void agree(std::uint32_t peer_id, const wire::Terms& terms);
  // Sends on this QP from now on, beginning with whatever the peer has not acknowledged.
  void start(hca::RcQp& qp);
  void stop() { qp_ = nullptr; }
  // Null while it cannot send.
  [[nodiscard]] hca::RcQp* qp() const { return qp_; }

  // Whether a packet with this much payload can go now, behind all that came before it.
  [[nodiscard]] bool can_send(std::size_t bytes) const {
    return bytes + wire::kHeaderSize <= packet_size_ && ops_.empty() && unposted_ == nullptr &&
           qp_ != nullptr && window_.has_credit() && pool_.has_packet_vbuf() && qp_->has_room();
  }
  // After can_send(): an empty packet, to be filled and passed to send() or keep_open().
  memory::Vbuf& new_packet() {
    memory::Vbuf& vbuf = pool_.acquire();
    vbuf.length = wire::kHeaderSize;
    vbuf.control = false;
    return vbuf;
  }
  // The bookkeeping comes second, while the packet travels.
  [[gnu::always_inline]] void send(memory::Vbuf& vbuf) {
    vbuf.sequence = window_.take();
    post(vbuf);
    retain(vbuf);
  }

  // The open packet has its credit and its place in the stream, and takes more eager messages until
  // the next progress().
  [[nodiscard]] bool worth_keeping_open(const memory::Vbuf& vbuf) const {
    return packet_size_ - vbuf.length >= vbuf.length - wire::kHeaderSize;
  }
  void keep_open(memory::Vbuf& vbuf);
  [[nodiscard]] bool open_packet_takes(std::size_t bytes) const { return bytes <= open_room_; }
  // Returns whether the packet has become too full for another such message.
  bool coalesce(ibnem_eager_header header, const void* data, std::size_t bytes) {
    const std::size_t size = sizeof header + bytes;
    open_room_ -= size;
    ++counters_.messages_coalesced;
    const bool full = --open_messages_ == 0 || open_room_ < size;
    append(*never_posted_, header, data, bytes);
    return full;
  }
  static void append(memory::Vbuf& vbuf, auto header, const void* data, std::size_t bytes) {
    std::byte* to = vbuf.data + vbuf.length;
    vbuf.length += sizeof header + bytes;
    std::memcpy(to, &header, sizeof header);
    ibnem_copy(to + sizeof header, data, bytes);
  }

  void push(ibnem_op& op);
  // Posts the replays and the open packet.
  void flush() {
    open_room_ = 0;
    if (unposted_ != nullptr) post_unposted();
  }
  // After flush(): sends one control packet if it can, and returns how many messages that took.
  std::size_t send_control(std::span<const wire::ControlMessage> messages);
  // After flush(): sends the queued ops, up to one that needs packing.
  void send_ops(Finished& finished);
  void send_ack_if_due() {
    if (inbound_.ack_due() && qp_ != nullptr) send_ack();
  }

  std::optional<Packing> begin_packing();
  // Returns false if packing has failed. Part of the message may have gone, so nothing may follow.
  [[nodiscard]] bool end_packing(const Packing& packing, std::size_t bytes, Finished& finished);

  // Frees what the peer has received, and returns whether there was any.
  bool acknowledge(std::uint32_t received, std::uint32_t consumed) {
    const std::uint32_t newly = window_.update(received, consumed);
    if (newly != 0) release(newly);
    return newly != 0;
  }
  // Once no adapter can touch them: frees all packets, and fails all ops.
  void abort(Finished& finished);

  [[nodiscard]] const flow::SendWindow& window() const { return window_; }
  [[nodiscard]] bool has_ops() const { return !ops_.empty(); }
  [[nodiscard]] bool has_unposted() const { return unposted_ != nullptr; }
  [[nodiscard]] bool all_acknowledged() const { return ops_.empty() && retransmit_.empty(); }
  [[nodiscard]] unsigned needs() const { return needs_; }
  unsigned take_needs() { return std::exchange(needs_, 0); }

 private:
  // Each packet piggybacks the ack and the credits, so no bare ack is due any more.
  [[gnu::always_inline]] void post(memory::Vbuf& vbuf) {
    if (vbuf.control || pool_.low() || !immediate_ || inbound_.received() != inbound_.consumed()) {
      post_with_full_header(vbuf);
      return;
    }
    inbound_.mark_told();
    check(qp_->post_packet(
        vbuf, wire::ImmediateHeader::make(peer_id_, vbuf.sequence, inbound_.consumed())));
  }
  void check(bool posted) {
    if (posted) return;
    qp_ = nullptr;
    needs_ |= kQpFailed;
  }
  void retain(memory::Vbuf& vbuf) {
    retransmit_.push(&vbuf);
    stalled_ = false;
    ++counters_.packets_sent;
    pool_.grow_if_low();
  }

  void post_with_full_header(memory::Vbuf& vbuf);
  void post_unposted();
  void enqueue_unposted(memory::Vbuf& vbuf);
  memory::Vbuf& take_unposted();
  void send_ack();
  void release(std::uint32_t packets);
  bool has_sq_room();
  bool may_start_packet(bool has_credit);
  bool copy_plain_parts(ibnem_op& op, memory::Vbuf& vbuf) const;

  hca::SendPool& pool_;
  Counters& counters_;
  flow::ReceiveWindow& inbound_;
  hca::RcQp* qp_ = nullptr;
  flow::SendWindow window_;
  Fifo<ibnem_op> ops_;             // not yet wholly in packets
  Fifo<memory::Vbuf> retransmit_;  // numbered, and not yet acknowledged
  // The first packet of retransmit_ that the present QP has not sent. No later one has been sent.
  memory::Vbuf* unposted_ = nullptr;
  // The last packet of retransmit_, if no QP has sent it, so that sending it is no replay.
  memory::Vbuf* never_posted_ = nullptr;
  std::uint32_t peer_id_ = 0;
  std::uint32_t packet_size_ = 0;
  std::uint32_t open_room_ = 0;  // bytes that never_posted_ may still take
  std::uint8_t open_messages_ = 0;
  std::uint8_t needs_ = 0;
  bool immediate_ = false;  // the peer's id and the window fit an immediate header
  bool stalled_ = false;    // the present stall has been counted
  bool packing_ = false;    // the next credit is promised to a packet that is being packed
};

}  // namespace ibnem::stream
