#include "stream/stream.h"

namespace ibnem::stream {
namespace {

using hca::RcQp;
using wire::PacketHeader;

RcQp* named_by(wire::ControlMessage fence, const Fifo<RcQp>& qps) {
  for (RcQp* qp : qps) {
    if (qp->route.lane == fence.context && qp->route.epoch == fence.value) return qp;
  }
  return nullptr;
}

}  // namespace

[[gnu::noinline]] void Stream::notify() {
  shared.notified.add(*this);
  shared.wakeup.request();
}

void Stream::make_extras() {
  extras_ = std::make_unique<Extras>(shared.send_pool, shared.counters, finished);
  extras_->rdma.tells_sender = (features_ & wire::kFeatureReadDone) != 0;
}

void Stream::submit(ibnem_op& op) {
  TxQueue::prepare(op);
  if (tx.diverted()) {
    extras_->held.submit(op, tx.ops());
  } else {
    tx.ops().push(&op);
  }
}

void Stream::release_held() {
  if (extras_) extras_->held.release_all(tx.ops());
}

void Stream::steer(wire::ControlMessage message) {
  const DataGuard guard(shared.mutex);
  if (life.phase() != Phase::kOpen || (features_ & wire::kFeatureHold) == 0) return;
  if (message.type == wire::ControlMessage::Type::kHold) ++shared.counters.senders_held;
  extras().control.push(message);
  progress();
}

bool Stream::has_work() const {
  return !tx.all_acknowledged() || (extras_ && extras_->has_work()) || signals.connects_unasked;
}

bool Stream::has_only_transfers_to_report() const {
  for (const ibnem_op* op : finished) {
    if (op->is_transfer == 0 || op->status != IBNEM_OK) return false;
  }
  return !finished.empty() && life.phase() == Phase::kOpen && !rx.has_backlog() && !tx.has_ops() &&
         extras_ && extras_->tokens_read.empty() && !extras_->held.has_ops();
}

// Control messages go before queued sends, which could otherwise take every buffer that comes free.
unsigned Stream::progress_extras() {
  const bool has_all_qps = tx.qp() != nullptr || (tx.up() && !signals.awaits_pair);
  unsigned needs = extras_->rdma.has_work() ? extras_->rdma.progress(qps_, has_all_qps) : 0;
  if ((needs & TxQueue::kQpFailed) != 0) attend(std::exchange(needs, 0));
  extras_->control.send(tx);
  while (tx.diverted()) {
    tx.send_ops(finished);
    if (tx.has_ops()) break;
    extras_->held.release_next(tx.ops());
    tx.divert(extras_->held.active());
    if (!tx.has_ops()) break;
  }
  if (life.phase() == Phase::kClosing && !has_work()) notify();
  return needs;
}

[[gnu::noinline]] void Stream::progress() {
  tx.flush();
  const unsigned needs = extras_ && (extras_->has_work() || tx.diverted()) ? progress_extras() : 0;
  if (tx.has_ops()) tx.send_ops(finished);
  tx.send_ack_if_due();
  if ((needs | tx.needs() | shared.test_interval) != 0) attend(needs);
  if (!finished.empty()) shared.ready.add(*this);
  if (!tx.up() && !signals.asked_for_qp && has_work()) {
    signals.asked_for_qp = true;
    notify();
  }
}

void Stream::attend(unsigned needs) {
  needs |= tx.take_needs();
  if ((needs & TxQueue::kWaitsForPool) != 0) shared.send_pool.waiters.add(*this);
  if ((needs & TxQueue::kWaitsForPacking) != 0) shared.ready.add(*this);
  if ((needs & TxQueue::kQpFailed) != 0) {
    if (tx.qp() != nullptr && tx.qp()->state() == RcQp::State::kFailed) tx.stop();
    notify();
  }
  if ((needs & TxQueue::kSentSegments) != 0) {
    if (tx.segments.needs_timer(tx.window())) tx.segments.set_timer(tx.context(), id);
    if (!std::exchange(shared.segments.timers_watched, true)) shared.wakeup.request();
    if (tx.segments.take_earned()) {
      signals.earned_pair = true;
      notify();
    }
  }
  const std::uint32_t interval = shared.test_interval;
  if (interval != 0 && tx.window().sent() - extras().last_path_test >= interval) {
    extras_->last_path_test = tx.window().sent();
    signals.path_test_due = true;
    notify();
  }
}

Stream::Receipt Stream::accept(const PacketHeader& header, memory::Vbuf& vbuf) {
  if (flow::lead(header.sequence, rx.window.received()) < 0) return Receipt::kDropped;
  const bool control = header.has(PacketHeader::kControl);
  const std::span<const std::byte> payload(vbuf.data + vbuf.start, vbuf.length - vbuf.start);
  if (payload.empty() || (control && !wire::valid_control(payload, features_)) ||
      (control ? rx.accept_control(header) : rx.accept_data(header, vbuf)) !=
          RxQueue::Verdict::kAccept) {
    return Receipt::kViolation;
  }
  if (control) {
    on_control(payload);
    memory::release(vbuf);
  }
  count_arrival();
  shared.ready.add(*this);
  return Receipt::kTaken;
}

// The peer is ready, though its word of that has not come.
void Stream::confirm() {
  if (signals.confirmed) return;
  signals.confirmed = true;
  notify();
}

Stream::Receipt Stream::on_packet(const PacketHeader& header, memory::Vbuf& vbuf,
                                  const ibv_wc& completion, unsigned adapter) {
  if (inbound_ == nullptr || !inbound_->reported(completion, adapter) ||
      !tx.window().plausible(header.received, header.consumed)) {
    return Receipt::kViolation;
  }
  if (!header.has(PacketHeader::kData)) {
    memory::release(vbuf);
  } else if (const Receipt receipt = accept(header, vbuf); receipt != Receipt::kTaken) {
    return receipt;
  }
  if (inbound_->state() == RcQp::State::kReceiving) confirm();
  acknowledge(header.received, header.consumed);
  return Receipt::kTaken;
}

Stream::Receipt Stream::on_segment(const wire::SegmentHeader& header, memory::Vbuf& vbuf) {
  using wire::SegmentHeader;
  if (!plausible(header)) return Receipt::kViolation;
  if (!tx.segments.sending()) confirm();
  if (tx.segments.on_ack(shared.segments, header)) signals.progressed = true;
  acknowledge(header.packet.received, header.packet.consumed);
  if (header.has(SegmentHeader::kProbe)) rx.segments.on_probe();
  if (header.has(SegmentHeader::kProbe | SegmentHeader::kAckRequest)) on_ack_request();
  if (!header.packet.has(PacketHeader::kData)) {
    memory::release(vbuf);
    return Receipt::kTaken;
  }
  const bool had_gap = rx.segments.has_gap();
  const bool taken =
      rx.segments.take(shared.segments, header, vbuf) == SegmentReceiver::Verdict::kTaken;
  if (taken) accept_reassembled();
  // The sender learns of a loss only from what came after it.
  if (!taken || had_gap || rx.segments.has_gap()) rx.window.request_ack();
  return taken ? Receipt::kTaken : Receipt::kDropped;
}

void Stream::accept_reassembled() {
  using Verdict = SegmentReceiver::Verdict;
  SegmentReceiver::Packet packet;
  Verdict verdict = Verdict::kTaken;
  while ((verdict = rx.segments.next_packet(shared.segments, packet)) == Verdict::kTaken) {
    const Receipt receipt = accept(packet.header, *packet.vbuf);
    if (receipt == Receipt::kTaken) continue;
    ++shared.counters.packets_rejected;
    memory::release(*packet.vbuf);
    if (receipt == Receipt::kViolation) break;
  }
  if (verdict == Verdict::kDropped) return;
  rx.segments.close(shared.segments);
  signals.broken = true;
  notify();
}

void Stream::on_segment_timer(TimerWheel::Tick tick) {
  if (tx.segments.on_timer(tx.context(), tick)) {
    signals.silent = true;
    notify();
  }
  if (tx.segments.stranded()) notify();
  if (tx.segments.needs_timer(tx.window())) tx.segments.set_timer(tx.context(), id);
}

void Stream::on_control(std::span<const std::byte> payload) {
  for (std::size_t i = 0; i < payload.size() / sizeof(wire::ControlMessage); ++i) {
    using enum wire::ControlMessage::Type;
    const wire::ControlMessage message = wire::control_message(payload, i);
    HeldSends& held = extras().held;
    if (message.type == kReadDone) {
      extras_->tokens_read.push_back(message.value);
    } else if (message.type == kWant) {
      held.want(message.context, static_cast<std::int32_t>(message.value));
    } else if (message.type == kResume) {
      held.resume(message.context);
    } else if (message.type == kFence) {
      on_fence(message);
    } else if (message.type == kFenced) {
      extras_->rdma.on_fenced(message.context, message.value);
    } else if (life.phase() == Phase::kOpen) {
      held.hold(message.context, tx.ops());
      tx.divert(true);
    }
  }
}

// This end of a QP can stay in RTS, and learn nothing, when the other has failed.
void Stream::on_fence(wire::ControlMessage fence) {
  if (RcQp* qp = named_by(fence, qps_)) fail(*qp, "a write of the peer's has failed on it", false);
  extras_->fences.push_back(fence);
  answer_fences();
}

void Stream::answer_fences() {
  std::erase_if(extras_->fences, [this](wire::ControlMessage fence) REQUIRES(data_lock) {
    if (named_by(fence, qps_) != nullptr) return false;
    extras_->control.push({wire::ControlMessage::Type::kFenced, fence.context, fence.value});
    return true;
  });
}

[[gnu::flatten]] void Stream::on_send_completion(RcQp& qp, std::uint32_t serial,
                                                 ibv_wc_status status) {
  if (status != IBV_WC_SUCCESS) fail(qp, ibv_wc_status_str(status), status == IBV_WC_RETRY_EXC_ERR);
  qp.complete_through(serial);
  settle(qp, status);
  // After a lone put or get, only its upcall is due.
  const bool at_ease = &qp == tx.qp() && tx.all_acknowledged() && !rx.window.ack_due() &&
                       !tx.diverted() && extras_ && !extras_->has_work() && !finished.empty();
  at_ease ? shared.ready.add(*this) : progress();
}

void Stream::settle(RcQp& qp, ibv_wc_status status) {
  while (const auto done = qp.take_completed()) {
    if (done->kind == hca::WrId::Kind::kSend) {
      shared.send_pool.release(*done->vbuf);
      continue;
    }
    if (status == IBV_WC_SUCCESS) signals.progressed = true;
    if (done->op == nullptr) continue;
    extras_->rdma.on_complete(qp, *done, status);
    if (life.phase() == Phase::kClosing) notify();
  }
}

void Stream::attach(RcQp& qp, const wire::Terms& terms, wire::Position peer) {
  IBNEM_ASSERT(life.live());
  qp.advance(RcQp::State::kReceiving);
  qps_.push(&qp);
  if (qp.route.lane != 0) return;
  IBNEM_ASSERT(inbound_ == nullptr);
  inbound_ = &qp;
  agree(terms, peer);
}

void Stream::agree(const wire::Terms& terms, wire::Position peer) {
  static_assert(wire::kAllFeatures <= UINT8_MAX);
  features_ = terms.features;
  if (extras_) extras_->rdma.tells_sender = (features_ & wire::kFeatureReadDone) != 0;
  tx.agree(peer.id, terms);
  rx.window.set_size(terms.window);
  acknowledge(peer.received, peer.consumed);
  signals.progressed = false;
  signals.confirmed = false;
}

void Stream::attach_segments(const SegmentSender::Route& route, std::uint32_t own_epoch,
                             const wire::Terms& terms, wire::Position peer) {
  IBNEM_ASSERT(life.live() && inbound_ == nullptr);
  detach_segments();
  tx.segments.attach(shared.segments, route);
  rx.segments.open(shared.segments, own_epoch);
  agree(terms, peer);
}

void Stream::detach_segments() {
  if (!tx.segments.attached()) return;
  tx.segments.detach(shared.segments);
  rx.segments.close(shared.segments);
  signals.asked_for_qp = signals.confirmed = signals.silent = signals.broken = false;
}

void Stream::on_started() {
  signals.asked_for_qp = false;
  signals.connects_unasked = false;
  if (!std::exchange(visible, true)) shared.ready.add(*this);
  // Credits may have come free since the handshake stated them.
  if (rx.window.received() != 0) rx.window.request_ack();
}

void Stream::start(RcQp& qp) {
  qp.advance(RcQp::State::kSending);
  if (qp.route.lane == 0) {
    detach_segments();
    if (qp.state() == RcQp::State::kSending && life.phase() != Phase::kAbandoned) tx.start(qp);
    on_started();
  }
  progress();
}

void Stream::start_segments() {
  if (life.phase() != Phase::kAbandoned) tx.start_segments();
  on_started();
  progress();
}

[[gnu::noinline]] void Stream::fail(RcQp& qp, const char* why, bool path_dead) {
  if (qp.fail(why, path_dead)) attend(TxQueue::kQpFailed);
}

void Stream::detach(RcQp& qp) {
  qp.advance(RcQp::State::kRetired);
  signals.asked_for_qp = false;
  if (&qp != inbound_) return;
  inbound_ = nullptr;
  signals.confirmed = false;
  tx.stop();
}

void Stream::on_destroyed(RcQp& qp) {
  IBNEM_ASSERT(qp.state() == RcQp::State::kRetired);
  qp.complete_all();
  settle(qp, IBV_WC_WR_FLUSH_ERR);
  qps_.remove(&qp);
  if (extras_) answer_fences();
  if (life.phase() == Phase::kDraining && qps_.empty()) {
    conclude();
    notify();
  } else {
    progress();
  }
}

void Stream::end(const std::string& why) {
  const bool closed_here = life.phase() == Phase::kClosing;
  if (!life.try_enter(Phase::kDraining)) return;
  if (!closed_here && !why.empty()) extras().cause = why;
  if (qps_.empty()) conclude();
}

// Only now that no adapter can touch their buffers may the stream's operations fail.
void Stream::conclude() {
  life.enter(Phase::kEnded);
  release_held();
  tx.abort(finished);
  if (extras_) {
    extras_->rdma.abort();
    extras_->control.clear();
  }
  visible = visible || rx.has_backlog();
  if (visible) shared.ready.add(*this);
}

}  // namespace ibnem::stream
