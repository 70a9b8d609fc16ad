#pragma once

#include "stream/stream.h"

namespace ibnem::stream {

// A stream with its application's side: the calls of the C interface, and the upcalls.
class BoundStream : public Stream {
 public:
  using Stream::Stream;

  // include/ibnem/ibnem.h says what these do.
  bool send_short(std::uint64_t word, const void* data, std::size_t bytes) REQUIRES(calling_thread);
  ibnem_sent send_eager(ibnem_eager_header header, const void* data, std::size_t bytes)
      REQUIRES(calling_thread);
  bool try_send(const void* header, std::size_t header_bytes, const void* data,
                std::size_t data_bytes) REQUIRES(calling_thread);
  ibnem_status send(ibnem_op& op) REQUIRES(calling_thread);
  ibnem_status transfer(std::unique_ptr<Transfer> transfer) REQUIRES(calling_thread);
  // The same, in a form that its caller can end with, and so needs no frame of its own.
  ibnem_status take_transfer(Transfer* owned) noexcept REQUIRES(calling_thread);
  bool watch(ibnem_wait wait) EXCLUDES(data_lock);
  void close(ibnem_closing how) REQUIRES(calling_thread, data_lock);
  [[nodiscard]] bool carried() const REQUIRES(calling_thread) { return carried_; }

  // Gives the stream to the caller, unless it has it already or can have no use for it.
  bool adopt(void* context) REQUIRES(calling_thread, data_lock);
  [[nodiscard]] bool bound() const REQUIRES(data_lock) { return bound_; }
  [[nodiscard]] bool takes_deliveries() const REQUIRES(calling_thread) {
    return context_ != nullptr;
  }

  // Makes the upcalls that are due, for which it drops the lock. Returns false if the caller is not
  // ready for the stream yet.
  bool deliver() REQUIRES(calling_thread, data_lock);
  // After accept_at_once().
  void deliver(const memory::Vbuf& vbuf) REQUIRES(calling_thread) EXCLUDES(data_lock) {
    carried_ = true;
    shared.upcalls.deliver(context_, vbuf);
  }

  // The local adapters that its QPs run on, or are about to, as a bit mask.
  std::atomic<std::uint16_t> adapters = UINT16_MAX;

 private:
  bool can_send(std::size_t bytes) REQUIRES(data_lock) {
    if (tx.has_unposted()) progress();
    return tx.can_send(bytes);
  }
  ibnem_sent start_packet(ibnem_eager_header header, const void* data, std::size_t bytes)
      REQUIRES(calling_thread, data_lock);
  bool keep_open(memory::Vbuf& vbuf) REQUIRES(calling_thread, data_lock);
  void ask_for_pair(std::size_t bytes) REQUIRES(data_lock);
  void progress_and_pack() REQUIRES(calling_thread, data_lock);
  bool bind() REQUIRES(calling_thread, data_lock);
  void mark_bound(void* context) REQUIRES(calling_thread, data_lock);

  bool carried_ GUARDED_BY(calling_thread) = false;
  bool bound_ GUARDED_BY(data_lock) = false;
  void* context_ GUARDED_BY(calling_thread) = nullptr;  // null once it is forgotten, too
  flow::Burst burst_ GUARDED_BY(calling_thread);
};

}  // namespace ibnem::stream
