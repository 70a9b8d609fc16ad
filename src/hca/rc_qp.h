#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "flow/send_queue_entries.h"
#include "hca/wr_id.h"
#include "support/debug.h"
#include "support/record.h"
#include "verbs/queue_pair.h"
#include "wire/packet.h"

namespace ibnem::hca {

// The base of whatever an RDMA work request is part of.
struct RdmaOp {};

// One RC queue pair on the data path: its send queue, and the operations outstanding on it.
// Whoever holds a pointer to it keeps that under the data lock.
class RcQp {
 public:
  // Leaves the rest of the send queue to packets.
  static constexpr unsigned kMostRdma = 16;

  enum class State : std::uint8_t {
    kCreated,    // the handshake has yet to connect it
    kReceiving,  // the peer's QP may not be ready
    kSending,
    kFailed,   // its connection has yet to hear of that
    kRetired,  // it is destroyed once it has flushed
  };

  // Whose it is and where it runs.
  struct Route {
    std::uint32_t stream = 0;  // a connection id
    std::uint32_t max_read = 0;
    std::uint16_t gigabits = 1;
    std::uint16_t epoch = 0;  // the low bits of its handshake's. With the lane, it names both ends
    std::uint8_t lane = 0;
    std::uint8_t adapter = 0;
    std::uint8_t port = 0;
    std::uint8_t remote_adapter = 0;
  };

  // What one RDMA read or write moves.
  struct Piece {
    std::byte* local;
    std::uint64_t remote;
    std::size_t bytes;
  };

  // A work request whose completion matters. A data packet is none: its vbuf is freed by the
  // peer's acknowledgement.
  struct Outstanding {
    WrId::Kind kind;
    std::uint32_t serial;
    memory::Vbuf* vbuf;  // of an acknowledgement, or one that stands in for the piece's local bytes
    RdmaOp* op;          // of a read or a write; null for a probe
    Piece piece;
  };

  RcQp(std::unique_ptr<verbs::QueuePair> qp, std::uint32_t depth, flow::CqBudget& budget)
      : raw_(qp->get()),
        entries_(depth, budget),
        qpn_(qp->number()),
        max_inline_(qp->max_inline()),
        qp_(std::move(qp)) {}

  // Each post needs has_room(), and returns false if it has failed the QP.
  [[nodiscard]] bool has_room() const { return entries_.has_room(); }
  // Then no completion of its own may come to say that there is room again.
  [[nodiscard]] bool waits_for_cq() const { return entries_.budget_exhausted(); }

  [[nodiscard]] std::uint32_t max_inline() const { return max_inline_; }

  // The header goes into the room at the start of the vbuf. A solicited packet wakes the peer's
  // progress thread.
  [[nodiscard]] bool post_packet(memory::Vbuf& vbuf, const wire::PacketHeader& header,
                                 bool solicited);
  [[nodiscard, gnu::always_inline]] bool post_packet(const memory::Vbuf& vbuf,
                                                     wire::ImmediateHeader header, bool solicited) {
    ibv_send_wr request;  // a send reads few of its fields, and clearing them all is slow
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.imm_data = header.bits;
    return post_send(request, vbuf, wire::kHeaderSize, false, solicited);
  }
  // A bare acknowledgement needs a vbuf only if it cannot go inline. take_completed() returns it.
  [[nodiscard]] bool ack_needs_vbuf() const { return max_inline_ < wire::kHeaderSize; }
  [[nodiscard]] bool post_ack(const wire::PacketHeader& header, memory::Vbuf* vbuf);
  // The local bytes are those of the vbuf, if there is one, or else of `mr`. With neither, they go
  // inline. The serial is set here.
  [[nodiscard]] inline bool post_rdma(const Outstanding& work, const ibv_mr* mr,
                                      std::uint32_t rkey);
  // A zero-length RDMA read, which needs none of the peer's processor time.
  [[nodiscard]] bool post_probe();

  // A completion also covers the unsignaled requests before it.
  void complete_through(std::uint32_t serial) { entries_.complete(serial); }
  // For a QP that has been destroyed, whose last completions may never be polled.
  void complete_all() { entries_.complete(entries_.serial()); }
  inline std::optional<Outstanding> take_completed();
  [[nodiscard]] bool awaits_completion() const { return entries_.awaits_completion(); }
  [[nodiscard]] unsigned rdma_in_flight() const { return rdma_in_flight_; }
  [[nodiscard]] std::uint32_t bytes_in_flight() const { return bytes_in_flight_; }

  [[nodiscard]] State state() const { return state_; }
  // A QP that has failed stays so until it is retired.
  void advance(State next);
  // Returns whether that is news.
  bool fail(const char* cause, bool path_dead);
  [[nodiscard]] const char* cause() const { return cause_; }
  // The adapter ran out of retries, so another path should be tried.
  [[nodiscard]] bool path_dead() const { return path_dead_; }

