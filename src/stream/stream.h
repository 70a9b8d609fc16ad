#pragma once

#include <atomic>

#include "stream/held_sends.h"
#include "stream/lifecycle.h"
#include "stream/rdma_queue.h"
#include "stream/rx_queue.h"
#include "stream/shared.h"
#include "stream/tx_queue.h"
#include "support/note.h"

namespace ibnem::stream {

// What a stream has to tell its connections, beside the faults of its QPs.
struct Signals {
  bool progressed : 1 = false;  // data moved, or a probe was answered
  bool confirmed : 1 = false;   // a packet came on a QP that is not started yet
  bool asked_for_qp : 1 = false;
  bool connects_unasked : 1 = false;  // until it has first been up
  bool wants_rails : 1 = false;
  bool path_test_due : 1 = false;
  bool silent : 1 = false;       // its segments have had no answer for long
  bool broken : 1 = false;       // the peer's have broken the protocol
  bool owed_answer : 1 = false;  // to a send, which the peer may have acknowledged
  bool earned_pair : 1 = false;  // by its traffic
  bool awaits_pair : 1 = false;  // a transfer does, until the bid for one is decided
};

// Which transfers are worth trying by RDMA. The others are copied, with no registration.
enum class RdmaOffer : std::uint8_t { kAll, kLarge, kNone };

// What most peers never need, and so is made on first use.
struct Extras {
  Extras(hca::SendPool& pool, Counters& counters, Finished& finished)
      : rdma(pool, counters, finished, control) {}

  [[nodiscard]] bool has_work() const {
    return rdma.has_work() || !control.empty() || held.has_ops();
  }

  Note cause;                        // of the stream's end; empty if this end closed it
  std::uint32_t last_path_test = 0;  // a sequence number
  ControlQueue control;
  RdmaQueue rdma;
  HeldSends held;
  std::vector<std::uint32_t> tokens_read;    // from the peer's notices, for their upcalls
  std::vector<wire::ControlMessage> fences;  // the peer's, until their QPs are destroyed
};

// An ordered, reliable flow of packets to and from one peer, which outlives its QPs. It joins the
// queues, and keeps itself on the shared lists of whatever work they have.
//
// BoundStream drives it for the application, and DataPath for its connections.
class Stream : public Listed {
 public:
  enum class Receipt { kTaken, kDropped, kViolation };

  // Its copy would take about as long as the making of a queue pair.
  static constexpr std::size_t kEarnsPair = 256 << 10;

  explicit Stream(Shared& endpoint) : shared(endpoint), tx(endpoint, rx) {}

  // Sends whatever can go now.
  void progress() REQUIRES(data_lock);
  // Follows every use of `tx` that does not end in progress().
  void after_sending() REQUIRES(data_lock) {
    if ((tx.needs() | shared.test_interval) != 0) [[unlikely]] {
      attend(0);
    }
  }
  // Acts on these needs, and on those that `tx` has noted.
  void attend(unsigned needs) REQUIRES(data_lock);
  // Has the service thread run its connections.
  void notify() REQUIRES(data_lock);
  RdmaQueue& rdma() REQUIRES(data_lock) { return extras().rdma; }
  // Call progress() after either.
  void submit(ibnem_op& op) REQUIRES(data_lock);
  void release_held() REQUIRES(data_lock);
  // Tells the peer to hold a context, to let some of it pass, or to resume.
  void steer(wire::ControlMessage message) EXCLUDES(data_lock);
  // The peer's notices that await their upcalls, in exchange for an empty vector.
  void take_tokens_read(std::vector<std::uint32_t>& tokens) REQUIRES(data_lock) {
    if (extras_) tokens.swap(extras_->tokens_read);
  }
  // Whether no upcall is due but for puts and gets that have succeeded.
  [[nodiscard]] bool has_only_transfers_to_report() const REQUIRES(data_lock);
  // Whether something waits to be sent, acknowledged or read.
  [[nodiscard]] bool has_work() const REQUIRES(data_lock);

