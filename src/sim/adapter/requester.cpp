// The send queue's engine: posting, retries, timeouts and send completions.
#include <algorithm>

#include "sim/adapter/membership.h"
#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

constexpr std::uint8_t kRetryForever = 7;
constexpr Time kLongestDelay = 100 * kMicrosecond;

Time ack_timeout(std::uint8_t exponent) {
  return Time{4096} << exponent;
}

// The codes rise from 0.01 ms for 1 to 491.52 ms for 31, and 0 stands for 655.36 ms.
Time rnr_delay(std::uint8_t code) {
  const int step = code == 0 ? 32 : code;
  const Time unit = 10 * kMicrosecond;
  if (step == 1) return unit;
  return (step % 2 == 0 ? 2 * unit : 3 * unit) << (step / 2 - 1);
}

Time random_delay(Work& work) {
  work.mishaps.random = scramble(work.mishaps.random);
  return now() + 1 + work.mishaps.random % kLongestDelay;
}

std::uint8_t completion_opcode(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return IBV_WC_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_WC_RDMA_READ;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return IBV_WC_COMP_SWAP;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return IBV_WC_FETCH_ADD;
    default:
      return IBV_WC_SEND;
  }
}

Counter counter_for(const Qp& qp, const Work& work) {
  if (work.is_send()) return qp.qp_type == IBV_QPT_UD ? kDatagrams : kSends;
  if (work.is_atomic()) return kAtomics;
  return work.fetches() ? kRdmaReads : kRdmaWrites;
}

void complete(Qp& qp, const Work& work, std::uint8_t status) {
  if (status == IBV_WC_SUCCESS && !qp.signal_all && !work.has_flag(IBV_SEND_SIGNALED)) return;
  QueuePair& shared = *qp.shared;
  const Completion completion{.wr_id = work.request->wr_id,
                              .qp_index = shared.index,
                              .byte_len = static_cast<std::uint32_t>(work.length),
                              .sequence_or_source = work.sequence,
                              .status = status,
                              .opcode = completion_opcode(work.opcode())};
  if (shared.send_cq->add(completion, false) == CompletionQueue::Added::kBroken) {
    const Guard guard(shared.lock);
    shared.fail(IBV_EVENT_QP_FATAL);
  }
}

// Under the lock, so that whoever has seen the completion finds the pair in its new state.
void fail(Qp& qp, const Work& work, std::uint8_t status) {
  QueuePair& shared = *qp.shared;
  const Guard guard(shared.lock);
  const bool already_failed = shared.state == IBV_QPS_ERR;
  if (!already_failed) shared.state = IBV_QPS_SQE;
  const auto added =
      shared.send_cq->add({.wr_id = work.request->wr_id,
                           .qp_index = shared.index,
                           .sequence_or_source = work.sequence,
                           .status = already_failed ? std::uint8_t{IBV_WC_WR_FLUSH_ERR} : status},
                          false);
  if (added == CompletionQueue::Added::kBroken) shared.fail(IBV_EVENT_QP_FATAL);
  // A datagram pair only stops sending.
  if (qp.qp_type == IBV_QPT_RC) shared.fail();
}

// Leaves the path that `work` last tried, unless the other end has seen to that already.
bool migrate(QueuePair& qp, const Work& work) {
  const Guard guard(qp.lock);
  if (qp.active_path != work.path) return true;
  if (qp.migration != IBV_MIG_ARMED) return false;
  qp.switch_to_alternate();
  return true;
}

// Returns false when the last retry has been used and there is no armed alternate to turn to.
bool retry_after_timeout(Qp& qp, Work& work) {
  work.timing_out = false;
  fabric->count(kTimeouts);
  const bool same_path = qp.shared->active_path == work.path;
  if (same_path && work.timeouts++ < qp.shared->connection.retry_cnt) return true;
  work.timeouts = 0;
  return (!same_path || !work.ack_lost) && migrate(*qp.shared, work);
}

bool retry_after_rnr(const Qp& qp, Work& work, std::uint8_t timer) {
  fabric->count(kRnrNaks);
  const std::uint8_t allowed = qp.shared->connection.rnr_retry;
  if (allowed != kRetryForever && work.rnr_naks >= allowed) return false;
  // Endless retries slow down to about one a millisecond, since here they cost the sender's CPU.
  if (work.rnr_naks < 2 * kRetryForever) ++work.rnr_naks;
  const Time floor = work.rnr_naks > kRetryForever ? kMicrosecond << (work.rnr_naks - 4) : 0;
  work.not_before = now() + std::max(rnr_delay(timer), floor);
  work.timeouts = 0;
  return true;
}

Reply attempt(Qp& qp, Work& work) {
  work.path = qp.shared->active_path;
  if (work.delivered) return {work.ack_lost ? Reply::kSilence : Reply::kDone};
  work.started = true;
  if (work.length > qp.max_message) return Reply::error(IBV_WC_LOC_LEN_ERR);
  const std::span<const ibv_sge> list(work.request->sg_list, work.request->num_sge);
  Segments local;
  if (work.is_inline()) {
    for (const ibv_sge& sge : list) {
      if (sge.length != 0) local.add(sge.addr, sge.length);
    }
  } else if (!translate(list, qp.shared->pd, work.fetches() ? IBV_ACCESS_LOCAL_WRITE : 0, local)) {
    return Reply::error(IBV_WC_LOC_PROT_ERR);
  }
  return qp.qp_type == IBV_QPT_UD ? transmit_datagram(qp, work, local)
                                  : transmit_reliably(qp, work, local);
}

