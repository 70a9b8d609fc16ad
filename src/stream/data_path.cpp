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

}  // namespace

std::vector<std::uint32_t> DataPlane::take_notified() const {
  const DataGuard guard(streams.shared.mutex);
  return streams.take_notified();
}

std::size_t DataPlane::unbound() const {
  const DataGuard guard(streams.shared.mutex);
  return streams.shared.unbound;
}

DataPath::DataPath(const DataPlane& plane, const ibnem_caller& caller, bool connect_now)
    : plane_(plane), stream_(add_stream(plane.streams, caller, connect_now)) {}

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
  events.progressed = signals.progressed;
  events.migration_test_due = signals.migration_test_due;
  signals.progressed = false;
  signals.migration_test_due = false;
  events.confirmed = signals.confirmed;
  events.wants_rails = signals.wants_rails;
  events.has_work = stream_.has_work();
  events.watched = stream_.watched;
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
  if (!stream_.tx.window().plausible(peer.received, peer.consumed)) {
    return Error{"the peer acknowledges packets that were never sent"};
  }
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
  }
  plane_.qps.retire(qp, was_connected);
}

bool DataPath::end(const std::string& cause) {
  const DataGuard guard(stream_.shared.mutex);
  stream_.end(cause);
  if (!stream_.done()) return false;
  plane_.streams.remove(stream_);
  return true;
}

}  // namespace ibnem::stream
