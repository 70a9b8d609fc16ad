#include "stream/bound_stream.h"

#include <ibnem/copy.h>

#include "flow/stripe.h"

namespace ibnem::stream {

using memory::Vbuf;

bool BoundStream::send_short(std::uint64_t word, const void* data, std::size_t bytes) {
  if (!burst_.over(shared.polls)) return false;
  const DataGuard guard(shared.mutex);
  if (!can_send(sizeof word + bytes)) return false;
  Vbuf& vbuf = tx.new_packet();
  append_message(vbuf, word, data, bytes);
  tx.send(vbuf, false);
  after_sending();
  carried_ = true;
  burst_.begins(shared.polls);
  if (shared.flush_timer.running()) burst_.extend(Clock::now());
  return true;
}

// The first message of a burst goes at once. Later ones gather in an open packet, which goes when
// it is full, at the next poll, or on a timer.
ibnem_sent BoundStream::send_eager(ibnem_eager_header header, const void* data, std::size_t bytes) {
  const DataGuard guard(shared.mutex);
  if (!tx.open_packet_takes(sizeof header + bytes)) return start_packet(header, data, bytes);
  if (tx.coalesce(header, data, bytes)) progress();
  return IBNEM_SENT;
}

[[gnu::noinline]] ibnem_sent BoundStream::start_packet(ibnem_eager_header header, const void* data,
                                                       std::size_t bytes) {
  if (!can_send(sizeof header + bytes)) return IBNEM_NOT_SENT;
  Vbuf& vbuf = tx.new_packet();
  append_message(vbuf, header, data, bytes);
  carried_ = true;
  const bool first = burst_.begins(shared.polls);
  if (!first && keep_open(vbuf)) return IBNEM_COALESCED;
  tx.send(vbuf, false);
  after_sending();
  if (first && shared.flush_timer.running()) burst_.extend(Clock::now());
  return IBNEM_SENT;
}

bool BoundStream::keep_open(Vbuf& vbuf) {
  if (!shared.coalesce || !tx.worth_keeping_open(vbuf)) return false;
  const TimePoint now = Clock::now();
  if (!shared.flush_timer.admits(burst_.extend(now))) return false;
  tx.keep_open(vbuf);
  shared.coalescing.add(*this);
  if (!shared.flush_timer.running()) {
    shared.flush_timer.start(now);
    shared.wakeup.request();
  }
  return true;
}

bool BoundStream::try_send(const void* header, std::size_t header_bytes, const void* data,
                           std::size_t data_bytes) {
  const DataGuard guard(shared.mutex);
  if (header_bytes + data_bytes == 0 || !can_send(header_bytes + data_bytes)) return false;
  Vbuf& vbuf = tx.new_packet();
  std::memcpy(vbuf.data + vbuf.length, header, header_bytes);
  ibnem_copy(vbuf.data + vbuf.length + header_bytes, data, data_bytes);
  vbuf.length += header_bytes + data_bytes;
  tx.send(vbuf, true);
  after_sending();
  carried_ = true;
  return true;
}

ibnem_status BoundStream::send(ibnem_op& op) {
  const DataGuard guard(shared.mutex);
  if (!life.live()) return IBNEM_FAILED;
  carried_ = true;
  op.submitting = 1;
  submit(op);
  progress_and_pack();
  op.submitting = 0;
  return op.status;
}

void BoundStream::progress_and_pack() {
  progress();
  while (const auto packing = tx.begin_packing()) {
    std::size_t bytes = 0;
    if (packing->most != 0) {
      const DataUnlock unlock(shared.mutex);
      bytes = shared.upcalls.pack(packing->op, packing->offset,
                                  packing->vbuf.data + packing->vbuf.length, packing->most);
    }
    if (!tx.end_packing(*packing, bytes, finished)) {
      tx.stop();
      detach_segments();
      life.try_enter(Phase::kAbandoned);
      notify();
    }
    progress();
  }
}

ibnem_status BoundStream::transfer(std::unique_ptr<Transfer> transfer) {
  const DataGuard guard(shared.mutex);
  if (!life.live()) return IBNEM_FAILED;
  if (transfer->bytes >= flow::kLeastStriped && !signals.wants_rails) {
    signals.wants_rails = true;
    notify();
  }
  if (tx.qp() == nullptr) ask_for_pair(transfer->bytes);
  if (!rdma().start(std::move(transfer), tx.qp())) progress();
  return IBNEM_PENDING;
}

// Once the stream has the transfer, it will complete whatever has been thrown.
[[gnu::flatten]] ibnem_status BoundStream::take_transfer(Transfer* owned) noexcept {
  ibnem_op& op = *owned->op;
  op.transfer = nullptr;
  try {
    return transfer(std::unique_ptr<Transfer>(owned));
  } catch (const std::exception&) {
    return op.transfer != nullptr ? IBNEM_PENDING : IBNEM_USE_COPY;
  }
}

[[gnu::noinline]] void BoundStream::ask_for_pair(std::size_t bytes) {
  if (signals.awaits_pair || !offers_rdma(bytes)) return;
  for (const hca::RcQp* qp : qps()) {
    if (qp->state() == hca::RcQp::State::kSending) return;
  }
  signals.awaits_pair = true;
  notify();
}

bool BoundStream::watch(ibnem_wait wait) {
  const DataGuard guard(shared.mutex);
  const bool on = wait != IBNEM_NO_WAIT || has_work();
  const bool owed = wait == IBNEM_FOR_ANSWER;
  if ((!watched.exchange(on) && on) || (!signals.owed_answer && owed)) notify();
  signals.owed_answer = owed;
  return on;
}

void BoundStream::close(ibnem_closing how) {
  if (how == IBNEM_FORGET) context_ = nullptr;
  life.try_enter(how == IBNEM_ABANDON ? Phase::kAbandoned : Phase::kClosing);
  if (how != IBNEM_ABANDON && life.phase() != Phase::kReleased) take_cause();
  release_held();
  // If the peer is closing too, this acknowledgement is all that it waits for.
  if (rx.window.owes()) rx.window.request_ack();
  progress();
  notify();
}

bool BoundStream::adopt(void* context) {
  if (bound() || (!life.live() && !visible)) return false;
  mark_bound(context);
  notify();
  return true;
}

void BoundStream::mark_bound(void* context) {
  context_ = context;
  bound_ = true;
  visible = true;
  shared.unbound.erase(id);
}

bool BoundStream::bind() {
  void* context = nullptr;
  ibnem_binding binding = IBNEM_REFUSED;
  visible = true;  // or a service thread could remove it during the upcall
  if (!shared.finalizing) {
    const ibnem_caller caller = shared.unbound.at(id);
    const DataUnlock unlock(shared.mutex);
    binding = shared.upcalls.bind(this, caller, context);
  }
  if (binding == IBNEM_BIND_LATER) return false;
  mark_bound(binding == IBNEM_BOUND ? context : nullptr);
  if (binding == IBNEM_REFUSED) close(IBNEM_FORGET);
  return true;
}

bool BoundStream::deliver() {
  if (!bound() && !bind()) return false;
  Fifo<ibnem_op> ops = finished.take_all();
  const Fifo<Vbuf> packets = rx.take_backlog();
  std::vector<std::uint32_t>& tokens = shared.tokens_in_delivery;
  take_tokens_read(tokens);
  const bool last = life.phase() == Phase::kEnded;
  const Note why = last ? take_cause() : Note();
  {
    const DataUnlock unlock(shared.mutex);
    while (ibnem_op* op = ops.pop()) shared.complete(*op);
    // Any upcall may forget the stream. The tokens go first, since a packet may close it.
    for (const std::uint32_t token : tokens) {
      if (context_ != nullptr) shared.upcalls.read_done(context_, token);
    }
    tokens.clear();
    for (const Vbuf* vbuf : packets) {
      if (context_ != nullptr) deliver(*vbuf);
    }
    if (last && context_ != nullptr)
      shared.upcalls.ended(context_, why.empty() ? nullptr : why.c_str());
  }
  if (!packets.empty()) {
    rx.delivered(packets);
    shared.ack_pending.add(*this);
  }
  if (last) {
    life.enter(Phase::kReleased);
    notify();
  } else {
    progress_and_pack();
  }
  return true;
}

}  // namespace ibnem::stream
