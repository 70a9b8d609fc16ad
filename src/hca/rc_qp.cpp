#include "hca/rc_qp.h"

namespace ibnem::hca {

bool RcQp::post_packet(memory::Vbuf& vbuf, const wire::PacketHeader& header) {
  std::memcpy(vbuf.data, &header, wire::kHeaderSize);
  ibv_send_wr request;
  request.opcode = IBV_WR_SEND;
  return post_send(request, vbuf, 0, false);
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
  return post_send(request, packet, 0, vbuf != nullptr);
}

bool RcQp::post_read(RdmaOp& op, std::size_t offset, ibv_sge local, std::uint64_t remote_address,
                     std::uint32_t rkey) {
  ibv_send_wr request{.sg_list = &local, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
  request.wr.rdma = {remote_address, rkey};
  return post_rdma(request, &op, offset, local.length);
}

bool RcQp::post_probe() {
  ibv_sge nothing{};
  ibv_send_wr request{.sg_list = &nothing, .opcode = IBV_WR_RDMA_READ};
  return post_rdma(request, nullptr, 0, 0);
}

// A request that is refused stays outstanding too, and ends as flushed when the QP is destroyed.
bool RcQp::post_rdma(ibv_send_wr& request, RdmaOp* op, std::size_t offset, std::uint32_t bytes) {
  outstanding_.push_back({WrId::Kind::kRead, entries_.serial() + 1, nullptr, op, offset, bytes});
  ++reads_in_flight_;
  bytes_in_flight_ += bytes;
  return post(request, WrId::Kind::kRead, true);
}

std::optional<RcQp::Outstanding> RcQp::take_completed() {
  if (outstanding_.empty() || !entries_.is_complete(outstanding_.front().serial)) return {};
  const Outstanding done = outstanding_.front();
  outstanding_.erase(outstanding_.begin());
  if (done.kind == WrId::Kind::kRead) {
    --reads_in_flight_;
    bytes_in_flight_ -= done.bytes;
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
