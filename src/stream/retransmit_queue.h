#pragma once

#include <ibnem/copy.h>
#include <ibnem/ibnem.h>

#include "memory/vbuf_pool.h"
#include "support/fifo.h"

namespace ibnem::stream {

// Adds a message to a packet that has room for it.
void append_message(memory::Vbuf& vbuf, auto header, const void* data, std::size_t bytes) {
  std::byte* to = vbuf.data + vbuf.length;
  vbuf.length += sizeof header + bytes;
  std::memcpy(to, &header, sizeof header);
  ibnem_copy(to + sizeof header, data, bytes);
}

// The packets that have a sequence number, and that the peer has not acknowledged. The newest may
// still be open for more eager messages.
class RetransmitQueue {
 public:
  [[nodiscard]] bool empty() const { return packets_.empty(); }
  // For a packet that has just been posted.
  void push(memory::Vbuf& vbuf) { packets_.push(&vbuf); }
  void push_unposted(memory::Vbuf& vbuf) {
    IBNEM_ASSERT(never_posted_ == nullptr);
    push(vbuf);
    never_posted_ = &vbuf;
    if (unposted_ == nullptr) unposted_ = &vbuf;
  }

  // For a new QP, which has sent none of them.
  void rewind() { unposted_ = packets_.front(); }
  [[nodiscard]] bool has_unposted() const { return unposted_ != nullptr; }
  [[nodiscard]] bool next_is_replay() const { return unposted_ != never_posted_; }
  [[nodiscard]] const memory::Vbuf& next_unposted() const { return *unposted_; }
  // Gives the oldest packet, which must be the next to post, another vbuf.
  void move_oldest(memory::Vbuf& to) {
    IBNEM_ASSERT(unposted_ == packets_.front());
    Fifo<memory::Vbuf> old = packets_.take_all();
    memory::Vbuf& from = *old.pop();
    std::memcpy(to.data, from.data, from.length);
    to.length = from.length;
    to.sequence = from.sequence;
    to.control = from.control;
    unposted_ = &to;
    if (never_posted_ == &from) never_posted_ = &to;
    memory::release(from);
    push(to);
    while (memory::Vbuf* later = old.pop()) push(*later);
  }
  memory::Vbuf& take_unposted() {
    if (!next_is_replay()) {
      never_posted_ = nullptr;
      close();
    }
    return *std::exchange(unposted_, unposted_->next);
  }
  memory::Vbuf& take_oldest() {
    if (packets_.front() == unposted_) take_unposted();
    return *packets_.pop();
  }
  // Frees it.
  [[gnu::always_inline]] void pop() { memory::release(take_oldest()); }

  // Lets the packet of the last push_unposted() take this many more bytes.
  void open(std::uint32_t room) {
    open_room_ = room;
    open_messages_ = kMessagesInPacket - 1;
  }
  void close() { open_room_ = 0; }
  [[nodiscard]] bool open_packet_takes(std::size_t bytes) const { return bytes <= open_room_; }
  // Returns whether the packet has become too full for another such message.
  bool coalesce(ibnem_eager_header header, const void* data, std::size_t bytes) {
    const std::size_t size = sizeof header + bytes;
    open_room_ -= size;
    const bool full = --open_messages_ == 0 || open_room_ < size;
    append_message(*never_posted_, header, data, bytes);
    return full;
  }

 private:
  // A fuller packet would keep the receiver idle for longer. This also bounds how many messages one
  // window of credits stands for.
  static constexpr std::uint8_t kMessagesInPacket = 32;

  Fifo<memory::Vbuf> packets_;
  // The first that the present QP has not sent. No later one has been sent either.
  memory::Vbuf* unposted_ = nullptr;
  // The last, if no QP has sent it.
  memory::Vbuf* never_posted_ = nullptr;
  std::uint32_t open_room_ = 0;
  std::uint8_t open_messages_ = 0;
};

}  // namespace ibnem::stream
