#pragma once

#include "transport/hca_watcher.h"

namespace ibnem::transport {

// Everything that is not the data path: handshakes, timers, events and repairs. The service
// threads run it, one at a time under the control lock, so it may make calls that block.
class Control {
 public:
  Control(const ibnem_config& config, const Settings& settings, Log& log,
          std::vector<verbs::Port> ports, stream::StreamTable& streams, hca::HcaSet& hcas,
          Progress& progress, const EventFd& wakeup);

  // Before the service threads start.
  Status open_adapters() REQUIRES(control_lock);
  // One turn of an adapter's service thread. The first adapter's also keeps the timers.
  Wait serve(unsigned adapter, const Wait& woken) EXCLUDES(control_lock);
  TimePoint flush_if_due(TimePoint now) { return housekeeping_.flush_if_due(now); }

  std::mutex mutex;
  Counters counters GUARDED_BY(control_lock){};

 private:
  hca::HcaSet& hcas_;
  const stream::DataPlane plane_;
  Housekeeping housekeeping_;
  const int watchdog_fd_;
  connection::UdChannel channel_ GUARDED_BY(control_lock);
  std::vector<HcaWatcher> watchers_ GUARDED_BY(control_lock);
  TimePoint first_thread_due_ GUARDED_BY(control_lock){};

 public:
  connection::ConnectionManager cm GUARDED_BY(control_lock);
  connection::Directory directory GUARDED_BY(control_lock);
};

}  // namespace ibnem::transport
