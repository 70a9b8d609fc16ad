// Acts on what an adapter's CQ reports. Either kind of thread may do this: payloads are only
// parked here, in order, for the calling thread to deliver.
#include "transport/engine.h"

namespace ibnem::transport {
namespace {

using memory::Vbuf;
using wire::PacketHeader;

constexpr int kBatch = 16;

}  // namespace

int Engine::drain(Adapter& adapter, Actor actor) {
  if (adapter.polled == nullptr) return 0;
  std::array<ibv_wc, kBatch> batch;
  const int count = ibv_poll_cq(adapter.polled, kBatch, batch.data());
  if (count <= 0) {
    if (count < 0) adapter.queues_failed = true;
    return 0;
  }
  for (int i = 0; i < count; ++i) {
    if (Link::owns(batch[i].wr_id)) {
      on_send_completion(batch[i], actor);
    } else {
      on_packet(adapter, batch[i], actor);
    }
  }
  if (!blocked_.empty()) retry_blocked(actor);
  return count;
}

// Takes all that was in the CQ at the start, and is bounded in case more keeps coming.
void Engine::drain_all(Adapter& adapter) {
  std::uint32_t batches = (adapter.budget.size + adapter.receives.level.capacity()) / kBatch + 1;
  while (batches-- > 0 && drain(adapter, Actor::kService) == kBatch) continue;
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
    stream->parked.push(vbuf);
    stream->progressed = true;
    if (header.has(PacketHeader::kAckNow)) stream->in.request_ack();
    ++counters_.packets_received;
    ready_.add(*stream);
    owing_.add(*stream);
  } else {
    adapter.receives.pool.release(vbuf);
  }
  if (stream->outbound == nullptr && !std::exchange(stream->inbound->confirmed, true)) {
    alert(*stream);  // the peer is ready, though its word of that has not come
  }
  acknowledge(*stream, header.received, header.consumed);
  // The calling thread acknowledges after delivering, when it has credits to return as well.
  if (actor == Actor::kService || !stream->ready_hook.listed) pump(*stream, actor);
}

// Returns the packet's stream, or null if the packet is to be dropped.
Stream* Engine::validate(const Adapter& adapter, const ibv_wc& completion, const Vbuf& vbuf,
                         PacketHeader& header) {
  const auto carried_it = [&](const Link* link) {
    return link != nullptr && link->qpn == completion.qp_num && link->adapter == adapter.index;
  };
  const bool arrived = completion.status == IBV_WC_SUCCESS;
  if (arrived && wire::decode(vbuf.data, completion.byte_len, header)) {
    Stream* stream = streams_.find(header.slot());
    if (stream != nullptr && carried_it(stream->inbound) &&
        stream->out.plausible(header.received, header.consumed)) {
      if (!header.has(PacketHeader::kData)) return stream;
      const auto verdict = stream->in.accept(header.sequence);
      if (verdict == flow::ReceiveWindow::Verdict::kAccept) return stream;
      if (verdict == flow::ReceiveWindow::Verdict::kRepeat) return nullptr;
    }
  }
  // From a retired pair this is to be expected, and the packet will be replayed.
  links_.for_each([&](Link& link) {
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
    Vbuf* vbuf = stream.retained.pop();
    if (vbuf == stream.unposted) stream.take_unposted();
    send_pool_.release(vbuf);
  }
  stream.progressed = true;
  if (stream.closing) alert(stream);
}

void Engine::on_send_completion(const ibv_wc& completion, Actor actor) {
  Link* link = links_.find(Link::slot_in(completion.wr_id));
  if (link == nullptr) return;
  if (completion.status != IBV_WC_SUCCESS) {
    fault(*link, completion.status == IBV_WC_RETRY_EXC_ERR, ibv_wc_status_str(completion.status));
  }
  complete_through(*link, Link::serial_in(completion.wr_id), completion.status);
  pump(link->stream, actor);
}

void Engine::complete_through(Link& link, std::uint32_t serial, ibv_wc_status status) {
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
