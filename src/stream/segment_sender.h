#pragma once

#include "stream/rx_queue.h"
#include "support/counters.h"

namespace ibnem::stream {

// Cuts a stream's packets into segments, sends them as its window allows, and sends again those
// that are lost. When an acknowledgement is overdue it sends a probe, whose answer says which.
class SegmentSender {
 public:
  // As a handshake has settled it.
  struct Route {
    const hca::SegmentQp::Destination* destination;
    std::uint32_t qpn;
    std::uint32_t epoch;
    std::uint16_t segment_size;  // of payload
  };
  // The rest of the stream.
  struct Context {
    Segments& all;
    Counters& counters;
    RxQueue& rx;
    const flow::SendWindow& window;
    std::uint32_t peer_id;
  };

  // It keeps the route, and sends nothing until start().
  void attach(Segments& all, const Route& route);
  void start() { sending_ = attached(); }
  void detach(Segments& all);
  [[nodiscard]] bool attached() const { return destination_ != nullptr; }
  [[nodiscard]] bool sending() const { return sending_; }
  // Its QP has been closed since the handshake.
  [[nodiscard]] bool stranded() const {
    return attached() && destination_->qp->generation() != generation_;
  }

  // Whether the QP takes a segment. If not, another stream's completion may make room.
  [[nodiscard]] bool can_post() const {
    return sending_ && !stranded() && destination_->qp->has_room();
  }
  // Whether the window takes another packet.
  [[nodiscard]] bool window_open() const {
    return !flight_ || (!has_backlog() && !flight_->board.full() && below_window());
  }
  // The longest packet that needs no pinned memory.
  [[nodiscard]] std::uint32_t max_inline() const {
    constexpr std::uint32_t kLonger = sizeof(wire::SegmentHeader) - wire::kHeaderSize;
    return std::max(destination_->qp->max_inline(), kLonger) - kLonger;
  }
  // Needs can_post() and window_open(). It sends the first segment, and the rest are backlog.
  void send(const Context& context, const memory::Vbuf& packet, std::uint32_t flags,
            bool solicited);
  // The same in fewer steps, for a packet that is_short().
  void send_short(const Context& context, const memory::Vbuf& packet, std::uint32_t flags,
                  bool solicited);
  [[nodiscard]] bool is_short(const memory::Vbuf& packet) const {
    return destination_->qp->is_short(packet.length - wire::kHeaderSize);
  }
  [[nodiscard]] bool has_backlog() const {
    return flight_ && (flight_->rest.packet != nullptr || flight_->board.has_lost());
  }
  void send_backlog(const Context& context);
  // Of its own adapter.
  [[nodiscard]] hca::Srq& srq() const { return destination_->qp->srq; }
  // Needs can_post().
  void send_ack(const Context& context) { post_bare(context, 0); }
  // Until it is answered, the peer is awaited like an acknowledgement.
  void probe(const Context& context);

  [[nodiscard]] bool plausible(const wire::SegmentHeader& header) const {
    return flow::lead(header.expected, next_) <= 0;
  }
  // Returns whether it shows that what we send arrives.
  bool on_ack(Segments& all, const wire::SegmentHeader& header) {
    congestion_.on_grant(header.grant());
    if (!flight_) return header.has(wire::SegmentHeader::kAnswer) && on_answer();
    if (header.expected != next_ || flight_->requested || flight_->rest.packet != nullptr)
        [[unlikely]] {
      return on_any_ack(all, header);
    }
    all.flights.put_back(std::move(flight_));
    return on_progress();
  }

  // Whether the timer must be set or brought forward.
  [[nodiscard]] bool needs_timer(const flow::SendWindow& window) const {
    return sending_ && awaits_peer(window) &&
           (!timed_ || timed_late_ || (!timed_soon_ && asked(window)));
  }
  void set_timer(const Context& context, std::uint32_t stream_id);
  // Returns whether the peer has been silent for so long that the path is in doubt.
  bool on_timer(const Context& context, TimerWheel::Tick tick);
  // Whether anything that it sent in this epoch is known to have arrived.
  [[nodiscard]] bool answered() const { return answered_; }

  // Whether it has sent enough, since the last time, for the stream to bid for an RC queue pair.
  [[nodiscard]] bool has_earned() const { return earned_; }
  bool take_earned() {
    const bool earned = earned_;
    earned_ = false;
    return earned;
  }
  // Each refusal doubles what that takes.
  void on_refusal() { refusals_ = std::min(refusals_ + 1, kMostRefusals); }

 private:
  static constexpr std::uint32_t kEarnsPair = 64;  // segments
  static constexpr std::uint32_t kCalming = 256;
  static constexpr int kMostRefusals = 8;

  [[nodiscard]] bool below_window() const {
    return flight_->board.in_flight() < congestion_.size();
  }
  // The acknowledgement that returns a credit may be lost too.
  [[nodiscard]] bool awaits_peer(const flow::SendWindow& window) const {
    return flight_ || probing_ || !window.has_credit();
  }
  // Otherwise the peer may keep its acknowledgement for a packet of its own.
  [[nodiscard]] bool asked(const flow::SendWindow& window) const {
    return (flight_ && flight_->requested) || probing_ || !window.has_credit();
  }
  [[nodiscard]] Duration interval(const flow::SendWindow& window) const;
  bool on_any_ack(Segments& all, const wire::SegmentHeader& header);
  bool on_progress() {
    if (backoff_ != 0) timed_late_ = true;
    progressed_ = answered_ = true;
    probing_ = false;
    backoff_ = unanswered_ = 0;
    return true;
  }
  bool on_answer();

  [[nodiscard]] inline bool should_ask() const;
  inline void send_next(const Context& context, Flight::Segment segment, bool solicited);
  inline void on_sent(const Context& context, Flight::Segment segment, bool asked, bool solicited);
  inline void write_header(const Context& context, const Flight::Segment& segment,
                           std::uint32_t number, std::uint32_t flags,
                           wire::SegmentHeader& header) const;
  inline void post(const Context& context, const Flight::Segment& segment, std::uint32_t number,
                   std::uint32_t flags, bool solicited);
  void post_bare(const Context& context, std::uint32_t flags);

  const hca::SegmentQp::Destination* destination_ = nullptr;
  std::unique_ptr<Flight> flight_;  // null while all is acknowledged
  std::uint32_t next_ = 0;          // number
  std::uint32_t qpn_ : 24 = 0;
  std::uint32_t backoff_ : 4 = 0;     // doublings of the timer
  std::uint32_t unanswered_ : 4 = 0;  // probes in a row
  std::uint32_t epoch_ : 22 = 0;
  std::uint32_t refusals_ : 4 = 0;
  bool sending_ : 1 = false;
  bool probing_ : 1 = false;
  bool answered_ : 1 = false;
  bool earned_ : 1 = false;
  bool timed_ : 1 = false;
  bool timed_soon_ : 1 = false;  // for an answer that was asked for
  flow::CongestionWindow congestion_;
  flow::RoundTrip round_trip_;
  std::uint16_t segment_size_ = 0;
  std::uint16_t generation_ = 0;  // of the QP
  TimerWheel::Tick due_ = 0;
  bool progressed_ : 1 = false;  // since the timer was set
  bool timed_late_ : 1 = false;  // it was backed off, and need be no more
  std::uint8_t wary_ : 2 = 0;    // after a loss; it falls each kCalming segments
};

}  // namespace ibnem::stream
