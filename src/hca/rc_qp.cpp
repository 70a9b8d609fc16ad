#include "hca/rc_qp.h"

namespace ibnem::hca {

bool RcQp::post_packet(memory::Vbuf& vbuf, const wire::PacketHeader& header, bool solicited) {
  std::memcpy(vbuf.data, &header, wire::kHeaderSize);
  ibv_send_wr request;
  request.opcode = IBV_WR_SEND;
  return post_send(request, vbuf, 0, false, solicited);
}

bool RcQp::post_ack(const wire::PacketHeader& header, memory::Vbuf* vbuf) {
  wire::PacketHeader room;
  memory::Vbuf on_stack{.data = reinterpret_cast<std::byte*>(&room)};
  memory::Vbuf& packet = vbuf != nullptr ? *vbuf : on_stack;
  packet.length = wire::kHeaderSize;
  std::memcpy(packet.data, &header, wire::kHeaderSize);
  if (vbuf != nullptr) outstanding_.push_back({WrId::Kind::kSend, entries_.serial() + 1, vbuf});
  ibv_send_wr request;
  request.opcode = IBV_WR_SEND;
  return post_send(request, packet, 0, vbuf != nullptr, false);
}

// A request that is refused stays outstanding too, and ends as flushed when the QP is destroyed.
bool RcQp::post_rdma(Outstanding work, const ibv_mr* mr, std::uint32_t rkey) {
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
  work.serial = entries_.serial() + 1;
  outstanding_.push_back(work);
  ++rdma_in_flight_;
  bytes_in_flight_ += bytes;
  return post(request, work.kind, true);
}

bool RcQp::post_probe() {
  return post_rdma({WrId::Kind::kRead}, nullptr, 0);
}

std::optional<RcQp::Outstanding> RcQp::take_completed() {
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

void RcQp::advance(State next_state) {
  IBNEM_ASSERT(next_state != State::kFailed && (next_state > state_ || state_ == State::kFailed));
  if (next_state > state_) state_ = next_state;
}

bool RcQp::fail(const char* cause, bool path_dead) {
  if (state_ != State::kReceiving && state_ != State::kSending) return false;
  state_ = State::kFailed;
  cause_ = cause;
  path_dead_ = path_dead;
  return true;
}

}  // namespace ibnem::hca
