#pragma once

#include "hca/hca_set.h"
#include "stream/stream_table.h"
#include "transport/watchdog.h"

namespace ibnem::transport {

// Polls the CQs and hands each completion to its stream. The calling thread also makes the upcalls
// here; a service thread that stands in for it leaves payloads in their streams' backlogs.
class Progress {
 public:
  enum class Found { kNothing, kCompletions, kDeliveries };

  Progress(stream::StreamTable& streams, hca::HcaSet& hcas, TimerFd timer, const EventFd& woken)
      : watchdog(std::move(timer)),
        shared_(streams.shared),
        streams_(streams),
        hcas_(hcas),
        woken_(woken) {}

  Found poll() REQUIRES(calling_thread);
  // Until there may be something to poll. Any thread of the application may call it.
  void sleep(Duration longest) EXCLUDES(data_lock);
  // For a caller whose poll has just found nothing, and that is about to yield or sleep.
  void run_timers(TimePoint now) EXCLUDES(data_lock);

  // Takes all that is in the CQ now, with no upcall.
  void drain(hca::Hca& hca) REQUIRES(data_lock);
  // Asks for an event on each CQ, and drains what came before.
  void arm(bool solicited_only) REQUIRES(data_lock);
  // A stream that is yet to be bound does not count: nothing says when it can be.
  [[nodiscard]] bool has_upcalls() const REQUIRES(data_lock) {
    return shared_.ready.size() > shared_.unbound.size();
  }
  bool has_urgent_upcalls() REQUIRES(data_lock) { return streams_.has_urgent_upcalls(); }
  [[nodiscard]] bool asleep() const REQUIRES(data_lock) { return asleep_; }
  // These two wake the listener as well.
  void wake_sleeper() REQUIRES(data_lock);
  // Only if it has an upcall to make.
  void wake_sleeper_if_due() REQUIRES(data_lock);

  Watchdog watchdog GUARDED_BY(data_lock);
  // The progress thread's, while it waits for an event.
  const EventFd* listener GUARDED_BY(data_lock) = nullptr;
  // Whether the application has polled since this was last cleared.
  bool polled GUARDED_BY(data_lock) = true;
  bool sweep_scheduled GUARDED_BY(data_lock) = false;

 private:
  static constexpr int kBatch = 16;
  static constexpr unsigned kPollsBetweenClockReads = 128;
  using Batch = std::array<ibv_wc, kBatch>;

  [[nodiscard]] inline bool may_take_shortcut() const REQUIRES(calling_thread);
  [[nodiscard]] inline bool may_finish_at_once(const ibv_wc& completion) const
      REQUIRES(calling_thread, data_lock);
  inline stream::BoundStream* accept_at_once(hca::Hca& hca, const ibv_wc& completion)
      REQUIRES(calling_thread, data_lock);
  void look_at_clock() REQUIRES(calling_thread, data_lock);
  bool deliver_ready() REQUIRES(calling_thread, data_lock);
  int drain_batch(hca::Hca& hca) REQUIRES(data_lock);
  void dispatch(hca::Hca& hca, std::span<const ibv_wc> completions, bool about_to_deliver)
      REQUIRES(data_lock);
  void fail(hca::SegmentQp& qp) REQUIRES(data_lock);
  void on_segment_sent(hca::SegmentQp& qp, const ibv_wc& completion) REQUIRES(data_lock);
  void blame_qp(hca::Hca& hca, const ibv_wc& completion) REQUIRES(data_lock);

  stream::Shared& shared_;
  stream::StreamTable& streams_;
  hca::HcaSet& hcas_;
  // The last packet that skipped the backlog. The next poll frees it, which spares this one a
  // second locking after the upcall.
  memory::Vbuf* in_delivery_ GUARDED_BY(calling_thread) = nullptr;
  bool in_upcall_ GUARDED_BY(calling_thread) = false;
  TimePoint next_look_ GUARDED_BY(calling_thread){};
  bool asleep_ GUARDED_BY(data_lock) = false;
  const EventFd& woken_;
};

}  // namespace ibnem::transport
