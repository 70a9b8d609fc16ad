#pragma once

#include "transport/progress.h"

#define IBNEM_HOUSEKEEPING REQUIRES(control_lock) EXCLUDES(data_lock)

namespace ibnem::transport {

// What the service threads do for the data path: they resize the pools and the SRQs, destroy
// retired QPs, return credits on a timer, and stand in for an application that has stopped polling.
class Housekeeping {
 public:
  Housekeeping(stream::StreamTable& streams, hca::HcaSet& hcas, Progress& progress)
      : shared_(streams.shared), streams_(streams), hcas_(hcas), progress_(progress) {}

  // Makes the adapter's CQ and SRQ, and posts its receives.
  Status open(hca::Hca& hca) IBNEM_HOUSEKEEPING;
  Status grow_send_pool(TimePoint now) IBNEM_HOUSEKEEPING;
  // Destroys the retired QPs that have flushed, or all if the adapter is out of use. Returns
  // whether any remain.
  bool reap_qps(hca::Hca& hca, TimePoint now) IBNEM_HOUSEKEEPING;

  void on_limit_event(hca::Hca& hca, TimePoint now) IBNEM_HOUSEKEEPING;
  void on_completion_event(hca::Hca& hca) IBNEM_HOUSEKEEPING;
  void on_timer(TimePoint now) IBNEM_HOUSEKEEPING;
  void drain(hca::Hca& hca) EXCLUDES(data_lock);
  void wake_caller_if_due() EXCLUDES(data_lock);
  // Sends the packets that have waited long enough for more messages. Returns when to call again.
  TimePoint flush_if_due(TimePoint now) EXCLUDES(data_lock);

 private:
  Status replenish(hca::Hca& hca) IBNEM_HOUSEKEEPING;
  bool reap(hca::Hca& hca, hca::Hca::Retired retired, TimePoint now) IBNEM_HOUSEKEEPING;

  stream::Shared& shared_;
  stream::StreamTable& streams_;
  hca::HcaSet& hcas_;
  Progress& progress_;
  TimePoint next_sweep_ GUARDED_BY(control_lock){};
  TimePoint growth_paused_until_ GUARDED_BY(control_lock){};
};

}  // namespace ibnem::transport
