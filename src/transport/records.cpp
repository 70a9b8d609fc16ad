// Small messages. A lone one goes at once. Those of a burst gather in an open packet, which has its
// credit and its place in the stream, and goes when it is full, at the next poll, or on a timer.
#include <ibnem/copy.h>

#include "transport/posting.h"

namespace ibnem::transport {
namespace {

using memory::Vbuf;

// A fuller packet would keep the receiver idle for longer. This also bounds how many messages one
// window of credits stands for.
constexpr std::uint8_t kMessagesInPacket = 32;

inline void append(Vbuf& vbuf, ibnem_eager_header header, const void* data, std::size_t bytes) {
  std::byte* to = vbuf.data + vbuf.length;
  vbuf.length += sizeof header + bytes;
  std::memcpy(to, &header, sizeof header);
  ibnem_copy(to + sizeof header, data, bytes);
}

}  // namespace

ibnem_sent Engine::send_eager(Stream& stream, ibnem_eager_header header, const void* data,
                              std::size_t bytes) {
  const Guard guard(mutex_);
  const std::size_t size = sizeof header + bytes;
  if (size > stream.open_room) return start_packet(stream, header, data, bytes);
  stream.open_room -= size;
  ++counters_.messages_coalesced;
  const bool full = --stream.open_messages == 0 || stream.open_room < size;
  append(*stream.open, header, data, bytes);
  if (full) progress(stream, Actor::kCaller);
  return IBNEM_SENT;
}

// Only the calling thread changes what the first test reads.
bool Engine::send_short(Stream& stream, std::uint64_t word, const void* data, std::size_t bytes) {
  if (!stream.burst.over(polls_)) return false;
  const Guard guard(mutex_);
  const std::size_t length = wire::kHeaderSize + sizeof word + bytes;
  if (!may_send_at_once(stream, length)) return false;
  Vbuf& vbuf = *send_pool_.acquire();
  vbuf.length = length;
  std::memcpy(vbuf.data + wire::kHeaderSize, &word, sizeof word);
  ibnem_copy(vbuf.data + wire::kHeaderSize + sizeof word, data, bytes);
  transmit(stream, vbuf);
  stream.carried = true;
  stream.burst.begins(polls_);
  if (flush_timer_.running()) stream.burst.extend(Clock::now());
  return true;
}

[[gnu::noinline]] ibnem_sent Engine::start_packet(Stream& stream, ibnem_eager_header header,
                                                  const void* data, std::size_t bytes) {
  if (!may_send_at_once(stream, wire::kHeaderSize + sizeof header + bytes)) return IBNEM_NOT_SENT;
  Vbuf& vbuf = *send_pool_.acquire();
  vbuf.length = wire::kHeaderSize;
  stream.carried = true;
  append(vbuf, header, data, bytes);
  const bool first = stream.burst.begins(polls_);
  if (!first && keep_open(stream, vbuf)) return IBNEM_COALESCED;
  transmit(stream, vbuf);
  if (first && flush_timer_.running()) stream.burst.extend(Clock::now());
  return IBNEM_SENT;
}

bool Engine::keep_open(Stream& stream, Vbuf& vbuf) {
  const std::uint32_t room = stream.packet_size - vbuf.length;
  if (!settings_.coalesce || room < vbuf.length - wire::kHeaderSize) return false;
  const TimePoint now = Clock::now();
  if (!flush_timer_.admits(stream.burst.extend(now))) return false;
  vbuf.serial = stream.out.take();
  retain(stream, vbuf);
  stream.unposted = stream.open = &vbuf;
  stream.open_room = room;
  stream.open_messages = kMessagesInPacket - 1;
  open_.add(stream);
  if (!flush_timer_.running()) {
    flush_timer_.start(now);
    wake_service();
  }
  return true;
}

void Engine::flush_open(Actor actor) {
  while (Stream* stream = open_.pop()) progress(*stream, actor);
}

TimePoint Engine::flush_if_due(TimePoint now) {
  const Guard guard(mutex_);
  if (now >= flush_timer_.due()) {
    flush_open(Actor::kService);
    flush_timer_.on_period(now, counters_.messages_coalesced);
  }
  return flush_timer_.due();
}

}  // namespace ibnem::transport
