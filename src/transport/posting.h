// The steps that put a packet on a queue pair. They are inline because every message takes them.
#pragma once

#include <cstring>

#include "transport/engine.h"

namespace ibnem::transport {

// A full send queue needs no note: one of its own completions pumps the stream again.
inline bool Engine::has_slot(Link& link) {
  if (link.slots.has_room()) return true;
  if (adapters_[link.adapter]->budget.exhausted()) blocked_.add(link.stream);
  return false;
}

inline bool Engine::may_send_packet(Stream& stream) {
  if (stream.out.has_credit() && send_pool_.available() > MemoryPlan::kReserve) [[likely]] {
    return has_slot(*stream.outbound);
  }
  note_stall(stream);
  return false;
}

// Whether a new packet can go now, behind all that came before it.
inline bool Engine::may_send_at_once(Stream& stream, std::size_t bytes) {
  if (stream.unposted != nullptr) pump(stream, Actor::kCaller);
  return bytes <= stream.packet_size && stream.queue.empty() && stream.unposted == nullptr &&
         stream.outbound != nullptr && may_send_packet(stream);
}

inline void Engine::post(Link& link, ibv_send_wr& request, bool signal) {
  if (link.slots.take(signal)) request.send_flags |= IBV_SEND_SIGNALED;
  request.wr_id = link.work_id();
  request.next = nullptr;
  ibv_send_wr* rejected;
  if (ibv_post_send(link.qp, &request, &rejected) != 0) fault(link, false, "ibv_post_send failed");
}

// Every packet states the counters, so sending anything pays what was owed.
inline void Engine::post_packet(Link& link, memory::Vbuf& vbuf, std::uint32_t flags, bool signal) {
  Stream& stream = link.stream;
  const wire::PacketHeader header{stream.peer_slot | flags, vbuf.serial, stream.in.received(),
                                  stream.in.consumed()};
  std::memcpy(vbuf.data, &header, wire::kHeaderSize);
  stream.in.mark_told();
  const bool inlined = vbuf.length <= link.max_inline;
  ibv_sge buffer{reinterpret_cast<std::uintptr_t>(vbuf.data), vbuf.length,
                 inlined ? 0 : local_key(vbuf, link.adapter)};
  ibv_send_wr request;  // a send reads no other field, and clearing them all is slow
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.opcode = IBV_WR_SEND;
  request.send_flags = inlined ? IBV_SEND_INLINE : 0;
  post(link, request, signal);
}

// Peers that each stay below their batch of credits could otherwise hold the whole pool.
inline void Engine::post_data(Stream& stream, memory::Vbuf& vbuf) {
  using wire::PacketHeader;
  const bool short_of_buffers = send_pool_.available() < low_water_;
  post_packet(*stream.outbound, vbuf,
              PacketHeader::kData | (short_of_buffers ? PacketHeader::kAckNow : 0), false);
}

// Keeps a packet that has its sequence number until the peer acknowledges it.
inline void Engine::retain(Stream& stream, memory::Vbuf& vbuf) {
  stream.retained.push(&vbuf);
  stream.stalled = false;
  ++counters_.packets_sent;
  if (send_pool_.available() < low_water_ && send_pool_.can_grow() &&
      !std::exchange(wants_growth_, true)) {
    wake_service();
  }
  if (--stream.packets_until_test == 0 && settings_.apm_test_interval != 0) {
    stream.packets_until_test = settings_.apm_test_interval;
    stream.migration_test_due = true;
    alert(stream);
  }
}

// The bookkeeping comes second, while the packet travels.
[[gnu::always_inline]] inline void Engine::transmit(Stream& stream, memory::Vbuf& vbuf) {
  vbuf.serial = stream.out.take();
  post_data(stream, vbuf);
  retain(stream, vbuf);
}

}  // namespace ibnem::transport
