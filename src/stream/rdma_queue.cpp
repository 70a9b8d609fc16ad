#include "stream/rdma_queue.h"

#include <ibnem/copy.h>

#include <algorithm>
#include <bit>

#include "flow/stripe.h"
#include "support/valgrind.h"

namespace ibnem::stream {
namespace {

using hca::RcQp;
using hca::WrId;
using Kind = Transfer::Kind;

// Bounds what a fault makes us move again.
constexpr std::size_t kLargestPiece = 16 << 20;

// QPs that share a port share its speed.
double speed(const Fifo<RcQp>& qps, const RcQp& qp) {
  double sharers = 0;
  for (const RcQp* other : qps) {
    if (other->state() == RcQp::State::kSending && other->route.port == qp.route.port) ++sharers;
  }
  return qp.route.gigabits / sharers;
}

std::optional<std::uint32_t> rkey_for(const ibnem_remote_buffer& remote, unsigned adapter) {
  const std::uint32_t bit = 1U << adapter;
  const std::uint32_t lower = remote.adapters & (bit - 1);
  const int place = lower != 0 ? std::popcount(lower) : 0;  // on plain x86-64 that is a call
  if ((remote.adapters & bit) == 0 || place >= IBNEM_MAX_RKEYS) return {};
  return remote.rkey[place];
}

bool can_use(const RcQp& qp, const Transfer& transfer) {
  return transfer.kind != Kind::kRendezvous || qp.may_use(transfer.mrs[qp.route.adapter]);
}

// The same request would only break the next QP too.
bool is_refusal(ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR ||
         status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR;
}

}  // namespace

[[gnu::flatten]] bool RdmaQueue::start(std::unique_ptr<Transfer> owned, RcQp* main) {
  Transfer& transfer = *owned;
  ibnem_op& op = *transfer.op;
  op.submitting = 0;
  op.lacked_keys = 0;
  op.transfer = owned.release();
  const bool at_once = ++open_ == 1 && transfer.bytes < flow::kLeastStriped && main != nullptr &&
                       main->rdma_in_flight() == 0 && main->has_room() &&
                       can_use(*main, transfer) &&
                       rkey_for(transfer.remote, main->route.remote_adapter);
  if (at_once) needs_ = post_piece(transfer, *main, 1);
  if (at_once && needs_ == 0 && transfer.to_post.empty()) return true;
  unposted_.add(transfer);
  return false;
}

// The QP that will be done soonest with what it already has.
RdmaQueue::Choice RdmaQueue::choose_qp(const Fifo<RcQp>& qps, const Transfer& transfer) {
  Choice choice;
  double least_load = 0;
  double total_speed = 0;
  for (RcQp* qp : qps) {
    if (qp->state() != RcQp::State::kSending || !can_use(*qp, transfer)) continue;
    if (!rkey_for(transfer.remote, qp->route.remote_adapter)) {
      if (transfer.bytes >= flow::kLeastStriped) transfer.op->lacked_keys = 1;
      continue;
    }
    const double own_speed = speed(qps, *qp);
    const double load = static_cast<double>(qp->bytes_in_flight()) / own_speed;
    total_speed += own_speed;
    if (qp->rdma_in_flight() >= RcQp::kMostRdma) continue;
    choice.waits_for_cq = choice.waits_for_cq || qp->waits_for_cq();
    if (qp->has_room() && (choice.qp == nullptr || load < least_load)) {
      choice.qp = qp;
      least_load = load;
    }
  }
  if (total_speed != 0)
    choice.share = choice.qp != nullptr ? speed(qps, *choice.qp) / total_speed : 1;
  return choice;
}

unsigned RdmaQueue::progress(const Fifo<RcQp>& qps, bool stream_is_up) {
  if (std::exchange(needs_, 0) == TxQueue::kQpFailed) return TxQueue::kQpFailed;
  while (Transfer* transfer = unposted_.front()) {
    if (transfer->verdict != IBNEM_OK || transfer->to_post.empty()) {
      finish_if_over(*unposted_.pop());
      continue;
    }
    const Choice choice = choose_qp(qps, *transfer);
    if (choice.share == 0 && stream_is_up) {
      transfer->verdict = IBNEM_USE_COPY;
    } else if (choice.qp == nullptr) {
      return choice.waits_for_cq ? TxQueue::kWaitsForPool : 0;
    } else if (const unsigned needs = post_piece(*transfer, *choice.qp, choice.share)) {
      return needs;
    }
  }
  return 0;
}

unsigned RdmaQueue::post_piece(Transfer& transfer, RcQp& qp, double share) {
  const std::size_t wanted = flow::stripe_bytes(transfer.bytes, share, open_ > 1);
  const bool writes = transfer.kind == Kind::kPut;
  RcQp::Piece& rest = transfer.to_post.back();
  RcQp::Outstanding work{writes ? WrId::Kind::kWrite : WrId::Kind::kRead, 0, nullptr, &transfer,
                         rest};
  std::size_t& bytes = work.piece.bytes;
  bytes =
      std::min(std::min(bytes, wanted), std::min<std::size_t>(kLargestPiece, qp.route.max_read));

  const ibv_mr* mr = transfer.mrs[qp.route.adapter];
  if (writes && bytes <= qp.max_inline()) {
    mr = nullptr;
  } else if (!qp.may_use(mr)) {
    // As with packets, peers that are stuck may have all the common vbufs.
    pool_.grow_if_low();
    if (!(vbufs_ == 0 ? pool_.has_reserved_vbuf() : pool_.has_packet_vbuf())) {
      return TxQueue::kWaitsForPool;
    }
    ++vbufs_;
    work.vbuf = &pool_.acquire();
    bytes = std::min<std::size_t>(bytes, pool_.vbufs().shape().vbuf_size);
    if (writes) ibnem_copy(work.vbuf->data, rest.local, bytes);
  }

  rest = {rest.local + bytes, rest.remote + bytes, rest.bytes - bytes};
  if (rest.bytes == 0) transfer.to_post.pop_back();
  ++transfer.unsettled;
  const std::uint32_t rkey = rkey_for(transfer.remote, qp.route.remote_adapter).value_or(0);
  return qp.post_rdma(work, mr, rkey) ? 0 : TxQueue::kQpFailed;
}

// A read that has failed is over, so it is safe to repeat it on another QP.
[[gnu::flatten]] void RdmaQueue::on_complete(const RcQp& qp, const RcQp::Outstanding& work,
                                             ibv_wc_status status) {
  Transfer& transfer = static_cast<Transfer&>(*work.op);
  IBNEM_ASSERT(transfer.unsettled > 0);
  const bool wrote = work.kind == WrId::Kind::kWrite;
  if (status == IBV_WC_SUCCESS && !wrote) {
    if (work.vbuf != nullptr) ibnem_copy(work.piece.local, work.vbuf->data, work.piece.bytes);
    mark_written(work.piece.local, work.piece.bytes);
  }
  if (work.vbuf != nullptr) {
    pool_.release(*work.vbuf);
    --vbufs_;
  }
  if (is_refusal(status)) transfer.verdict = IBNEM_USE_COPY;

  if (status == IBV_WC_SUCCESS) {
    count(transfer, work.piece.bytes);
    --transfer.unsettled;
    finish_if_over(transfer);
  } else if (wrote) {
    fence({qp.route.lane, qp.route.epoch, &transfer, work.piece});
  } else {
    repeat(transfer, work.piece);
  }
}

void RdmaQueue::count(const Transfer& transfer, std::size_t bytes) {
  traffic_ += 1 + bytes / 8192;
  if (transfer.kind != Kind::kRendezvous) counters_.rma_rdma_bytes += bytes;
  if (transfer.kind == Kind::kPut) {
    ++counters_.rdma_writes;
  } else {
    counters_.rdma_bytes += bytes;
    ++counters_.rdma_reads;
  }
}

// Were the write repeated now, its epoch could close, and the first copy land on later data.
[[gnu::noinline]] void RdmaQueue::fence(const Stray& stray) {
  const bool asked = std::any_of(strays_.begin(), strays_.end(), [&](const Stray& other) {
    return other.lane == stray.lane && other.epoch == stray.epoch;
  });
  strays_.push_back(stray);
  if (!asked) control_.push({wire::ControlMessage::Type::kFence, stray.lane, stray.epoch});
}

void RdmaQueue::on_fenced(std::uint16_t lane, std::uint32_t epoch) {
  for (const Stray& stray : std::exchange(strays_, {})) {
    if (stray.lane != lane || stray.epoch != epoch) {
      strays_.push_back(stray);
      continue;
    }
    ++counters_.writes_fenced;
    repeat(*stray.transfer, stray.piece);
  }
}

[[gnu::noinline]] void RdmaQueue::repeat(Transfer& transfer, RcQp::Piece piece) {
  transfer.to_post.push_back(piece);
  --transfer.unsettled;
  unposted_.add(transfer);
}

void RdmaQueue::finish_if_over(Transfer& transfer) {
  if (transfer.unsettled != 0 || transfer.hook.listed()) return;
  const bool rendezvous = transfer.kind == Kind::kRendezvous;
  if (rendezvous && transfer.verdict == IBNEM_USE_COPY) ++counters_.copy_fallbacks;
  transfer.op->sender_told = rendezvous && transfer.verdict == IBNEM_OK && tells_sender;
  if (transfer.op->sender_told != 0) {
    control_.push({wire::ControlMessage::Type::kReadDone, 0, transfer.remote.token});
  }
  --open_;
  finished_.add(*transfer.op, transfer.verdict);
}

void RdmaQueue::abort() {
  for (const Stray& stray : std::exchange(strays_, {})) repeat(*stray.transfer, stray.piece);
  while (Transfer* transfer = unposted_.pop()) {
    transfer->verdict = IBNEM_FAILED;
    finish_if_over(*transfer);
  }
  IBNEM_ASSERT(open_ == 0);
}

}  // namespace ibnem::stream