// Takes the oldest request as far as it can go now. True if it is finished, for better or worse.
bool advance(Qp& qp, Work& work) {
  for (;;) {
    const ibv_qp_state state = qp.shared->state;
    if (state == IBV_QPS_ERR || state == IBV_QPS_SQE) {
      complete(qp, work, IBV_WC_WR_FLUSH_ERR);
      return true;
    }
    if (state == IBV_QPS_SQD && !work.started) return false;
    if (work.not_before != 0 && now() < work.not_before) return false;
    work.not_before = 0;
    const bool gave_up = work.timing_out && !retry_after_timeout(qp, work);
    const bool was_delivered = work.delivered;
    const Reply reply = gave_up ? Reply::error(IBV_WC_RETRY_EXC_ERR) : attempt(qp, work);
    switch (reply.kind) {
      case Reply::kDone:
        // Now and then a delayed request also waits for its acknowledgement.
        if (work.mishaps.has(FaultKind::kDelay) && !was_delivered && work.delivered &&
            work.mishaps.random % 4 == 0) {
          work.not_before = random_delay(work);
          return false;
        }
        complete(qp, work, IBV_WC_SUCCESS);
        return true;
      case Reply::kMore:
        work.not_before = random_delay(work);
        return false;
      case Reply::kNotReady:
        if (retry_after_rnr(qp, work, reply.value)) return false;
        fail(qp, work, IBV_WC_RNR_RETRY_EXC_ERR);
        return true;
      case Reply::kSilence: {
        const std::uint8_t exponent = qp.shared->primary().timeout;
        work.not_before = exponent == 0 ? kNever : now() + ack_timeout(exponent);
        work.timing_out = true;
        return false;
      }
      case Reply::kPeerMigrated:
        migrate(*qp.shared, work);
        break;
      case Reply::kError:
        fail(qp, work, reply.value);
        return true;
    }
  }
}

void wait_for(Qp& qp, const Work& work) {
  const bool paused = qp.shared->state == IBV_QPS_SQD && !work.started;
  put_on_agenda(qp, paused ? kNever : std::max<Time>(work.not_before, 1));
}

// If a request that follows a lost one gets through, the responder reports the gap, and the lost
// one is sent again at once. If it does not, the timer runs on.
void resend_for_gap(Qp& qp) {
  Work& lost = qp.waiting[0];
  if (!lost.timing_out || lost.delivered || qp.shared->connection.retry_cnt == 0) return;
  const Work before = lost;
  lost.timing_out = false;
  lost.not_before = 0;
  if (advance(qp, lost)) {
    qp.waiting.pop();
  } else if (lost.timing_out) {
    lost.not_before = before.not_before;
    lost.path = before.path;
  }
  resume(qp);
}

// Checks what a provider checks as it posts. Returns an errno value.
int admit(Qp& qp, Work& work) {
  const ibv_send_wr& request = *work.request;
  const QueuePair& shared = *qp.shared;
  if (shared.state < IBV_QPS_RTS) return EINVAL;
  if (static_cast<std::uint32_t>(request.num_sge) > qp.cap.max_send_sge) return EINVAL;
  if (request.opcode > IBV_WR_ATOMIC_FETCH_AND_ADD) return EINVAL;
  if (qp.qp_type == IBV_QPT_UD) {
    if (!work.is_send() || request.wr.ud.ah == nullptr || request.wr.ud.ah->pd != qp.pd) {
      return EINVAL;
    }
    work.destination = &static_cast<const Ah*>(request.wr.ud.ah)->path;
  }
  for (int i = 0; i < request.num_sge; ++i) work.length += request.sg_list[i].length;
  if (work.is_inline() && work.length > qp.cap.max_inline_data) return ENOMEM;
  const std::uint32_t freed = shared.sends_freed.load(std::memory_order_acquire);
  if (qp.sends_posted - freed >= qp.cap.max_send_wr) return ENOMEM;
  work.sequence = ++qp.sends_posted;
  return 0;
}

}  // namespace

void resume(Qp& qp) {
  if (qp.held != nullptr) release_held_datagrams(qp);
  while (!qp.waiting.empty() && advance(qp, qp.waiting[0])) qp.waiting.pop();
  if (!qp.waiting.empty()) wait_for(qp, qp.waiting[0]);
  if (qp.announce_drain && (qp.waiting.empty() || !qp.waiting[0].started)) {
    qp.announce_drain = false;
    if (qp.shared->state == IBV_QPS_SQD) qp.shared->raise(IBV_EVENT_SQ_DRAINED);
  }
}

int post_send(ibv_qp* verbs_qp, ibv_send_wr* request, ibv_send_wr** bad) {
  Qp& qp = *static_cast<Qp*>(verbs_qp);
  const Guard guard(qp.send_lock);
  for (; request != nullptr; request = request->next) {
    Work work{.request = request};
    if (const int error = admit(qp, work); error != 0) {
      *bad = request;
      return error;
    }
    if (fabric->counting) fabric->count(counter_for(qp, work));
    if (fabric->fault_count != 0 && qp.shared->state == IBV_QPS_RTS) {
      work.mishaps =
          consult_faults(*qp.shared->owner, qp.shared, work.opcode() == IBV_WR_RDMA_WRITE);
      if (work.mishaps.has(FaultKind::kDelay)) work.not_before = random_delay(work);
    }
    if (!qp.waiting.empty()) {
      qp.waiting.push(work);
      resend_for_gap(qp);
    } else if (!advance(qp, work)) {
      qp.waiting.push(work);
      wait_for(qp, work);
    }
  }
  return 0;
}

}  // namespace ibnem::sim
