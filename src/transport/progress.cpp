#include "transport/progress.h"

#include "flow/idleness.h"

namespace ibnem::transport {

using hca::Hca;
using hca::WrId;

// Called in a loop by a waiting rank, and between a request and its reply.
Progress::Found Progress::poll() {
  stream::BoundStream* recipient = nullptr;
  ibnem_op* finished = nullptr;
  {
    const DataGuard guard(shared_.mutex);
    polled = true;
    if (!shared_.coalescing.empty()) streams_.flush_open_packets();
    if (in_delivery_ != nullptr && !in_upcall_)
      memory::release(*std::exchange(in_delivery_, nullptr));
    if (++shared_.polls % kPollsBetweenClockReads == 0) look_at_clock();
    bool completed = false;
    for (const auto& hca : hcas_) {
      // Not straight after a delivery, when a reply may be waiting to go.
      if (hca->srq.repost_due()) hca->refill();
      Batch batch;
      const int count = hca->poll(batch);
      if (count == 0) continue;
      if (count == 1 && (recipient = accept_at_once(*hca, batch[0])) != nullptr) break;
      const bool alone = count == 1 && may_finish_at_once(batch[0]);
      dispatch(*hca, std::span(batch.data(), count), true);
      if (alone && (finished = streams_.take_lone_op()) != nullptr) break;
      completed = true;
    }
    if (recipient == nullptr && finished == nullptr) {
      if (!shared_.ready.empty() && deliver_ready()) return Found::kDeliveries;
      return completed ? Found::kCompletions : Found::kNothing;
    }
  }
  in_upcall_ = true;
  recipient != nullptr ? recipient->deliver(*in_delivery_) : shared_.complete(*finished);
  in_upcall_ = false;
  return Found::kDeliveries;
}

// Now and then a poll takes no shortcut, so that later adapters are polled too.
inline bool Progress::may_take_shortcut() const {
  return !in_upcall_ && (shared_.polls % kBatch != 0 || hcas_.size() == 1);
}

// A transfer that ends alone, with nothing else to do for any stream, needs just its upcall.
inline bool Progress::may_finish_at_once(const ibv_wc& completion) const {
  return WrId(completion.wr_id).kind() != WrId::Kind::kReceive && shared_.ready.empty() &&
         may_take_shortcut();
}

// A packet that arrives alone and in order, with nothing else to do for any stream, skips the
// backlog.
[[gnu::always_inline]] inline stream::BoundStream* Progress::accept_at_once(
    Hca& hca, const ibv_wc& completion) {
  const WrId id(completion.wr_id);
  if (id.kind() != WrId::Kind::kReceive || completion.status != IBV_WC_SUCCESS ||
      !may_take_shortcut()) {
    return nullptr;
  }
  const bool is_segment =
      (completion.wc_flags & IBV_WC_WITH_IMM) == 0 && hca.segment_qp_of(completion) != nullptr;
  stream::BoundStream* stream = is_segment
                                    ? streams_.accept_segment_at_once(completion, id.vbuf())
                                    : streams_.accept_at_once(completion, id.vbuf(), hca.index());
  if (stream == nullptr) return nullptr;
  hca.srq.take(id.vbuf());
  in_delivery_ = &id.vbuf();
  return stream;
}

// An application that polls steadily does the timer's work itself, and wakes a service thread only
// for what may block.
[[gnu::noinline]] void Progress::look_at_clock() {
  const TimePoint now = Clock::now();
  if (!shared_.segments.timers.empty()) streams_.run_segment_timers(now);
  if (now < next_look_) return;
  next_look_ = now + Watchdog::kBetweenDelays;
  watchdog.put_off();
  streams_.send_pending_acks();
  streams_.serve_waiters();
  bool wants_service = !sweep_scheduled && hcas_.could_shrink();
  for (const auto& hca : hcas_) {
    wants_service = wants_service || hca->srq_needs_arming() || hcas_.srq_wants_growth(*hca);
  }
  if (wants_service) shared_.wakeup.request();
}

// A poll from within an upcall must not deliver, or it would overtake the packets in hand.
bool Progress::deliver_ready() {
  if (std::exchange(in_upcall_, true)) return false;
  const bool delivered = streams_.deliver_ready();
  in_upcall_ = false;
  return delivered;
}

void Progress::dispatch(Hca& hca, std::span<const ibv_wc> completions, bool about_to_deliver) {
  for (const ibv_wc& completion : completions) {
    const WrId id(completion.wr_id);
    if (id.kind() == WrId::Kind::kReceive) {
      hca.srq.take(id.vbuf());
      if (hca::SegmentQp* qp = hca.segment_qp_of(completion)) {
        streams_.on_segment(completion, id.vbuf(), about_to_deliver);
        if (completion.status != IBV_WC_SUCCESS) fail(*qp);
      } else if (!streams_.on_receive(completion, id.vbuf(), hca.index(), about_to_deliver)) {
        blame_qp(hca, completion);
      }
    } else if (id.kind() == WrId::Kind::kDatagramSend) {
      if (hca::SegmentQp* qp = hca.segment_qp_of(completion)) on_segment_sent(*qp, completion);
    } else if (hca::RcQp* qp = hca.qps.find(id.qp_id())) {
      streams_.owner(*qp).on_send_completion(*qp, id.serial(), completion.status);
    }
  }
  if (!shared_.send_pool.waiters.empty()) streams_.serve_waiters();
}

void Progress::fail(hca::SegmentQp& qp) {
  qp.fail();
  shared_.wakeup.request();
}

void Progress::on_segment_sent(hca::SegmentQp& qp, const ibv_wc& completion) {
  qp.complete_through(WrId(completion.wr_id).serial());
  shared_.segments.on_sends_complete();
  if (completion.status != IBV_WC_SUCCESS) fail(qp);
}

void Progress::blame_qp(Hca& hca, const ibv_wc& completion) {
  const char* cause = completion.status == IBV_WC_SUCCESS ? "a packet broke the protocol"
                                                          : ibv_wc_status_str(completion.status);
  hca.qps.for_each([&](hca::RcQp& qp) REQUIRES(data_lock) {
    if (qp.reported(completion, hca.index()) && qp.state() != hca::RcQp::State::kCreated) {
      streams_.owner(qp).fail(qp, cause, false);
    }
  });
}

int Progress::drain_batch(Hca& hca) {
  Batch batch;
  const int count = hca.poll(batch);
  if (count != 0) dispatch(hca, std::span(batch.data(), count), false);
  return count;
}

// Bounded, in case more keeps coming.
void Progress::drain(Hca& hca) {
  std::uint32_t batches = hca.cq_size() / kBatch + 1;
  while (batches-- > 0 && drain_batch(hca) == kBatch) continue;
}

void Progress::run_timers(TimePoint now) {
  const DataGuard guard(shared_.mutex);
  if (!shared_.segments.timers.empty()) streams_.run_segment_timers(now);
}

// The completion events go to the service threads, which pass them on.
void Progress::sleep(Duration longest) {
  const DataGuard guard(shared_.mutex);
  for (const auto& hca : hcas_) {
    hca->arm_cq();
    if (drain_batch(*hca) != 0) return;
  }
  if (!shared_.ready.empty()) {
    // A stream that is yet to be bound stays listed, and nothing says when it can be.
    if (shared_.unbound.empty()) return;
    longest = std::min(longest, flow::Idleness::kFirstSleep);
  }
  const TimePoint now = Clock::now();
  longest = std::max(shared_.segments.timers.next(now + longest) - now, Duration{});
  asleep_ = true;
  ++shared_.counters.idle_sleeps;
  {
    const DataUnlock unlock(shared_.mutex);
    woken_.wait(longest);
  }
  asleep_ = false;
}

void Progress::arm(bool solicited_only) {
  for (const auto& hca : hcas_) {
    solicited_only ? hca->arm_cq_for_solicited() : hca->arm_cq();
    drain(*hca);
  }
}

void Progress::wake_sleeper() {
  if (listener != nullptr) std::exchange(listener, nullptr)->signal();
  if (std::exchange(asleep_, false)) woken_.signal();
}

void Progress::wake_sleeper_if_due() {
  if (!shared_.ready.empty()) wake_sleeper();
}

}  // namespace ibnem::transport
