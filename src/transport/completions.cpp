// Acts on what an adapter's CQ reports. Either kind of thread may do this: payloads are
// parked here, in order, for the calling thread to deliver.
#include "transport/engine.h"

namespace ibnem::transport {
namespace {

using memory::Vbuf;
using wire::PacketHeader;

}  // namespace

// Called in a loop by a waiting rank, and between a request and its reply.
Engine::Found Engine::poll() {
  Lock lock(mutex_);
  ++polls_;
  if (!open_.empty()) flush_open(Actor::kCaller);
  if (in_delivery_ != nullptr) release_delivered();
  bool completed = false;
  for (const auto& owned : adapters_) {
    Adapter& adapter = *owned;
    // Not straight after a delivery, when a reply may be waiting to go.
    if (adapter.receives.level.repost_due(adapter.receives.posted())) refill(adapter);
    Batch batch;
    const int count = collect(adapter, batch);
    if (count == 0) continue;
    if (count == 1 && deliver_at_once(adapter, batch[0], lock)) return Found::kDeliveries;
    act_on(adapter, std::span(batch.data(), count), Actor::kCaller);
    completed = true;
  }
  if (!ready_.empty() && deliver_ready(lock)) return Found::kDeliveries;
  return completed ? Found::kCompletions : Found::kNothing;
}

// A lone packet that is in order, with nothing else to do for any stream, is not parked. All its
// bookkeeping is done first, so that the lock need not be taken again after the upcall; its buffer
// is taken back by the next poll. Returns false, having changed nothing, for any other completion,
// and now and then so that later adapters are polled too.
inline bool Engine::deliver_at_once(Adapter& adapter, const ibv_wc& completion, Lock& lock) {
  if (RcQp::owns(completion.wr_id) || completion.status != IBV_WC_SUCCESS || !ready_.empty() ||
      !blocked_.empty() || delivering_ || (adapters_.size() > 1 && polls_ % kBatch == 0)) {
    return false;
  }
  Vbuf& vbuf = *reinterpret_cast<Vbuf*>(completion.wr_id);
  PacketHeader header;
  Stream* stream = read_header(completion, vbuf, header);
  if (stream == nullptr || header.target != (stream->id | PacketHeader::kData) ||
      !stream->at_rest() || !stream->outbound->reported(completion, adapter.index) ||
      !stream->out.plausible(header.received, header.consumed) ||
      !stream->in.accept_and_consume(header.sequence)) {
    return false;
  }
  in_delivery_ = adapter.receives.take(completion.wr_id);
  stream->progressed = true;
  stream->carried = true;
  ++counters_.packets_received;
  ack_pending_.add(*stream);
  acknowledge(*stream, header.received, header.consumed);
  if (stream->in.ack_due()) send_ack(*stream);
  lock.unlock();
  delivering_ = true;
  upcalls_.deliver(stream->context, reinterpret_cast<char*>(vbuf.data) + vbuf.start,
                   completion.byte_len - vbuf.start);
  delivering_ = false;
  return true;
}

// Notes where the payload starts. Returns null if the packet is malformed or names no stream.
[[gnu::always_inline]] inline Stream* Engine::read_header(const ibv_wc& completion, Vbuf& vbuf,
                                                          PacketHeader& header) const {
  if ((completion.wc_flags & IBV_WC_WITH_IMM) == 0) {
    vbuf.start = wire::kHeaderSize;
    return wire::decode(vbuf.data, completion.byte_len, header) ? streams_.find(header.id())
                                                                : nullptr;
  }
  const wire::ImmediateHeader immediate{completion.imm_data};
  Stream* stream = streams_.find(immediate.id());
  if (stream == nullptr || completion.byte_len == 0) return nullptr;
  vbuf.start = 0;
  header = immediate.expand(stream->in.received(), stream->out.sent());
  return stream;
}

inline void Engine::release_delivered() {
  if (!delivering_)
    adapters_[in_delivery_->serial]->receives.pool.release(std::exchange(in_delivery_, nullptr));
}

inline int Engine::collect(Adapter& adapter, Batch& batch) {
  const int count =
      adapter.polled != nullptr ? ibv_poll_cq(adapter.polled, kBatch, batch.data()) : 0;
  if (count >= 0) return count;
  adapter.queues_failed = true;
  return 0;
}

void Engine::act_on(Adapter& adapter, std::span<const ibv_wc> completions, Actor actor) {
  for (const ibv_wc& completion : completions) {
    if (RcQp::owns(completion.wr_id)) {
      on_send_completion(completion, actor);
    } else {
      on_packet(adapter, completion, actor);
    }
  }
  if (!blocked_.empty()) retry_blocked(actor);
}

int Engine::drain(Adapter& adapter) {
  Batch batch;
  const int count = collect(adapter, batch);
  if (count != 0) act_on(adapter, std::span(batch.data(), count), Actor::kService);
  return count;
}

// Takes all that was in the CQ at the start, and is bounded in case more keeps coming.
void Engine::drain_all(Adapter& adapter) {
  std::uint32_t batches = (adapter.budget.size + adapter.receives.level.capacity()) / kBatch + 1;
  while (batches-- > 0 && drain(adapter) == kBatch) continue;
}

void Engine::on_packet(Adapter& adapter, const ibv_wc& completion, Actor actor) {
  Vbuf* vbuf = adapter.receives.take(completion.wr_id);
  PacketHeader header;
  Stream* stream = validate(adapter, completion, *vbuf, header);
  if (stream == nullptr) {
    ++counters_.packets_rejected;
    adapter.receives.pool.release(vbuf);
    return;
  }
  if (header.has(PacketHeader::kData)) {
    vbuf->length = completion.byte_len;
    stream->backlog.push(vbuf);
    stream->progressed = true;
    if (header.has(PacketHeader::kAckNow)) stream->in.request_ack();
    ++counters_.packets_received;
    ready_.add(*stream);
    ack_pending_.add(*stream);
  } else {
    adapter.receives.pool.release(vbuf);
  }
  if (stream->outbound == nullptr && !std::exchange(stream->inbound->confirmed, true)) {
    notify(*stream);  // the peer is ready, though its word of that has not come
  }
  acknowledge(*stream, header.received, header.consumed);
  // The calling thread acknowledges after delivering, when it has credits to return as well.
  if (actor == Actor::kService || !stream->ready_hook.listed()) progress(*stream, actor);
}

// Returns the packet's stream, or null if the packet is to be dropped.
Stream* Engine::validate(const Adapter& adapter, const ibv_wc& completion, Vbuf& vbuf,
                         PacketHeader& header) {
  const auto carried_it = [&](const RcQp* link) {
    return link != nullptr && link->reported(completion, adapter.index);
  };
  const bool arrived = completion.status == IBV_WC_SUCCESS;
  Stream* stream = arrived ? read_header(completion, vbuf, header) : nullptr;
  if (stream != nullptr && carried_it(stream->inbound) &&
      stream->out.plausible(header.received, header.consumed)) {
    if (!header.has(PacketHeader::kData)) return stream;
    const auto verdict = stream->in.accept(header.sequence);
    if (verdict == flow::ReceiveWindow::Verdict::kAccept) return stream;
    if (verdict == flow::ReceiveWindow::Verdict::kRepeat) return nullptr;
  }
  // From a retired QP this is to be expected, and the packet will be replayed.
  links_.for_each([&](RcQp& link) {
    if (!carried_it(&link)) return;
    fault(link, false,
          arrived ? "a packet broke the protocol" : ibv_wc_status_str(completion.status));
  });
  return nullptr;
}

void Engine::acknowledge(Stream& stream, std::uint32_t received, std::uint32_t consumed) {
  std::uint32_t newly = stream.out.update(received, consumed);
  if (newly == 0) return;
  for (; newly > 0; --newly) {
    Vbuf* vbuf = stream.retransmit_queue.pop();
    if (vbuf == stream.unposted) stream.take_unposted();
    send_pool_.release(vbuf);
  }
  stream.progressed = true;
  if (stream.closing) notify(stream);
}

void Engine::on_send_completion(const ibv_wc& completion, Actor actor) {
  RcQp* link = links_.find(RcQp::slot_in(completion.wr_id));
  if (link == nullptr) return;
  if (completion.status != IBV_WC_SUCCESS) {
    fault(*link, completion.status == IBV_WC_RETRY_EXC_ERR, ibv_wc_status_str(completion.status));
  }
  complete_through(*link, RcQp::serial_in(completion.wr_id), completion.status);
  progress(link->stream, actor);
}

void Engine::complete_through(RcQp& link, std::uint32_t serial, ibv_wc_status status) {
  link.slots.complete(serial);
  while (!link.acks.empty() && link.slots.is_complete(link.acks.front()->serial)) {
    send_pool_.release(link.acks.pop());
  }
  if (!link.reads.empty()) settle_reads(link, status);
}

void Engine::refill(Adapter& adapter) {
  if (adapter.polled == nullptr) return;
  if (!adapter.receives.refill()) adapter.queues_failed = true;
  counters_.srq_posted_peak =
      std::max<std::uint64_t>(counters_.srq_posted_peak, adapter.receives.posted());
}

}  // namespace ibnem::transport
