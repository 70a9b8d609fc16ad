#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "flow/send_queue_entries.h"
#include "hca/srq.h"
#include "support/clock.h"
#include "verbs/queue_pair.h"
#include "wire/segment.h"

namespace ibnem::hca {

// One port's UD queue pair for the segments of all streams. It shares its adapter's CQ and receives
// with the RC queue pairs. The object outlives each verbs QP that it has. Guarded by the data lock.
class SegmentQp {
 public:
  static constexpr std::uint32_t kDepth = 128;
  static std::size_t pinned_bytes() {
    return memory::PinnedPages::round_up(kDepth * sizeof(wire::SegmentHeader));
  }

  enum class State : std::uint8_t { kClosed, kOpen, kFailed, kFlushing };

  // A remote port, which the ranks of its node have in common.
  struct Destination {
    SegmentQp* qp;
    std::shared_ptr<ibv_ah> handle;
    std::shared_ptr<ibv_ah> previous;  // a request may still be using it
  };
  // In the order of creation, so that they are destroyed as the verbs require.
  struct Verbs {
    std::vector<std::shared_ptr<ibv_ah>> handles;
    std::unique_ptr<memory::PinnedPages> headers;  // of segments that do not go inline
    std::unique_ptr<verbs::QueuePair> qp;
  };
  // Part of a packet.
  struct Payload {
    const memory::Vbuf* vbuf = nullptr;
    std::uint32_t offset = 0;
    std::uint32_t bytes = 0;
  };
  // So few bytes are copied behind their header sooner than a provider gathers the two.
  struct ShortSegment {
    static constexpr std::uint32_t kMostBytes = 32;  // which every path takes

    wire::SegmentHeader header;
    std::array<std::byte, kMostBytes> payload;
  };

  SegmentQp(unsigned adapter, std::uint8_t port, Srq& receives, flow::CqBudget& budget)
      : srq(receives), port_number(port), adapter_(adapter), budget_(budget) {}

  void open(Verbs verbs, std::uint32_t depth);
  void fail();
  void begin_flush(TimePoint until);
  // The caller destroys them, drains the CQ, and calls close().
  Verbs take_verbs();
  void close();
  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] TimePoint flush_until() const { return flush_until_; }
  // Changes whenever the state enters or leaves kOpen.
  [[nodiscard]] std::uint16_t generation() const { return generation_; }
  // These two need it open or failing.
  [[nodiscard]] verbs::QueuePair& verbs() const { return *verbs_.qp; }
  [[nodiscard]] std::uint32_t number() const { return qpn_; }
  [[nodiscard]] bool reported(const ibv_wc& completion) const { return completion.qp_num == qpn_; }

  // It lasts as long as this object, and can be sent to in the present generation.
  const Destination& destination(const ibv_ah_attr& vector, std::shared_ptr<ibv_ah> handle);

  [[nodiscard]] bool has_room() const { return entries_ && entries_->has_room(); }
  [[nodiscard]] std::uint32_t max_inline() const { return max_inline_; }
  [[nodiscard]] bool is_short(std::uint32_t payload_bytes) const {
    return payload_bytes <= ShortSegment::kMostBytes &&
           sizeof(wire::SegmentHeader) + payload_bytes <= max_inline_;
  }
  // Both need has_room(), and fail the QP if the request is refused.
  [[gnu::always_inline]] inline void post(const Destination& to, std::uint32_t qpn,
                                          const wire::SegmentHeader& header, Payload payload,
                                          bool solicited);
  [[gnu::always_inline]] void post(const Destination& to, std::uint32_t qpn,
                                   const ShortSegment& segment, std::uint32_t payload_bytes,
                                   bool solicited) {
    IBNEM_ASSERT(is_short(payload_bytes));
    const std::uint32_t bytes = sizeof segment.header + payload_bytes;
    ibv_sge whole{reinterpret_cast<std::uintptr_t>(&segment), bytes, 0};
    submit(to, qpn, {&whole, 1}, nullptr, IBV_SEND_INLINE, solicited);
    bytes_sent_ += bytes;
  }
  void complete_through(std::uint32_t serial) {
    if (entries_) entries_->complete(serial);
  }
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  // Whether the adapter may yet read that vbuf.
  [[nodiscard]] bool reads(const memory::Vbuf& vbuf) const;

