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

bool RcQp::post_probe() {
  return post_rdma({WrId::Kind::kRead}, nullptr, 0);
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
