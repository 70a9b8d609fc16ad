#include "stream/data_path.h"

namespace ibnem::stream {
namespace {

using hca::RcQp;

// Reads and writes that are still out are probe enough.
constexpr unsigned kMostRdmaBeforeProbe = 4;

BoundStream& add_stream(StreamTable& streams, const ibnem_caller& caller, bool connect_now) {
  const DataGuard guard(streams.shared.mutex);
  BoundStream& stream = streams.add(caller);
  stream.signals.connects_unasked = connect_now;
  return stream;
}

BoundStream& find_stream(StreamTable& streams, std::uint32_t id) {
  const DataGuard guard(streams.shared.mutex);
  return streams.at(id);
}

Error impossible_position() {
  return {"the peer acknowledges packets that were never sent"};
}

}  // namespace

std::vector<std::uint32_t> DataPlane::take_notified() const {
  const DataGuard guard(streams.shared.mutex);
  return streams.take_notified();
}

std::size_t DataPlane::unbound() const {
  const DataGuard guard(streams.shared.mutex);
  return streams.shared.unbound.size();
}

DataPath::DataPath(const DataPlane& plane, const ibnem_caller& caller, bool connect_now)
    : plane_(plane), stream_(add_stream(plane.streams, caller, connect_now)) {}

DataPath::DataPath(const DataPlane& plane, std::uint32_t id)
    : plane_(plane), stream_(find_stream(plane.streams, id)) {}

bool DataPath::adopt(void* context) {
  const DataGuard guard(stream_.shared.mutex);
  return stream_.adopt(context);
}

Events DataPath::take_events() {
  Events events;
  const DataGuard guard(stream_.shared.mutex);
  for (const RcQp* qp : stream_.qps()) {
    if (qp->state() != RcQp::State::kFailed) continue;
    events.faults.push_back({qp->route.lane, qp->path_dead(), qp->cause()});
  }
  Signals& signals = stream_.signals;
  if (signals.broken || stream_.tx.segments.stranded()) {
    events.faults.push_back(
        {0, false,
         signals.broken ? "a packet broke the protocol" : "the UD queue pair has closed"});
  }
  events.silent = signals.silent;
  events.answered = stream_.tx.segments.answered();
  events.earned_pair = signals.earned_pair;
  events.awaits_pair = signals.awaits_pair;
  signals.silent = signals.earned_pair = false;
  events.progressed = signals.progressed;
  events.path_test_due = signals.path_test_due;
  signals.progressed = false;
  signals.path_test_due = false;
  events.confirmed = signals.confirmed;
  events.wants_rails = signals.wants_rails;
  events.has_work = stream_.has_work();
  events.watched = stream_.watched;
  events.owed_answer = signals.owed_answer;
  events.bound = stream_.bound();
  events.closing = stream_.life.phase() == Phase::kClosing;
  events.abandoned = stream_.life.phase() == Phase::kAbandoned;
  return events;
}

wire::Terms DataPath::terms(const verbs::Port& port) const {
  assert_control_lock();
  return plane_.qps.terms(port);
}

wire::Position DataPath::position() const {
  const DataGuard guard(stream_.shared.mutex);
  return {stream_.id, stream_.rx.window.received(), stream_.rx.window.consumed()};
}

void DataPath::acknowledge(wire::Position peer) {
  const DataGuard guard(stream_.shared.mutex);
  if (stream_.tx.window().plausible(peer.received, peer.consumed)) {
    stream_.acknowledge(peer.received, peer.consumed);
  }
}

Result<RcQp*> DataPath::create_qp(unsigned adapter, hca::Purpose purpose, std::uint8_t lane) {
  assert_control_lock();
  auto qp = plane_.qps.create_qp(adapter, purpose);
  if (!qp) return qp;
  (*qp)->verbs().events.owner = stream_.id;
  const DataGuard guard(stream_.shared.mutex);
  (*qp)->route.stream = stream_.id;
  (*qp)->route.lane = lane;
  return qp;
}

Status DataPath::attach(RcQp& qp, const wire::Terms& agreed, wire::Position peer,
                        std::uint8_t remote_adapter, std::uint32_t epoch) {
  const DataGuard guard(stream_.shared.mutex);
  if (!stream_.tx.window().plausible(peer.received, peer.consumed)) return impossible_position();
  qp.route.max_read = agreed.max_read;
  qp.route.remote_adapter = remote_adapter;
  qp.route.epoch = static_cast<std::uint16_t>(epoch);
  stream_.attach(qp, agreed, peer);
  return {};
}

void DataPath::start(RcQp& qp) {
  const DataGuard guard(stream_.shared.mutex);
  stream_.start(qp);
}

void DataPath::route(RcQp& qp, std::uint8_t port, std::uint16_t gigabits) {
  const DataGuard guard(stream_.shared.mutex);
  stream_.shared.collect_bytes(qp);
  qp.route.port = port;
  qp.route.gigabits = gigabits;
}

void DataPath::probe(RcQp& qp) {
  const DataGuard guard(stream_.shared.mutex);
  if (qp.state() != RcQp::State::kSending || !qp.has_room() ||
      qp.rdma_in_flight() >= kMostRdmaBeforeProbe) {
    return;
  }
  if (!qp.post_probe()) stream_.attend(TxQueue::kQpFailed);
}

void DataPath::retire(RcQp& qp) {
  assert_control_lock();
  bool was_connected = false;
  {
    const DataGuard guard(stream_.shared.mutex);
    was_connected = qp.state() != RcQp::State::kCreated;
    if (was_connected) stream_.detach(qp);
    stream_.shared.collect_bytes(qp);
  }
  plane_.qps.retire(qp, was_connected);
}

Result<std::uint32_t> DataPath::open_segments(const verbs::Port& port) {
  assert_control_lock();
  auto qp = plane_.qps.segment_qp(port);
  if (!qp) return qp.error();
  const DataGuard guard(stream_.shared.mutex);
  return (*qp)->number();
}

Status DataPath::attach_segments(const SegmentTerms& terms, const wire::Terms& agreed,
                                 wire::Position peer) {
  assert_control_lock();
  auto qp = plane_.qps.segment_qp(terms.port);
  if (!qp) return qp.error();
  const std::uint32_t datagram_size =
      std::min(128U << terms.mtu, agreed.buffer_size - wire::kGrhSize);
  const DataGuard guard(stream_.shared.mutex);
  if ((*qp)->state() != hca::SegmentQp::State::kOpen) return Error{"the UD queue pair has failed"};
  if (!stream_.tx.window().plausible(peer.received, peer.consumed)) return impossible_position();
  stream_.attach_segments(
      {&(*qp)->destination(terms.vector, terms.handle), terms.remote_qpn, terms.remote_epoch,
       static_cast<std::uint16_t>(datagram_size - sizeof(wire::SegmentHeader))},
      terms.own_epoch, agreed, peer);
  return {};
}

void DataPath::start_segments() {
  const DataGuard guard(stream_.shared.mutex);
  stream_.start_segments();
}

void DataPath::probe_segments() {
  const DataGuard guard(stream_.shared.mutex);
  stream_.tx.segments.probe(stream_.tx.context());
  stream_.attend(TxQueue::kSentSegments);
}

void DataPath::detach_segments() {
  const DataGuard guard(stream_.shared.mutex);
  stream_.detach_segments();
}

bool DataPath::crowded(const verbs::Port& port) const {
  assert_control_lock();
  auto qp = plane_.qps.segment_qp(port);
  if (!qp) return false;
  const DataGuard guard(stream_.shared.mutex);
  const hca::Srq& srq = (*qp)->srq;
  return srq.level.raised() || srq.below_limit() ||
         stream_.shared.segments.held >= srq.pool.size() / 2;
}

void DataPath::offer_rdma(RdmaOffer offer) {
  const DataGuard guard(stream_.shared.mutex);
  stream_.rdma_offer = offer;
  if (offer == RdmaOffer::kNone) stream_.tx.segments.on_refusal();
  if (!stream_.signals.awaits_pair) return;
  stream_.signals.awaits_pair = false;
  stream_.progress();
}

std::uint32_t DataPath::traffic() const {
  const DataGuard guard(stream_.shared.mutex);
  return stream_.traffic();
}

bool DataPath::end(const std::string& cause) {
  const DataGuard guard(stream_.shared.mutex);
  stream_.end(cause);
  if (!stream_.done()) return false;
  plane_.streams.remove(stream_);
  return true;
}

}  // namespace ibnem::stream
