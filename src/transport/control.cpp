#include "transport/control.h"

namespace ibnem::transport {

Control::Control(const ibnem_config& config, const Settings& settings, Log& log,
                 std::vector<verbs::Port> ports, stream::StreamTable& streams, hca::HcaSet& hcas,
                 Progress& progress)
    : hcas_(hcas),
      plane_{streams, hcas},
      housekeeping_(streams, hcas, progress),
      watchdog_fd_(progress.watchdog.fd()),
      channel_(ports.size()),
      cm(settings, counters, log, channel_, std::move(ports),
         {random_cookie(), host_name(), ibnem_group_hash(config.group), config.rank,
          random_cookie()}),
      directory(plane_, cm) {
  for (const auto& hca : hcas) {
    watchers_.emplace_back(*hca, HcaWatcher::Parts{hcas, housekeeping_, channel_, cm, directory});
  }
}

// The other adapters stay in standby. Opening the first at once shows a lack of memory at the
// start.
Status Control::open_adapters() {
  for (HcaWatcher& watcher : watchers_) {
    if (auto status = watcher.open(); !status) return status;
  }
  if (auto status = hcas_.open(hcas_[0]); !status) return status;
  return housekeeping_.grow_send_pool();
}

Wait Control::serve(unsigned adapter, const Wait& woken) {
  const ControlGuard guard(mutex);
  const TimePoint repair_due = watchers_[adapter].serve(woken, Clock::now());
  if (woken.fired(watchdog_fd_)) housekeeping_.on_watchdog();
  TimePoint due = directory.run(Clock::now());
  due = std::min(due, housekeeping_.run(Clock::now()));

  Wait wait;
  watchers_[adapter].add_sources(wait);
  if (adapter == 0) {
    wait.add(watchdog_fd_);
    first_thread_due_ = due;
  }
  // Another thread keeps a timer only if the first would sleep through it.
  wait.deadline = std::min(repair_due, adapter == 0 || due < first_thread_due_ ? due : kNever);
  return wait;
}

}  // namespace ibnem::transport
