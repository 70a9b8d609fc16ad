#pragma once

#include <span>

#include "flow/credit_window.h"
#include "hca/rc_qp.h"
#include "stream/retransmit_queue.h"
#include "stream/segment_sender.h"
#include "stream/shared.h"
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
// queue allow, keeps each packet until the peer's software has it, and replays on a new path. That
// is an RC QP, or else segments.
class TxQueue {
 public:
  // What it cannot do for itself.
  enum Need : std::uint8_t {
    kWaitsForPool = 1,  // for a vbuf, or for room in the CQ
    kWaitsForPacking = 2,
    kQpFailed = 4,
    kSentSegments = 8,  // which may need a timer, or have earned a QP
  };

  // A packet that the `pack` upcall is to fill, outside the lock.
  struct Packing {
    ibnem_op& op;
    memory::Vbuf& vbuf;
    std::size_t offset;
    std::size_t most;  // 0 if the op's other parts have filled it
  };

  TxQueue(Shared& shared, RxQueue& rx) : shared_(shared), rx_(rx) {}

  void agree(std::uint32_t peer_id, const wire::Terms& terms);
  // Each sends that way from now on, beginning with whatever the peer has not acknowledged.
  void start(hca::RcQp& qp);
  void start_segments();
  void stop() { qp_ = nullptr; }
  // Null unless it sends on one.
  [[nodiscard]] hca::RcQp* qp() const { return qp_; }
  [[nodiscard]] bool up() const { return qp_ != nullptr || segments.sending(); }
  [[nodiscard]] SegmentSender::Context context() const {
    return {all_segments(), counters(), rx_, window_, peer_id_};
  }

  // Whether a packet with this much payload can go now, behind all that came before it.
  [[nodiscard]] bool can_send(std::size_t bytes) const {
    return bytes + wire::kHeaderSize <= direct_size_ && ops_.empty() && !has_unposted() &&
           window_.has_credit() && pool().has_packet_vbuf() &&
           (qp_ != nullptr ? qp_->has_room() : segments.can_post() && segments.window_open());
  }
  // After can_send(): an empty packet, to be filled and passed to send() or keep_open().
  memory::Vbuf& new_packet() { return emptied(pool().acquire()); }
  // The bookkeeping comes second, while the packet travels. One that may need an answer from the
  // peer's MPI is solicited.
  [[gnu::always_inline]] void send(memory::Vbuf& vbuf, bool solicited) {
    vbuf.sequence = window_.take();
    post(vbuf, solicited);
    retransmit_.push(vbuf);
    count_packet();
  }

  // The open packet has its credit and its place in the stream, and takes more eager messages until
  // the next progress().
  [[nodiscard]] bool worth_keeping_open(const memory::Vbuf& vbuf) const {
    return packet_size_ - vbuf.length >= vbuf.length - wire::kHeaderSize;
  }
  void keep_open(memory::Vbuf& vbuf);
  [[nodiscard]] bool open_packet_takes(std::size_t bytes) const {
    return retransmit_.open_packet_takes(bytes);
  }
  // Returns whether the packet has become too full for another such message.
  bool coalesce(ibnem_eager_header header, const void* data, std::size_t bytes) {
    ++counters().messages_coalesced;
    return retransmit_.coalesce(header, data, bytes);
  }

  // While it is, can_send() is false: each send must be looked at, since it may have to be held.
  void divert(bool on) {
    diverted_ = on;
    direct_size_ = on ? 0 : packet_size_;
  }
  [[nodiscard]] bool diverted() const { return diverted_; }
  static void prepare(ibnem_op& op);
  // Prepared sends that are not yet wholly in packets.
  Fifo<ibnem_op>& ops() { return ops_; }
  // Posts the replays and the open packet.
  void flush() {
    retransmit_.close();
    if (segments.has_backlog()) send_segment_backlog();
    if (has_unposted()) post_unposted();
  }
  // After flush(): sends one control packet if it can, and returns how many messages that took.
  std::size_t send_control(std::span<const wire::ControlMessage> messages);
  // After flush(): sends the queued ops, up to one that needs packing.
  void send_ops(Finished& finished);
  void send_ack_if_due() {
    if (rx_.window.ack_due()) send_ack();
  }

  std::optional<Packing> begin_packing();
  // Returns false if packing has failed. Part of the message may have gone, so nothing may follow.
  [[nodiscard]] bool end_packing(const Packing& packing, std::size_t bytes, Finished& finished);

