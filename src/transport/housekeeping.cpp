#include "transport/housekeeping.h"

namespace ibnem::transport {
namespace {

using hca::Hca;

constexpr Duration kSweepInterval = 500ms;
constexpr Duration kPauseAfterFailedGrowth = 100ms;

}  // namespace

Status Housekeeping::open(Hca& hca) {
  if (auto status = hcas_.open(hca); !status) return status;
  // A smaller SRQ will do until memory can be had, and an empty one will not.
  Status status = replenish(hca);
  const DataGuard guard(shared_.mutex);
  return hca.srq.pool.size() == 0 ? status : Status{};
}

Status Housekeeping::grow_send_pool(TimePoint now) {
  if (now < growth_paused_until_) return {};
  const DataGuard guard(shared_.mutex);
  if (!shared_.send_pool.take_growth_request()) return {};
  // By half each time, so that a large burst needs few steps.
  const memory::VbufPool& pool = shared_.send_pool.vbufs();
  for (std::size_t left = 1 + pool.slabs().size() / 2; left > 0 && pool.can_grow(); --left) {
    Status status;
    {
      const DataUnlock unlock(shared_.mutex);
      status = hcas_.grow_send_pool();
    }
    if (!status) {
      growth_paused_until_ = now + kPauseAfterFailedGrowth;
      return status;
    }
    streams_.serve_waiters();
  }
  return {};
}

// Posts the deficit, re-arms the limit, and counts again: what arrived before the arming raises
// no event.
Status Housekeeping::replenish(Hca& hca) {
  Status status;
  const DataGuard guard(shared_.mutex);
  std::uint64_t& peak = shared_.counters.srq_fill_peak;
  peak = std::max<std::uint64_t>(peak, hca.srq.level.level());
  progress_.drain(hca);
  hca.refill();
  while (status && hca.srq.wants_growth()) {
    {
      const DataUnlock unlock(shared_.mutex);
      status = hcas_.grow_receive_pool(hca);
    }
    hca.refill();
  }
  if (hca.srq_limit_armed || hca.srq.below_limit()) return status;
  {
    const DataUnlock unlock(shared_.mutex);
    hca.arm_srq_limit();  // if that fails, the timer tries again
  }
  progress_.drain(hca);
  hca.refill();
  return status;
}

void Housekeeping::on_limit_event(Hca& hca, TimePoint now) {
  if (!hca.in_use()) return;
  hca.srq_limit_armed = false;
  {
    const DataGuard guard(shared_.mutex);
    ++shared_.counters.srq_limit_events;
    hca.srq.level.on_limit_event(now);
  }
  replenish(hca).ignore();  // senders wait for the receives that it has
}

void Housekeeping::on_completion_event(Hca& hca) {
  hca.cq()->clear_events();
  const DataGuard guard(shared_.mutex);
  progress_.wake_sleeper();
  if (progress_.polled) return;
  hca.arm_cq();
  progress_.drain(hca);
}

void Housekeeping::on_timer(TimePoint now) {
  {
    const DataGuard guard(shared_.mutex);
    const bool away = !std::exchange(progress_.polled, false);
    for (const auto& hca : hcas_) {
      if (!hca->in_use()) continue;
      if (away) {
        hca->arm_cq();
        progress_.drain(*hca);
      }
      hca->srq.level.on_tick(now);
      if (hca->srq.below_limit() || (hca->srq.wants_growth() && !away) || !hca->srq_limit_armed) {
        const DataUnlock unlock(shared_.mutex);
        replenish(*hca).ignore();  // senders wait for the receives that it has
      }
    }
    streams_.send_pending_acks();
    streams_.serve_waiters();
  }
  if (now < next_sweep_) return;
  next_sweep_ = now + kSweepInterval;
  hcas_.sweep_pools();
}

void Housekeeping::drain(Hca& hca) {
  const DataGuard guard(shared_.mutex);
  progress_.drain(hca);
}

void Housekeeping::wake_caller_if_due() {
  const DataGuard guard(shared_.mutex);
  if (!shared_.ready.empty()) progress_.wake_sleeper();
}

TimePoint Housekeeping::flush_if_due(TimePoint now) {
  const DataGuard guard(shared_.mutex);
  if (now >= shared_.flush_timer.due()) {
    streams_.flush_open_packets();
    shared_.flush_timer.on_period(now, shared_.counters.messages_coalesced);
  }
  return shared_.flush_timer.due();
}

bool Housekeeping::reap_qps(Hca& hca, TimePoint now) {
  std::vector<Hca::Retired> left;
  for (const Hca::Retired retired : hca.retired) {
    if (!reap(hca, retired, now)) left.push_back(retired);
  }
  hca.retired = std::move(left);
  return !hca.retired.empty();
}

bool Housekeeping::reap(Hca& hca, Hca::Retired retired, TimePoint now) {
  hca::RcQp& qp = *retired.qp;
  const DataGuard guard(shared_.mutex);
  // Some adapters discard a destroyed QP's completions, and with them our receive buffers.
  progress_.drain(hca);
  const bool flushed =
      !qp.awaits_completion() && (qp.route.lane != 0 || qp.verbs().events.last_receive_reached);
  if (!flushed && now < retired.destroy_by && hca.in_use()) return false;
  {
    const DataUnlock unlock(shared_.mutex);
    qp.destroy_verbs();
  }
  progress_.drain(hca);  // others keep them, and the QP's id must not be reused before
  streams_.owner(qp).on_destroyed(qp);
  hca.qps.erase(qp.id);
  return true;
}

}  // namespace ibnem::transport