  [[nodiscard]] bool reported(const ibv_wc& completion, unsigned adapter) const {
    return qpn_ == completion.qp_num && route.adapter == adapter;
  }
  [[nodiscard]] bool may_use(const ibv_mr* mr) const { return mr != nullptr && mr->pd == raw_->pd; }

  // For the slow verbs, which run under the control lock alone.
  [[nodiscard]] verbs::QueuePair& verbs() const { return *qp_; }
  void destroy_verbs() { qp_.reset(); }

  // What it has posted since the last call.
  PortBytes take_bytes() { return std::exchange(bytes_, {}); }

  Route route;
  std::uint32_t id = 0;  // among its adapter's
  RcQp* next = nullptr;  // of its stream

 private:
  [[gnu::always_inline]] bool post_send(ibv_send_wr& request, const memory::Vbuf& vbuf,
                                        std::uint32_t start, bool signal, bool solicited) {
    const std::uint32_t bytes = vbuf.length - start;
    const bool inlined = bytes <= max_inline_;
    bytes_.sent += bytes;
    ibv_sge buffer{reinterpret_cast<std::uintptr_t>(vbuf.data + start), bytes,
                   inlined ? 0 : vbuf.slab->lkeys[route.adapter]};
    request.sg_list = &buffer;
    request.num_sge = 1;
    request.send_flags = (inlined ? IBV_SEND_INLINE : 0) | (solicited ? IBV_SEND_SOLICITED : 0);
    return post(request, WrId::Kind::kSend, signal);
  }

  [[gnu::always_inline]] bool post(ibv_send_wr& request, WrId::Kind kind, bool signal) {
    IBNEM_ASSERT(state_ == State::kSending && has_room());
    if (entries_.take(signal)) request.send_flags |= IBV_SEND_SIGNALED;
    request.wr_id = WrId::send_queue(kind, id, entries_.serial()).bits();
    request.next = nullptr;
    ibv_send_wr* rejected;
    if (ibv_post_send(raw_, &request, &rejected) == 0) [[likely]] {
      return true;
    }
    fail("ibv_post_send failed", false);
    return false;
  }

  ibv_qp* raw_;
  [[no_unique_address]] flow::SendQueueEntries entries_;
  std::uint32_t qpn_;
  std::uint32_t bytes_in_flight_ = 0;
  std::uint16_t max_inline_;
  std::uint8_t rdma_in_flight_ = 0;
  State state_ : 3 = State::kCreated;
  bool path_dead_ : 1 = false;
  const char* cause_ = nullptr;
  PortBytes bytes_;
  std::vector<Outstanding> outstanding_;  // oldest first
  std::unique_ptr<verbs::QueuePair> qp_;
};

// A request that is refused stays outstanding too, and ends as flushed when the QP is destroyed.
[[gnu::always_inline]] inline bool RcQp::post_rdma(const Outstanding& work, const ibv_mr* mr,
                                                   std::uint32_t rkey) {
  const auto bytes = static_cast<std::uint32_t>(work.piece.bytes);
  ibv_sge local{reinterpret_cast<std::uintptr_t>(work.piece.local), bytes, 0};
  ibv_send_wr request;
  request.sg_list = &local;
  request.num_sge = bytes != 0 ? 1 : 0;
  request.opcode = work.kind == WrId::Kind::kWrite ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
  request.send_flags = 0;
  request.wr.rdma = {work.piece.remote, rkey};
  if (work.vbuf != nullptr) {
    local.addr = reinterpret_cast<std::uintptr_t>(work.vbuf->data);
    local.lkey = work.vbuf->slab->lkeys[route.adapter];
  } else if (mr != nullptr) {
    local.lkey = mr->lkey;
  } else if (bytes != 0) {
    request.send_flags = IBV_SEND_INLINE;
  }
  outstanding_.emplace_back(work).serial = entries_.serial() + 1;
  ++rdma_in_flight_;
  bytes_in_flight_ += bytes;
  (work.kind == WrId::Kind::kWrite ? bytes_.sent : bytes_.read) += bytes;
  return post(request, work.kind, true);
}

[[gnu::always_inline]] inline std::optional<RcQp::Outstanding> RcQp::take_completed() {
  if (outstanding_.empty() || !entries_.is_complete(outstanding_.front().serial)) return {};
  const Outstanding done = outstanding_.front();
  outstanding_.erase(outstanding_.begin());
  if (done.kind != WrId::Kind::kSend) {
    --rdma_in_flight_;
    bytes_in_flight_ -= done.piece.bytes;
    // Every silent peer is probed, and should not keep this memory for it.
    if (done.op == nullptr && outstanding_.empty()) outstanding_ = std::vector<Outstanding>();
  }
  return done;
}

}  // namespace ibnem::hca
