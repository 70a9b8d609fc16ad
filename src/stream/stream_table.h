#pragma once

#include "stream/bound_stream.h"
#include "support/id_table.h"

namespace ibnem::stream {

// An endpoint's streams by connection id: finds the one that a completion is for, and works off the
// shared lists.
class StreamTable {
 public:
  static constexpr unsigned kMostInVain = 64;

  explicit StreamTable(Shared& endpoint) : shared(endpoint) {}

  BoundStream& add(const ibnem_caller& caller) REQUIRES(data_lock);
  // It must be done().
  void remove(BoundStream& stream) REQUIRES(data_lock);
  [[nodiscard]] BoundStream& at(std::uint32_t id) const REQUIRES(data_lock) {
    return *streams_.find(id);
  }
  // The QP's stream outlives it.
  [[nodiscard]] BoundStream& owner(const hca::RcQp& qp) const REQUIRES(data_lock) {
    return at(qp.route.stream);
  }
  void forget_all() REQUIRES(calling_thread, data_lock);

  // Takes the vbuf. Returns false if the packet is the fault of a QP that only its number names.
  // A caller that is about to deliver sends its acknowledgements then, with the credits.
  [[nodiscard]] bool on_receive(const ibv_wc& completion, memory::Vbuf& vbuf, unsigned adapter,
                                bool about_to_deliver) REQUIRES(data_lock);
  // Returns the stream to deliver the packet to, if it has skipped the backlog.
  [[gnu::always_inline]] BoundStream* accept_at_once(const ibv_wc& completion, memory::Vbuf& vbuf,
                                                     unsigned adapter)
      REQUIRES(calling_thread, data_lock) {
    if (!shared.ready.empty() || !shared.send_pool.waiters.empty()) return nullptr;
    wire::PacketHeader header;
    BoundStream* stream = read_header(completion, vbuf, header);
    return stream != nullptr && stream->takes_deliveries() &&
                   stream->accept_at_once(header, completion, adapter)
               ? stream
               : nullptr;
  }
  // The same two for a segment.
  void on_segment(const ibv_wc& completion, memory::Vbuf& vbuf, bool about_to_deliver)
      REQUIRES(data_lock);
  BoundStream* accept_segment_at_once(const ibv_wc& completion, memory::Vbuf& vbuf)
      REQUIRES(calling_thread, data_lock);
  void run_segment_timers(TimePoint now) REQUIRES(data_lock);

  // Returns whether it made an upcall.
  bool deliver_ready() REQUIRES(calling_thread, data_lock);
  // For when only a send queue's completion can have made a stream ready. Null unless the upcall of
  // one op is all that is due.
  ibnem_op* take_lone_op() REQUIRES(data_lock);
  // Whether a peer may be waiting for one of the upcalls that are due.
  bool has_urgent_upcalls() REQUIRES(data_lock);
  void flush_open_packets() REQUIRES(data_lock);
  void send_pending_acks() REQUIRES(data_lock);
  // Stops early if many in a row must go on waiting, and then begins after those the next time.
  void serve_waiters() REQUIRES(data_lock);
  // The ids of the streams whose connections must run.
  std::vector<std::uint32_t> take_notified() REQUIRES(data_lock);

  Shared& shared;

 private:
  // Notes where the payload lies. Returns null if the packet is malformed or names no stream.
  [[gnu::always_inline]] BoundStream* read_header(const ibv_wc& completion, memory::Vbuf& vbuf,
                                                  wire::PacketHeader& header) const
      REQUIRES(data_lock) {
    vbuf.length = completion.byte_len;
    if ((completion.wc_flags & IBV_WC_WITH_IMM) == 0) {
      vbuf.start = wire::kHeaderSize;
      return wire::decode(vbuf.data, vbuf.length, header) ? streams_.find(header.id()) : nullptr;
    }
    const wire::ImmediateHeader immediate{completion.imm_data};
    BoundStream* stream = streams_.find(immediate.id());
    if (stream == nullptr || completion.byte_len == 0) return nullptr;
    vbuf.start = 0;
    header = immediate.expand(stream->rx.window.received(), stream->tx.window().sent());
    return stream;
  }
  inline BoundStream* read_header(const ibv_wc& completion, memory::Vbuf& vbuf,
                                  wire::SegmentHeader& header) const REQUIRES(data_lock);

  IdTable<BoundStream> streams_ GUARDED_BY(data_lock);
};

}  // namespace ibnem::stream