  Srq& srq;
  const std::uint8_t port_number;

 private:
  static constexpr std::uint32_t kNoQp = UINT32_MAX;
  // The LID, our path bits or GID's index, and the GID.
  using Address = std::tuple<std::uint16_t, std::uint8_t, std::uint8_t, decltype(wire::Gid::bytes)>;

  // The adapter reads `read` until the request completes.
  [[gnu::always_inline]] inline void submit(const Destination& to, std::uint32_t qpn,
                                            std::span<ibv_sge> parts, const memory::Vbuf* read,
                                            unsigned flags, bool solicited);

  const unsigned adapter_;
  flow::CqBudget& budget_;
  ibv_qp* raw_ = nullptr;
  std::optional<flow::SendQueueEntries> entries_;
  std::uint64_t bytes_sent_ = 0;
  std::uint32_t qpn_ = kNoQp;
  std::uint32_t max_inline_ = 0;
  std::uint32_t headers_lkey_ = 0;
  std::uint16_t generation_ = 0;
  State state_ = State::kClosed;
  TimePoint flush_until_{};
  std::map<Address, Destination> destinations_;
  Verbs verbs_;
  std::array<const memory::Vbuf*, kDepth> reading_{};  // by serial; only ever compared
};

inline void SegmentQp::submit(const Destination& to, std::uint32_t qpn, std::span<ibv_sge> parts,
                              const memory::Vbuf* read, unsigned flags, bool solicited) {
  IBNEM_ASSERT(state_ == State::kOpen && has_room());
  flow::SendQueueEntries& entries = entries_.value();
  ibv_send_wr request;  // a send reads few of its fields, and clearing them all is slow
  request.send_flags =
      flags | (entries.take(false) ? IBV_SEND_SIGNALED : 0) | (solicited ? IBV_SEND_SOLICITED : 0);
  request.wr_id = WrId::datagram(WrId::Kind::kDatagramSend, entries.serial()).bits();
  request.next = nullptr;
  request.sg_list = parts.data();
  request.num_sge = static_cast<int>(parts.size());
  request.opcode = IBV_WR_SEND;
  request.wr.ud = {to.handle.get(), qpn, verbs::QueuePair::kQkey};
  ibv_send_wr* rejected;
  if (ibv_post_send(raw_, &request, &rejected) != 0) fail();
  reading_[entries.serial() % kDepth] = read;
}

inline void SegmentQp::post(const Destination& to, std::uint32_t qpn,
                            const wire::SegmentHeader& header, Payload payload, bool solicited) {
  const bool inlined = sizeof header + payload.bytes <= max_inline_;
  const std::uint32_t slot = (entries_.value().serial() + 1) % kDepth;
  const void* first =
      inlined ? &header
              : std::memcpy(verbs_.headers->data() + slot * sizeof header, &header, sizeof header);
  std::array<ibv_sge, 2> parts;
  std::size_t count = 0;
  parts[count++] = {reinterpret_cast<std::uintptr_t>(first), sizeof header, headers_lkey_};
  if (payload.bytes != 0) {
    parts[count++] = {reinterpret_cast<std::uintptr_t>(payload.vbuf->data + payload.offset),
                      payload.bytes, payload.vbuf->slab->lkeys[adapter_]};
  }
  submit(to, qpn, {parts.data(), count}, inlined ? nullptr : payload.vbuf,
         inlined ? IBV_SEND_INLINE : 0, solicited);
  bytes_sent_ += sizeof header + payload.bytes;
}

}  // namespace ibnem::hca
