#include "stream/segment_sender.h"

namespace ibnem::stream {
namespace {

// A peer that is not asked keeps its acknowledgement for up to two periods of its watchdog.
constexpr Duration kAckDelay = 25ms;
constexpr int kMostDoublings = 12;
// The path is in doubt after so many probes, if the last interval was as long as this.
constexpr int kProbesBeforeDoubt = 3;
constexpr Duration kIntervalOfDoubt = 128ms;

Flight::Segment first_segment(const memory::Vbuf& packet, std::uint32_t flags) {
  return {&packet, packet.sequence, flags, wire::kHeaderSize, packet.length};
}

}  // namespace

void SegmentSender::attach(Segments& all, const Route& route) {
  detach(all);
  all.add_qp(*route.destination->qp);
  destination_ = route.destination;
  generation_ = destination_->qp->generation();
  qpn_ = route.qpn;
  epoch_ = route.epoch & wire::SegmentHeader::kEpochMask;
  segment_size_ = route.segment_size;
}

void SegmentSender::detach(Segments& all) {
  if (flight_) all.flights.put_back(std::move(flight_));
  const SegmentSender old = std::exchange(*this, {});
  refusals_ = old.refusals_;
  round_trip_ = old.round_trip_;
  wary_ = old.wary_;
}

[[gnu::always_inline]] inline void SegmentSender::write_header(const Context& context,
                                                               const Flight::Segment& segment,
                                                               std::uint32_t number,
                                                               std::uint32_t flags,
                                                               wire::SegmentHeader& header) const {
  const flow::ReceiveWindow& inbound = context.rx.window;
  header = {
      {context.peer_id | segment.flags, segment.sequence, inbound.received(), inbound.consumed()},
      epoch_ | context.all.grant_bits | flags,
      number};
  context.rx.segments.acknowledge_in(header);
}

// A segment whose packet the peer has had by another path goes without its payload.
[[gnu::always_inline]] inline void SegmentSender::post(const Context& context,
                                                       const Flight::Segment& segment,
                                                       std::uint32_t number, std::uint32_t flags,
                                                       bool solicited) {
  const std::uint32_t bytes = std::min<std::uint32_t>(segment.end - segment.offset, segment_size_);
  if (segment.offset + bytes != segment.end) flags |= wire::SegmentHeader::kMore;
  wire::SegmentHeader header;
  write_header(context, segment, number, flags, header);
  const bool needed = !context.window.is_acknowledged(segment.sequence);
  destination_->qp->post(*destination_, qpn_, header,
                         {segment.packet, segment.offset, needed ? bytes : 0}, solicited);
  context.rx.window.mark_told();
}

void SegmentSender::post_bare(const Context& context, std::uint32_t flags) {
  post(context, {}, 0, flags, false);
}

// It asks for an acknowledgement twice a window, which a ping-pong never comes to. On a path that
// has lately lost one it asks each time, so that the next loss does not wait out the ack delay.
inline bool SegmentSender::should_ask() const {
  const std::uint32_t window = congestion_.size();
  if (wary_ != 0) return true;
  if (!flight_) [[likely]] {
    return window <= 2;
  }
  const std::uint32_t unasked =
      std::min(next_ - flight_->last_asked, next_ - flight_->board.oldest());
  return 2 * (unasked + 1) >= window || flight_->board.in_flight() + 1 >= window;
}

// The bookkeeping comes second, while the segment travels.
[[gnu::always_inline]] inline void SegmentSender::on_sent(const Context& context,
                                                          Flight::Segment segment, bool asked,
                                                          bool solicited) {
  if (!flight_) {
    flight_ = context.all.flights.take();
    flight_->board.reset(next_);
    flight_->requested = false;
    flight_->last_asked = flight_->recovery = next_;
    flight_->timed_at = kNever;
  }
  Flight& flight = *flight_;
  const std::uint32_t number = next_++;
  flight.board.on_sent();
  flight.segments[number % flight.segments.size()] = segment;
  flight.rest.packet = nullptr;
  segment.offset += segment_size_;
  if (segment.offset < segment.end) {
    flight.rest = segment;
    flight.solicited = solicited;
  }
  ++context.counters.datagrams_sent;
  if ((next_ & ((kEarnsPair << refusals_) - 1)) == 0) earned_ = true;
  if (!asked) return;
  if (wary_ != 0 && next_ % kCalming == 0) --wary_;
  flight.requested = true;
  flight.last_asked = next_;
  if (flight.timed_at == kNever) {
    flight.timed = number;
    flight.timed_at = context.all.clock();
  }
}

[[gnu::always_inline]] inline void SegmentSender::send_next(const Context& context,
                                                            Flight::Segment segment,
                                                            bool solicited) {
  const bool asks = should_ask();
  post(context, segment, next_, asks ? wire::SegmentHeader::kAckRequest : 0, solicited);
  on_sent(context, segment, asks, solicited);
}

void SegmentSender::send(const Context& context, const memory::Vbuf& packet, std::uint32_t flags,
                         bool solicited) {
  send_next(context, first_segment(packet, flags), solicited);
}

// Every vbuf is longer than this copy, which needs no branch and no call.
void SegmentSender::send_short(const Context& context, const memory::Vbuf& packet,
                               std::uint32_t flags, bool solicited) {
  const bool asks = should_ask();
  hca::SegmentQp::ShortSegment whole;
  write_header(context, first_segment(packet, flags), next_,
               asks ? wire::SegmentHeader::kAckRequest : 0, whole.header);
  std::memcpy(whole.payload.data(), packet.data + wire::kHeaderSize, whole.payload.size());
  destination_->qp->post(*destination_, qpn_, whole, packet.length - wire::kHeaderSize, solicited);
  context.rx.window.mark_told();
  on_sent(context, first_segment(packet, flags), asks, solicited);
}

void SegmentSender::send_backlog(const Context& context) {
  Flight& flight = *flight_;
  while (can_post() && below_window()) {
    if (flight.board.has_lost()) {
      const std::uint32_t number = flight.board.resend();
      post(context, flight.segments[number % flight.segments.size()], number,
           wire::SegmentHeader::kAckRequest, true);
      flight.requested = true;
      flight.timed_at = kNever;
      ++context.counters.datagrams_resent;
    } else if (flight.rest.packet != nullptr && !flight.board.full()) {
      send_next(context, flight.rest, flight.solicited);
    } else {
      return;
    }
  }
}

void SegmentSender::probe(const Context& context) {
  if (!flight_) probing_ = true;
  if (!can_post()) return;
  if (flight_) {
    flight_->board.on_probe();
    flight_->requested = true;
    // Only a first probe is timed: the answer to a later one may be to either.
    flight_->timed = next_;
    flight_->timed_at = unanswered_ <= 1 ? context.all.clock() : kNever;
  }
  ++context.counters.datagram_probes;
  post_bare(context, wire::SegmentHeader::kProbe);
}

// The timer stays backed off: a peer that has no credit to give may compute for hours.
bool SegmentSender::on_answer() {
  probing_ = false;
  answered_ = true;
  unanswered_ = 0;
  return true;
}

[[gnu::noinline]] bool SegmentSender::on_any_ack(Segments& all, const wire::SegmentHeader& header) {
  Flight& flight = *flight_;
  const bool answers = header.has(wire::SegmentHeader::kAnswer);
  const flow::Scoreboard::News news = flight.board.on_ack(header.expected, header.early, answers);
  const bool came = flow::lead(header.expected, flight.timed) > 0;
  if (flight.timed_at != kNever && (came || answers)) {
    round_trip_.on_sample(all.clock() - std::exchange(flight.timed_at, kNever));
  }
  const bool recovering = flow::lead(flight.board.oldest(), flight.recovery) < 0;
  if (news.loss) wary_ = 3;
  if (news.loss && !recovering) {
    congestion_.on_loss();
    flight.recovery = next_;
  } else if (flight.requested && !recovering) {
    congestion_.on_arrivals(news.arrived);
  }
  if (flight.board.empty() && flight.rest.packet == nullptr) {
    all.flights.put_back(std::move(flight_));
  }
  return news.arrived != 0 && on_progress();
}

Duration SegmentSender::interval(const flow::SendWindow& window) const {
  const Duration first = round_trip_.timeout() + (asked(window) ? Duration{} : kAckDelay);
  return std::min(first * (1 << backoff_), TimerWheel::kLongest);
}

void SegmentSender::set_timer(const Context& context, std::uint32_t stream_id) {
  due_ = context.all.timers.schedule(stream_id, context.all.clock(), interval(context.window));
  timed_ = true;
  timed_late_ = progressed_ = false;
  timed_soon_ = asked(context.window);
}

// An acknowledgement only marks the timer, so that a busy stream moves it once an interval.
bool SegmentSender::on_timer(const Context& context, TimerWheel::Tick tick) {
  if (!timed_ || tick != due_) return false;
  timed_ = false;
  if (!awaits_peer(context.window)) {
    congestion_.on_idle();
    backoff_ = 0;
    return false;
  }
  if (progressed_) return false;
  const bool doubts =
      unanswered_ >= kProbesBeforeDoubt && interval(context.window) >= kIntervalOfDoubt;
  unanswered_ = doubts ? 0 : std::min(unanswered_ + 1, kProbesBeforeDoubt);
  backoff_ = std::min(backoff_ + 1, kMostDoublings);
  probe(context);
  return doubts;
}

}  // namespace ibnem::stream
