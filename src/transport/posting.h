// The steps that put a packet on a queue pair. They are inline because every message takes them.
#pragma once

#include <cstring>

#include "transport/engine.h"

namespace ibnem::transport {

// A full send queue needs no note: one of its own completions pumps the stream again.
inline bool Engine::has_sq_room(RcQp& link) {
  if (link.slots.has_room()) return true;
  if (adapters_[link.adapter]->budget.exhausted()) blocked_.add(link.stream);
  return false;
}

inline bool Engine::may_send_packet(Stream& stream) {
  if (stream.out.has_credit() && send_pool_.available() > MemoryPlan::kReserve) [[likely]] {
    return has_sq_room(*stream.outbound);
  }
  note_stall(stream);
  return false;
}

// Whether a new packet can go now, behind all that came before it.
inline bool Engine::may_send_at_once(Stream& stream, std::size_t bytes) {
  if (stream.unposted != nullptr) progress(stream, Actor::kCaller);
  return bytes <= stream.packet_size && stream.queue.empty() && stream.unposted == nullptr &&
         stream.outbound != nullptr && may_send_packet(stream);
}

inline void Engine::post(RcQp& link, ibv_send_wr& request, bool signal) {
  if (link.slots.take(signal)) request.send_flags |= IBV_SEND_SIGNALED;
  request.wr_id = link.work_id();
  request.next = nullptr;
  ibv_send_wr* rejected;
  if (ibv_post_send(link.qp, &request, &rejected) != 0) fault(link, false, "ibv_post_send failed");
}

// Sends the buffer from `start` on. Every packet states the counters, so that pays what was owed.
inline void Engine::post_from(RcQp& link, const memory::Vbuf& vbuf, std::uint32_t start,
                              ibv_send_wr& request, bool signal) {
  link.stream.in.mark_told();
  const std::uint32_t bytes = vbuf.length - start;
  const bool inlined = bytes <= link.max_inline;
  ibv_sge buffer{reinterpret_cast<std::uintptr_t>(vbuf.data + start), bytes,
                 inlined ? 0 : local_key(vbuf, link.adapter)};
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.send_flags = inlined ? IBV_SEND_INLINE : 0;
  post(link, request, signal);
}

inline void Engine::post_packet(RcQp& link, memory::Vbuf& vbuf, std::uint32_t flags, bool signal) {
  const Stream& stream = link.stream;
  const wire::PacketHeader header{stream.peer_id | flags, vbuf.serial, stream.in.received(),
                                  stream.in.consumed()};
  std::memcpy(vbuf.data, &header, wire::kHeaderSize);
  ibv_send_wr request;  // a send reads few of its fields, and clearing them all is slow
  request.opcode = IBV_WR_SEND;
  post_from(link, vbuf, 0, request, signal);
}

[[gnu::always_inline]] inline void Engine::post_data(Stream& stream, memory::Vbuf& vbuf) {
  const bool short_of_buffers = send_pool_.available() < low_water_;
  if (short_of_buffers || !stream.immediate || stream.in.received() != stream.in.consumed()) {
    post_in_full(stream, vbuf, short_of_buffers);
    return;
  }
  ibv_send_wr request;
  request.opcode = IBV_WR_SEND_WITH_IMM;
  request.imm_data =
      wire::ImmediateHeader::make(stream.peer_id, vbuf.serial, stream.in.consumed()).bits;
  post_from(*stream.outbound, vbuf, wire::kHeaderSize, request, false);
}

// Keeps a packet that has its sequence number until the peer acknowledges it.
inline void Engine::retain(Stream& stream, memory::Vbuf& vbuf) {
  stream.retransmit_queue.push(&vbuf);
  stream.stalled = false;
  ++counters_.packets_sent;
  if (send_pool_.available() < low_water_ && send_pool_.can_grow() &&
      !std::exchange(wants_growth_, true)) {
    wake_service();
  }
  if (--stream.packets_until_test == 0 && settings_.apm_test_interval != 0) {
    stream.packets_until_test = settings_.apm_test_interval;
    stream.migration_test_due = true;
    notify(stream);
  }
}

// The bookkeeping comes second, while the packet travels.
[[gnu::always_inline]] inline void Engine::transmit(Stream& stream, memory::Vbuf& vbuf) {
  vbuf.serial = stream.out.take();
  post_data(stream, vbuf);
  retain(stream, vbuf);
}

}  // namespace ibnem::transport