  // The vbuf is the stream's only if it is taken.
  Receipt on_packet(const wire::PacketHeader& header, memory::Vbuf& vbuf, const ibv_wc& completion,
                    unsigned adapter) REQUIRES(data_lock);
  // Does all the bookkeeping of a data packet that can be delivered with no stop in the backlog.
  // Returns false, having changed nothing, if it or the stream needs more than that.
  [[gnu::always_inline]] bool accept_at_once(const wire::PacketHeader& header,
                                             const ibv_wc& completion, unsigned adapter)
      REQUIRES(data_lock) {
    if (header.target != (id | wire::PacketHeader::kData) || tx.qp() == nullptr || tx.has_ops() ||
        (extras_ && !extras_->control.empty()) || !tx.qp()->reported(completion, adapter) ||
        !tx.window().plausible(header.received, header.consumed) ||
        !rx.accept_at_once(header.sequence)) {
      return false;
    }
    count_arrival();
    acknowledge(header.received, header.consumed);
    if (rx.window.ack_due()) progress();
    return true;
  }
  // The same two for a segment. One that is not taken is no fault of any QP.
  Receipt on_segment(const wire::SegmentHeader& header, memory::Vbuf& vbuf) REQUIRES(data_lock);
  [[gnu::always_inline]] bool accept_at_once(const wire::SegmentHeader& header)
      REQUIRES(data_lock) {
    if (header.packet.target != (id | wire::PacketHeader::kData) ||
        header.has(wire::SegmentHeader::kMore | wire::SegmentHeader::kProbe) ||
        !tx.segments.sending() || !rx.segments.is_next(header) || !plausible(header) ||
        tx.has_ops() || (extras_ && !extras_->control.empty()) ||
        !rx.accept_at_once(header.packet.sequence)) {
      return false;
    }
    rx.segments.take_whole();
    if (header.has(wire::SegmentHeader::kAckRequest)) on_ack_request();
    count_arrival();
    tx.segments.on_ack(shared.segments, header);
    acknowledge(header.packet.received, header.packet.consumed);
    if (rx.window.ack_due() || tx.has_unposted() || tx.segments.has_backlog()) progress();
    return true;
  }
  void on_segment_timer(TimerWheel::Tick tick) REQUIRES(data_lock);
  // The counters must be plausible.
  [[gnu::always_inline]] void acknowledge(std::uint32_t received, std::uint32_t consumed)
      REQUIRES(data_lock) {
    if (!tx.acknowledge(received, consumed)) return;
    signals.progressed = true;
    if (life.phase() == Phase::kClosing) notify();
  }
  void on_send_completion(hca::RcQp& qp, std::uint32_t serial, ibv_wc_status status)
      REQUIRES(data_lock);

  // The QP may receive from now on. The peer's position must be plausible.
  void attach(hca::RcQp& qp, const wire::Terms& terms, wire::Position peer) REQUIRES(data_lock);
  // It may send, beginning with whatever the peer has not received.
  void start(hca::RcQp& qp) REQUIRES(data_lock);
  // The same two for segments, which go on until an RC QP is started or they are detached.
  void attach_segments(const SegmentSender::Route& route, std::uint32_t own_epoch,
                       const wire::Terms& terms, wire::Position peer) REQUIRES(data_lock);
  void start_segments() REQUIRES(data_lock);
  void detach_segments() REQUIRES(data_lock);
  void fail(hca::RcQp& qp, const char* why, bool path_dead) REQUIRES(data_lock);
  // Nothing more is sent or accepted on it.
  void detach(hca::RcQp& qp) REQUIRES(data_lock);
  // Its last reads and writes are repeated elsewhere.
  void on_destroyed(hca::RcQp& qp) REQUIRES(data_lock);
  // Attached ones, and detached ones until they are destroyed.
  [[nodiscard]] const Fifo<hca::RcQp>& qps() const REQUIRES(data_lock) { return qps_; }

