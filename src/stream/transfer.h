#pragma once

#include <ibnem/ibnem.h>

#include <array>
#include <memory>
#include <vector>

#include "hca/rc_qp.h"
#include "support/fifo.h"

namespace ibnem::stream {

// What one op moves by RDMA.
struct Transfer : hca::RdmaOp {
  enum class Kind : std::uint8_t {
    kRendezvous,  // at its receiver
    kGet,
    kPut,
  };

  Kind kind;
  ibnem_op* op;
  ibnem_remote_buffer remote;
  std::vector<hca::RcQp::Piece> to_post;  // the last first
  std::size_t bytes;
  std::shared_ptr<memory::Registration> registration;  // keeps `mrs` valid
  // By adapter; null where there is none. A put or a get then goes inline or through vbufs.
  std::array<const ibv_mr*, wire::kMaxAdapters> mrs;

  unsigned unsettled = 0;  // pieces that are in flight, or wait for a fence
  ibnem_status verdict = IBNEM_OK;
  WorkHook<Transfer> hook;
};

// Keeps some finished transfers, so that most new ones need no allocation.
class TransferPool {
 public:
  // Its pieces and its bytes are the caller's to set.
  std::unique_ptr<Transfer> take(Transfer::Kind kind, ibnem_op& op,
                                 const ibnem_remote_buffer& remote) {
    auto transfer = count_ != 0 ? std::move(kept_[--count_]) : std::make_unique<Transfer>();
    transfer->kind = kind;
    transfer->op = &op;
    transfer->remote = remote;
    return transfer;
  }
  void put_back(std::unique_ptr<Transfer> transfer) {
    if (count_ == kept_.size() || transfer->verdict != IBNEM_OK || transfer->to_post.capacity() > 1)
      return;
    if (transfer->registration) transfer->mrs = {};
    transfer->registration.reset();
    kept_[count_++] = std::move(transfer);
  }

 private:
  std::array<std::unique_ptr<Transfer>, 16> kept_;
  std::size_t count_ = 0;
};

}  // namespace ibnem::stream
