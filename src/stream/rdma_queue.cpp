#include "stream/rdma_queue.h"

#include "support/valgrind.h"

#include <algorithm>
#include <bit>

namespace ibnem::stream {
namespace {

using hca::RcQp;

// While other gets keep the QPs busy, cutting one up only adds reads.
constexpr std::size_t kLeastPieceWhenBusy = 1 << 20;
// Bounds what a fault makes us read again.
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
  const int place = std::popcount(remote.adapters & (bit - 1));
  if ((remote.adapters & bit) == 0 || place >= IBNEM_MAX_RKEYS) return {};
  return remote.rkey[place];
}

// The same read would only break the next QP too.
bool is_refusal(ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_LOC_PROT_ERR ||
         status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR;
}

}  // namespace

void RdmaQueue::push(std::unique_ptr<Get> get) {
  get->to_read.push_back({0, get->bytes});
  ++open_gets_;
  gets_.add(*get);
  ibnem_op& op = *get->op;
  op.submitting = 0;
  op.get = get.release();
}

// The QP that will be done soonest with what it already has.
RdmaQueue::Choice RdmaQueue::choose_qp(const Fifo<RcQp>& qps, const Get& get) {
  Choice choice;
  double least_load = 0;
  double total_speed = 0;
  for (RcQp* qp : qps) {
    if (qp->state() != RcQp::State::kSending || !rkey_for(get.remote, qp->route.remote_adapter) ||
        !qp->may_use(get.mrs[qp->route.adapter])) {
      continue;
    }
    const double own_speed = speed(qps, *qp);
    const double load = static_cast<double>(qp->bytes_in_flight()) / own_speed;
    total_speed += own_speed;
    if (qp->reads_in_flight() >= RcQp::kMostReads) continue;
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
  while (Get* get = gets_.front()) {
    if (get->verdict != IBNEM_OK || get->to_read.empty()) {
      finish_if_over(*gets_.pop());
      continue;
    }
    const Choice choice = choose_qp(qps, *get);
    if (choice.share == 0 && stream_is_up) {
      get->verdict = IBNEM_USE_COPY;
    } else if (choice.qp == nullptr) {
      return choice.waits_for_cq ? TxQueue::kWaitsForPool : 0;
    } else if (!read_piece(*get, *choice.qp, choice.share)) {
      return TxQueue::kQpFailed;
    }
  }
  return 0;
}

bool RdmaQueue::read_piece(Get& get, RcQp& qp, double share) const {
  const double fraction = get.bytes < kLeastStriped ? 1 : share;
  const std::size_t wanted = std::max(
      (static_cast<std::size_t>(static_cast<double>(get.bytes) * fraction) / 4096 + 1) * 4096,
      open_gets_ > 1 ? kLeastPieceWhenBusy : 0);
  Get::Piece& rest = get.to_read.back();
  const std::size_t offset = rest.offset;
  const auto bytes = static_cast<std::uint32_t>(
      std::min<std::size_t>({rest.bytes, wanted, kLargestPiece, qp.route.max_read}));
  rest = {offset + bytes, rest.bytes - bytes};
  if (rest.bytes == 0) get.to_read.pop_back();
  ++get.reads_in_flight;
  const ibv_sge local{reinterpret_cast<std::uintptr_t>(get.buffer + offset), bytes,
                      get.mrs[qp.route.adapter]->lkey};
  return qp.post_read(get, offset, local, get.remote.address + offset,
                      rkey_for(get.remote, qp.route.remote_adapter).value_or(0));
}

// A read that has failed is over, so it is safe to repeat it on another QP.
void RdmaQueue::on_read_complete(const RcQp::Outstanding& read, ibv_wc_status status) {
  Get& get = static_cast<Get&>(*read.op);
  IBNEM_ASSERT(get.reads_in_flight > 0);
  --get.reads_in_flight;
  if (status == IBV_WC_SUCCESS) {
    counters_.rdma_bytes += read.bytes;
    ++counters_.rdma_reads;
  } else if (is_refusal(status)) {
    get.verdict = IBNEM_USE_COPY;
  } else {
    get.to_read.push_back({read.offset, read.bytes});
    gets_.add(get);
  }
  finish_if_over(get);
}

void RdmaQueue::finish_if_over(Get& get) {
  if (get.reads_in_flight != 0 || get.hook.listed()) return;
  if (get.verdict == IBNEM_USE_COPY) ++counters_.copy_fallbacks;
  if (get.verdict == IBNEM_OK) mark_written(get.buffer, get.bytes);
  get.op->sender_told = get.verdict == IBNEM_OK && tells_sender;
  if (get.op->sender_told != 0) {
    control_.push({wire::ControlMessage::Type::kReadDone, 0, get.remote.token});
  }
  --open_gets_;
  finished_.add(*get.op, get.verdict);
}

void RdmaQueue::abort() {
  while (Get* get = gets_.pop()) {
    get->verdict = IBNEM_FAILED;
    finish_if_over(*get);
  }
  IBNEM_ASSERT(open_gets_ == 0);
}

}  // namespace ibnem::stream
