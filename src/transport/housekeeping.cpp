#include "transport/housekeeping.h"

namespace ibnem::transport {
namespace {

using hca::Hca;

constexpr Duration kSweepInterval = 500ms;
constexpr Duration kPauseAfterFailedGrowth = 100ms;
// Nothing reports that a retired QP's last completions can be polled.
constexpr Duration kFlushCheck = 1ms;

}  // namespace

TimePoint Housekeeping::run(TimePoint now) {
  TimePoint next = kNever;
  for (const auto& hca : hcas_) {
    if (reap_qps(*hca, now)) next = now + kFlushCheck;
  }
  next = std::min({next, grow_pools(now), sweep_pools(now)});
  const DataGuard guard(shared_.mutex);
  stream::Segments& segments = shared_.segments;
  segments.timers_watched = !segments.timers.empty();
  if (!shared_.ack_pending.empty() || segments.timers_watched ||
      shared_.send_pool.waiters.size() > stream::StreamTable::kMostInVain) {
    progress_.watchdog.start();
  }
  progress_.wake_sleeper_if_due();
  return next;
}

// Until memory can be had, senders wait for the buffers that there are.
TimePoint Housekeeping::grow_pools(TimePoint now) {
  if (now < growth_paused_until_) return growth_paused_until_;
  bool failed = !grow_send_pool();
  for (const auto& hca : hcas_) {
    bool wanted = false;
    {
      const DataGuard guard(shared_.mutex);
      wanted = hca->srq_needs_arming() || (progress_.polled && hcas_.srq_wants_growth(*hca));
    }
    if (wanted && !replenish(*hca)) failed = true;
  }
  if (!failed) return kNever;
  growth_paused_until_ = now + kPauseAfterFailedGrowth;
  return growth_paused_until_;
}

Status Housekeeping::grow_send_pool() {
  const DataGuard guard(shared_.mutex);
  if (!shared_.send_pool.take_growth_request()) return {};
  // By half each time, so that a large burst needs few steps.
  const memory::VbufPool& pool = shared_.send_pool.vbufs();
  for (std::size_t left = 1 + pool.slabs().size() / 2; left > 0 && pool.can_grow(); --left) {
    {
      const DataUnlock unlock(shared_.mutex);
      if (auto status = hcas_.grow_send_pool(); !status) return status;
    }
    streams_.serve_waiters();
  }
  return {};
}

TimePoint Housekeeping::sweep_pools(TimePoint now) {
  if (now >= next_sweep_) {
    hcas_.sweep_pools(now);
    next_sweep_ = kNever;
  }
  const DataGuard guard(shared_.mutex);
  if (next_sweep_ == kNever && hcas_.could_shrink()) next_sweep_ = now + kSweepInterval;
  progress_.sweep_scheduled = next_sweep_ != kNever;
  return next_sweep_;
}

// Counts again after the arming, since what arrived before it raises no event.
Status Housekeeping::replenish(Hca& hca) {
  drain(hca);
  Status status = hcas_.fill_srq(hca);
  const DataGuard guard(shared_.mutex);
  progress_.drain(hca);
  hca.refill();
  return status;
}

void Housekeeping::on_limit_event(Hca& hca, TimePoint now) {
  if (hca.state() != Hca::State::kOpen) return;
  {
    const DataGuard guard(shared_.mutex);
    ++shared_.counters.srq_limit_events;
    hca.srq.limit_armed = false;
    hca.srq.level.on_limit_event(now);
  }
  replenish(hca).ignore();  // senders wait for the receives that it has
}

// While the application polls, the CQ stays unarmed, and the watchdog takes over.
void Housekeeping::on_completion_event(Hca& hca) {
  hca.cq()->clear_events();
  const DataGuard guard(shared_.mutex);
  hca.on_cq_event();
  progress_.wake_sleeper();
  if (std::exchange(progress_.polled, false)) {
    progress_.watchdog.start();
  } else {
    stand_in(hca);
  }
}

void Housekeeping::stand_in(Hca& hca) {
  hca.arm_cq();
  progress_.drain(hca);
  hca.refill();
}

// An application that polls seldom still has the watchdog as a tick, since an event for each of its
// packets would cost more. With no traffic, events cost nothing.
void Housekeeping::on_watchdog() {
  const DataGuard guard(shared_.mutex);
  if (!progress_.watchdog.take_expiry()) return;
  const Counters& counters = shared_.counters;
  const std::uint64_t traffic = counters.packets_sent + counters.packets_received;
  const bool busy = traffic != std::exchange(traffic_, traffic);
  if (std::exchange(progress_.polled, false) && busy) {
    progress_.watchdog.start();
  } else {
    for (const auto& hca : hcas_) stand_in(*hca);
  }
  if (!shared_.segments.timers.empty()) {
    for (const auto& hca : hcas_) progress_.drain(*hca);
    streams_.run_segment_timers(Clock::now());
  }
  streams_.send_pending_acks();
  streams_.serve_waiters();
}

void Housekeeping::drain(Hca& hca) {
  const DataGuard guard(shared_.mutex);
  progress_.drain(hca);
}

TimePoint Housekeeping::flush_if_due(TimePoint now) {
  const DataGuard guard(shared_.mutex);
  if (now >= shared_.flush_timer.due()) {
    streams_.flush_open_packets();
    shared_.flush_timer.on_period(now, shared_.counters.messages_coalesced);
    progress_.wake_sleeper_if_due();
  }
  return shared_.flush_timer.due();
}

bool Housekeeping::reap_qps(Hca& hca, TimePoint now) {
  std::vector<Hca::Retired> left;
  for (const Hca::Retired retired : hca.retired) {
    if (!reap(hca, retired, now)) left.push_back(retired);
  }
  hca.retired = std::move(left);
  bool remain = !hca.retired.empty();
  const DataGuard guard(shared_.mutex);
  for (const auto& qp : hca.segment_qps) remain = !reap(hca, *qp, now) || remain;
  return remain;
}

// Returns false while a QP that has failed is flushing. The next handshake makes a new one.
bool Housekeeping::reap(Hca& hca, hca::SegmentQp& qp, TimePoint now) {
  using enum hca::SegmentQp::State;
  if (qp.state() == kClosed) return true;
  const bool in_use = hca.state() == Hca::State::kOpen;
  verbs::QueuePair& raw = qp.verbs();
  if (!in_use || raw.events.failure != nullptr) qp.fail();
  if (qp.state() == kOpen) return true;
  if (qp.state() == kFailed) {
    if (!hca.has_srq()) hca.srq.post_to(nullptr);
    bool flushes = false;
    {
      const DataUnlock unlock(shared_.mutex);
      flushes = raw.move_to_error() && hca.has_srq();
    }
    qp.begin_flush(now + (flushes ? Hca::kLongestFlush : 0ms));
  }
  progress_.drain(hca);
  if (in_use && !raw.events.last_receive_reached && now < qp.flush_until()) return false;
  {
    hca::SegmentQp::Verbs old = qp.take_verbs();
    const DataUnlock unlock(shared_.mutex);
    const hca::SegmentQp::Verbs destroyed = std::move(old);
  }
  progress_.drain(hca);
  qp.close();
  if (!hca.has_srq()) hca.srq.replace_queue(nullptr);
  shared_.segments.on_sends_complete();
  streams_.serve_waiters();
  return true;
}

bool Housekeeping::reap(Hca& hca, Hca::Retired retired, TimePoint now) {
  hca::RcQp& qp = *retired.qp;
  const DataGuard guard(shared_.mutex);
  // Some adapters discard a destroyed QP's completions, and with them our receive buffers.
  progress_.drain(hca);
  const bool flushed =
      !qp.awaits_completion() && (qp.route.lane != 0 || qp.verbs().events.last_receive_reached);
  if (!flushed && now < retired.destroy_by && hca.state() == Hca::State::kOpen) return false;
  {
    const DataUnlock unlock(shared_.mutex);
    qp.destroy_verbs();
  }
  progress_.drain(hca);  // others keep them, and the QP's id must not be reused before
  streams_.owner(qp).on_destroyed(qp);
  hca.qps.erase(qp.id);
  streams_.serve_waiters();  // its share of the CQ has come free
  return true;
}

}  // namespace ibnem::transport
