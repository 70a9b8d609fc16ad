// Turns sends into packets, as credits, buffers and send slots allow.
#include "transport/posting.h"

namespace ibnem::transport {
namespace {

using memory::Vbuf;
using wire::kHeaderSize;

// Packing stops at the boundary of an element, so it needs room for the largest.
constexpr std::size_t kLeastPackingRoom = 64;

// An op's parts are its header, its iov entries and its packed bytes.
iovec plain_part(const ibnem_op& op) {
  return op.part == 0 ? iovec{const_cast<void*>(op.header), op.header_bytes} : op.iov[op.part - 1];
}

bool all_in_packets(const ibnem_op& op) {
  return op.part > op.iov_count && op.offset == op.packed_bytes;
}

}  // namespace

bool Engine::try_send(Stream& stream, const void* header, std::size_t header_bytes,
                      const void* data, std::size_t data_bytes) {
  const Guard guard(mutex_);
  const std::size_t bytes = kHeaderSize + header_bytes + data_bytes;
  if (bytes == kHeaderSize || !may_send_at_once(stream, bytes)) return false;
  Vbuf& vbuf = *send_pool_.acquire();
  std::memcpy(vbuf.data + kHeaderSize, header, header_bytes);
  if (data_bytes != 0) std::memcpy(vbuf.data + kHeaderSize + header_bytes, data, data_bytes);
  vbuf.length = bytes;
  stream.carried = true;
  transmit(stream, vbuf);
  return true;
}

ibnem_status Engine::submit(Stream& stream, ibnem_op& op) {
  const Lock lock(mutex_);
  if (stream.ending) return IBNEM_FAILED;
  op.get = nullptr;
  op.offset = 0;
  op.part = 0;
  op.status = IBNEM_PENDING;
  stream.carried = true;
  stream.queue.push(&op);
  progress(stream, Actor::kCaller, &op);
  return op.status;
}

void Engine::progress(Stream& stream, Actor actor, const ibnem_op* submitted) {
  stream.open_room = 0;
  while (stream.unposted != nullptr && stream.outbound != nullptr &&
         has_sq_room(*stream.outbound)) {
    if (stream.unposted != stream.open) ++counters_.replayed_packets;
    post_data(stream, stream.take_unposted());
  }
  if (!stream.queue.empty() && stream.unposted == nullptr) progress_queue(stream, actor, submitted);
  if (!stream.gets.empty()) progress_gets(stream);
  if (stream.outbound != nullptr) {
    if (stream.in.ack_due()) send_ack(stream);
  } else if (stream.has_work() && !std::exchange(stream.asked_for_link, true)) {
    notify(stream);
  }
}

void Engine::progress_queue(Stream& stream, Actor actor, const ibnem_op* submitted) {
  while (!stream.queue.empty() && stream.outbound != nullptr && may_send_packet(stream)) {
    ibnem_op& op = *stream.queue.front();
    if (op.packed_bytes != 0 && actor == Actor::kService) {
      ready_.add(stream);
      return;
    }
    Vbuf& vbuf = *send_pool_.acquire();
    const bool packed = fill(stream, op, vbuf);
    if (vbuf.length > kHeaderSize) {
      transmit(stream, vbuf);
    } else {
      send_pool_.release(&vbuf);
    }
    if (!packed) {
      // Part of a message has gone and the rest cannot, so nothing may follow it.
      stream.abandoned = true;
      stream.outbound = nullptr;
      notify(stream);
    } else if (all_in_packets(op)) {
      stream.queue.pop();
      op.status = IBNEM_OK;
      if (&op != submitted) finish(stream, op, IBNEM_OK);
    }
  }
}

void Engine::note_stall(Stream& stream) {
  const bool has_credit = stream.out.has_credit();
  if (!std::exchange(stream.stalled, true)) {
    ++(has_credit ? counters_.vbuf_stalls : counters_.credit_stalls);
  }
  if (!has_credit) return;
  blocked_.add(stream);
  wants_growth_ = true;
}

// Copies as much of the op as fits. Returns false if packing fails.
bool Engine::fill(Stream& stream, ibnem_op& op, Vbuf& vbuf) {
  vbuf.length = kHeaderSize;
  for (; op.part <= op.iov_count; ++op.part, op.offset = 0) {
    const iovec part = plain_part(op);
    const std::size_t bytes =
        std::min<std::size_t>(part.iov_len - op.offset, stream.packet_size - vbuf.length);
    if (bytes != 0) {
      std::memcpy(vbuf.data + vbuf.length, static_cast<std::byte*>(part.iov_base) + op.offset,
                  bytes);
    }
    vbuf.length += bytes;
    op.offset += bytes;
    if (op.offset < part.iov_len) return true;
  }
  const std::size_t room = stream.packet_size - vbuf.length;
  if (op.offset == op.packed_bytes || room < kLeastPackingRoom) return true;
  const std::size_t bytes = upcalls_.pack(&op, op.offset, vbuf.data + vbuf.length,
                                          std::min(room, op.packed_bytes - op.offset));
  vbuf.length += bytes;
  op.offset += bytes;
  return bytes != 0;
}

// Without `ack_now`, peers that each stay below their batch of credits could hold the whole pool.
void Engine::post_in_full(Stream& stream, Vbuf& vbuf, bool ack_now) {
  using wire::PacketHeader;
  post_packet(*stream.outbound, vbuf, PacketHeader::kData | (ack_now ? PacketHeader::kAckNow : 0),
              false);
}

void Engine::send_ack(Stream& stream) {
  RcQp& link = *stream.outbound;
  if (!has_sq_room(link)) return;
  if (link.max_inline >= kHeaderSize) {
    std::array<std::byte, kHeaderSize> packet;
    Vbuf on_stack{nullptr, packet.data(), nullptr, kHeaderSize, 0};
    post_packet(link, on_stack, 0, false);
  } else if (send_pool_.available() > 0) {
    Vbuf& vbuf = *send_pool_.acquire();
    vbuf.length = kHeaderSize;
    vbuf.serial = 0;
    post_packet(link, vbuf, 0, true);
    vbuf.serial = link.slots.serial();
    link.acks.push(&vbuf);
  } else {
    blocked_.add(stream);
    return;
  }
  ++counters_.acks_sent;
}

// In turn, so that every stream gets its share of what has come free.
void Engine::retry_blocked(Actor actor) {
  for (unsigned left = blocked_.size(); left > 0; --left) {
    Stream& stream = *blocked_.pop();
    progress(stream, actor);
    if (stream.blocked_hook.listed() && send_pool_.available() == 0) return;
  }
}

void Engine::finish(Stream& stream, ibnem_op& op, ibnem_status status) {
  op.status = status;
  stream.finished.push(&op);
  ready_.add(stream);
}

}  // namespace ibnem::transport