  [[nodiscard]] bool offers_rdma(std::size_t bytes) const {
    const RdmaOffer offer = rdma_offer.load(std::memory_order_relaxed);
    return offer == RdmaOffer::kAll || (offer == RdmaOffer::kLarge && bytes >= kEarnsPair);
  }
  // Its packets either way, and its transfers in packets' worth. It wraps.
  [[nodiscard]] std::uint32_t traffic() const REQUIRES(data_lock) {
    return tx.window().sent() + rx.window.received() + (extras_ ? extras_->rdma.traffic() : 0);
  }

  // For when its connections are over, and all its QPs detached.
  void end(const std::string& why) REQUIRES(data_lock);
  // Whether nobody needs it any more.
  [[nodiscard]] bool done() const REQUIRES(data_lock) {
    return life.phase() == Phase::kReleased || (life.phase() == Phase::kEnded && !visible);
  }

 protected:
  Note take_cause() REQUIRES(data_lock) { return extras_ ? std::move(extras_->cause) : Note(); }

 private:
  [[nodiscard]] bool plausible(const wire::SegmentHeader& header) const REQUIRES(data_lock) {
    return rx.segments.accepts(header) && tx.segments.plausible(header) &&
           tx.window().plausible(header.packet.received, header.packet.consumed);
  }
  Receipt accept(const wire::PacketHeader& header, memory::Vbuf& vbuf) REQUIRES(data_lock);
  void accept_reassembled() REQUIRES(data_lock);
  void confirm() REQUIRES(data_lock);
  void agree(const wire::Terms& terms, wire::Position peer) REQUIRES(data_lock);
  void on_started() REQUIRES(data_lock);
  void on_ack_request() REQUIRES(data_lock) {
    rx.segments.on_ack_request(shared.segments);
    rx.window.request_ack();
  }
  void count_arrival() REQUIRES(data_lock) {
    signals.progressed = true;
    ++shared.counters.packets_received;
    shared.ack_pending.add(*this);
  }
  Extras& extras() REQUIRES(data_lock) {
    if (!extras_) make_extras();
    return *extras_;
  }
  [[gnu::noinline]] void make_extras() REQUIRES(data_lock);
  unsigned progress_extras() REQUIRES(data_lock);
  void on_control(std::span<const std::byte> payload) REQUIRES(data_lock);
  void on_fence(wire::ControlMessage fence) REQUIRES(data_lock);
  void answer_fences() REQUIRES(data_lock);
  void settle(hca::RcQp& qp, ibv_wc_status status) REQUIRES(data_lock);
  void conclude() REQUIRES(data_lock);

  hca::RcQp* inbound_ GUARDED_BY(data_lock) = nullptr;  // lane 0, while it is attached
  Fifo<hca::RcQp> qps_ GUARDED_BY(data_lock);
  std::unique_ptr<Extras> extras_ GUARDED_BY(data_lock);

  // Every peer has a stream, so the members are in the order that packs them.
 public:
  Shared& shared;
  RxQueue rx GUARDED_BY(data_lock);
  TxQueue tx GUARDED_BY(data_lock);
  Finished finished GUARDED_BY(data_lock);
  std::uint32_t id = 0;  // the connection id, by which the peer's packets name it
  Lifecycle life GUARDED_BY(data_lock);
  Signals signals GUARDED_BY(data_lock);
  // The caller knows of it, or must come to: it has been connected, or has received.
  bool visible GUARDED_BY(data_lock) = false;
  // Somebody waits for the peer, so that it is probed when silent.
  std::atomic<bool> watched = false;
  std::atomic<RdmaOffer> rdma_offer = RdmaOffer::kAll;

 private:
  std::uint8_t features_ GUARDED_BY(data_lock) = 0;  // as agreed
};

}  // namespace ibnem::stream
