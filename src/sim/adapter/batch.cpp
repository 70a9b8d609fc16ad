#include "sim/adapter/batch.h"

#include <algorithm>
#include <cerrno>

namespace ibnem::sim {

bool Batch::allocate(const ibv_qp_cap& cap) {
  cap_ = cap;
  const std::size_t inline_entries =
      1 + (cap.max_inline_data + sizeof(ibv_sge) - 1) / sizeof(ibv_sge);
  stride_ = sizeof(ibv_send_wr) +
            sizeof(ibv_sge) * std::max<std::size_t>(cap.max_send_sge, inline_entries);
  // One entry more takes the requests for which there is no room.
  entries_.reset(static_cast<std::byte*>(std::malloc((cap.max_send_wr + 1) * stride_)));
  return entries_ != nullptr;
}

void Batch::start(std::uint32_t room) {
  room_ = room;
  count_ = 0;
  error_ = 0;
}

ibv_send_wr& Batch::add(ibv_wr_opcode opcode, std::uint64_t id, unsigned int flags) {
  ibv_send_wr& request = *entry(count_);
  if (count_ == room_) {
    refuse(ENOMEM);
    return request;
  }
  request.wr_id = id;
  request.next = nullptr;
  request.sg_list = reinterpret_cast<ibv_sge*>(&request + 1);
  request.num_sge = 0;
  request.opcode = opcode;
  // Here it is the setter that says whether data is inline.
  request.send_flags = flags & ~IBV_SEND_INLINE;
  request.wr.ud.ah = nullptr;
  if (count_ != 0) entry(count_ - 1)->next = &request;
  ++count_;
  return request;
}

ibv_send_wr* Batch::last() {
  if (count_ == 0) refuse(EINVAL);
  return error_ == 0 ? entry(count_ - 1) : nullptr;
}

void Batch::set_gather_list(std::span<const ibv_sge> list) {
  if (list.size() > cap_.max_send_sge) refuse(ENOMEM);
  ibv_send_wr* request = last();
  if (request == nullptr) return;
  for (const ibv_sge& sge : list) request->sg_list[&sge - list.data()] = sge;
  request->num_sge = static_cast<int>(list.size());
}

void Batch::set_inline_data(std::span<const ibv_data_buf> pieces) {
  std::size_t length = 0;
  for (const ibv_data_buf& piece : pieces) length += piece.length;
  if (length > cap_.max_inline_data) refuse(ENOMEM);
  ibv_send_wr* request = last();
  if (request == nullptr) return;
  if (request->opcode >= IBV_WR_RDMA_READ) return refuse(EINVAL);
  auto* data = reinterpret_cast<std::byte*>(request->sg_list + 1);
  *request->sg_list = {reinterpret_cast<std::uint64_t>(data), static_cast<std::uint32_t>(length)};
  request->num_sge = 1;
  request->send_flags |= IBV_SEND_INLINE;
  for (const ibv_data_buf& piece : pieces) {
    data = std::copy_n(static_cast<const std::byte*>(piece.addr), piece.length, data);
  }
}

void Batch::set_destination(ibv_ah* ah, std::uint32_t qp_number, std::uint32_t qkey) {
  if (ibv_send_wr* request = last()) request->wr.ud = {ah, qp_number, qkey};
}

void Batch::refuse(int error) {
  if (error_ == 0) error_ = error;
}

}  // namespace ibnem::sim