  // Frees what the peer has received, and returns whether there was any.
  [[gnu::always_inline]] bool acknowledge(std::uint32_t received, std::uint32_t consumed) {
    const std::uint32_t newly = window_.update(received, consumed);
    for (std::uint32_t left = newly; left > 0; --left) retransmit_.pop();
    return newly != 0;
  }
  // Once no adapter can touch them: frees all packets, and fails all ops.
  void abort(Finished& finished);

  // What a timer of its segments reads.
  void prefetch() const {
    __builtin_prefetch(&segments);
    __builtin_prefetch(&peer_id_);
    __builtin_prefetch(&window_);
  }
  [[nodiscard]] const flow::SendWindow& window() const { return window_; }
  [[nodiscard]] bool has_ops() const { return !ops_.empty(); }
  [[nodiscard]] bool has_unposted() const { return retransmit_.has_unposted(); }
  [[nodiscard]] bool all_acknowledged() const { return ops_.empty() && retransmit_.empty(); }
  [[nodiscard]] unsigned needs() const { return needs_; }
  unsigned take_needs() { return std::exchange(needs_, 0); }

  [[no_unique_address]] SegmentSender segments;

 private:
  // The data lock guards the whole queue, as a member of its stream.
  [[nodiscard]] hca::SendPool& pool() const IBNEM_UNCHECKED { return shared_.send_pool; }
  [[nodiscard]] Counters& counters() const IBNEM_UNCHECKED { return shared_.counters; }
  [[nodiscard]] Segments& all_segments() const IBNEM_UNCHECKED { return shared_.segments; }

  static memory::Vbuf& emptied(memory::Vbuf& vbuf) {
    vbuf.length = wire::kHeaderSize;
    vbuf.control = false;
    return vbuf;
  }
  // Each packet piggybacks the ack and the credits, so no bare ack is due any more.
  [[gnu::always_inline]] void post(memory::Vbuf& vbuf, bool solicited) {
    if (!immediate_ || vbuf.control || pool().low() ||
        rx_.window.received() != rx_.window.consumed()) {
      qp_ != nullptr ? post_with_full_header(vbuf, solicited) : post_segments(vbuf, solicited);
      return;
    }
    rx_.window.mark_told();
    check(qp_->post_packet(
        vbuf, wire::ImmediateHeader::make(peer_id_, vbuf.sequence, rx_.window.consumed()),
        solicited));
  }
  void check(bool posted) {
    if (posted) return;
    qp_ = nullptr;
    needs_ |= kQpFailed;
  }
  void count_packet() {
    stalled_ = false;
    ++counters().packets_sent;
    pool().grow_if_low();
  }

  [[nodiscard]] inline std::uint32_t flags_of(const memory::Vbuf& vbuf) const;
  void post_segments(memory::Vbuf& vbuf, bool solicited);
  void post_long_segments(memory::Vbuf& vbuf, bool solicited);
  inline void after_segments();
  void post_with_full_header(memory::Vbuf& vbuf, bool solicited);
  void post_unposted();
  void enqueue_unposted(memory::Vbuf& vbuf);
  void send_ack();
  void send_segment_backlog();
  bool can_post();
  bool has_sq_room() { return can_post() && (qp_ != nullptr || segments.window_open()); }
  [[nodiscard]] std::uint32_t max_inline() const {
    return qp_ != nullptr ? qp_->max_inline() : segments.max_inline();
  }
  bool may_start_packet(bool has_credit);
  // After may_start_packet(): an empty packet, and its greatest length.
  std::pair<memory::Vbuf&, std::uint32_t> start_packet();
  bool replace_spare();

  std::uint32_t peer_id_ = 0;
  Shared& shared_;
  RxQueue& rx_;
  hca::RcQp* qp_ = nullptr;
  flow::SendWindow window_;
  Fifo<ibnem_op> ops_;
  std::uint32_t packet_size_ = 0;
  std::uint32_t direct_size_ = 0;
  [[no_unique_address]] RetransmitQueue retransmit_;
  std::uint8_t needs_ = 0;
  bool fits_immediate_ : 1 = false;  // the peer's id and the window fit an immediate header
  bool immediate_ : 1 = false;       // and it sends on an RC QP
  bool stalled_ : 1 = false;         // the present stall has been counted
  bool diverted_ : 1 = false;
  bool packing_ : 1 = false;  // the next credit is promised to a packet that is being packed
};

}  // namespace ibnem::stream
