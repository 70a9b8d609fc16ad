#pragma once

#include "transport/progress.h"

#define IBNEM_HOUSEKEEPING REQUIRES(control_lock) EXCLUDES(data_lock)

namespace ibnem::transport {

// What the service threads do for the data path: they resize the pools and the SRQs, destroy
// retired QPs, and stand in for an application that has stopped polling.
class Housekeeping {
 public:
  Housekeeping(stream::StreamTable& streams, hca::HcaSet& hcas, Progress& progress)
      : shared_(streams.shared), streams_(streams), hcas_(hcas), progress_(progress) {}

  // Ends every turn of a service thread. Returns when it is next due, which at rest is never.
  TimePoint run(TimePoint now) IBNEM_HOUSEKEEPING;
  Status grow_send_pool() IBNEM_HOUSEKEEPING;
  // Destroys the retired QPs that have flushed, or all if the adapter has failed. Returns whether
  // any remain.
  bool reap_qps(hca::Hca& hca, TimePoint now) IBNEM_HOUSEKEEPING;

  void on_limit_event(hca::Hca& hca, TimePoint now) IBNEM_HOUSEKEEPING;
  void on_completion_event(hca::Hca& hca) IBNEM_HOUSEKEEPING;
  void on_watchdog() IBNEM_HOUSEKEEPING;
  void drain(hca::Hca& hca) EXCLUDES(data_lock);
  // Sends the packets that have waited long enough for more messages. Returns when to call again.
  TimePoint flush_if_due(TimePoint now) EXCLUDES(data_lock);

 private:
  TimePoint grow_pools(TimePoint now) IBNEM_HOUSEKEEPING;
  TimePoint sweep_pools(TimePoint now) IBNEM_HOUSEKEEPING;
  Status replenish(hca::Hca& hca) IBNEM_HOUSEKEEPING;
  void stand_in(hca::Hca& hca) REQUIRES(data_lock);
  bool reap(hca::Hca& hca, hca::Hca::Retired retired, TimePoint now) IBNEM_HOUSEKEEPING;
  bool reap(hca::Hca& hca, hca::SegmentQp& qp, TimePoint now) REQUIRES(control_lock, data_lock);

  stream::Shared& shared_;
  stream::StreamTable& streams_;
  hca::HcaSet& hcas_;
  Progress& progress_;
  TimePoint next_sweep_ GUARDED_BY(control_lock) = kNever;
  TimePoint growth_paused_until_ GUARDED_BY(control_lock){};
  std::uint64_t traffic_ GUARDED_BY(control_lock) = 0;  // packets, when the watchdog last ran out
};

}  // namespace ibnem::transport
