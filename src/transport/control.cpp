#include "transport/control.h"

namespace ibnem::transport {
namespace {

Duration wall_clock_offset() {
  return std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
}

// Of the adapter that has the fewest. Each port may have a UD QP for handshakes, and one for
// segments.
int count_spare_qps(const hca::HcaSet& hcas) IBNEM_UNCHECKED {
  int spare = INT_MAX;
  for (const auto& hca : hcas) {
    const verbs::Device& device = *hca->device();
    spare = std::min(spare, device.qp_share() - 2 * device.limits().phys_port_cnt);
  }
  return spare;
}

}  // namespace

Control::Control(const ibnem_config& config, const Settings& settings, Log& log,
                 std::vector<verbs::Port> ports, stream::StreamTable& streams, hca::HcaSet& hcas,
                 Progress& progress, const EventFd& wakeup)
    : hcas_(hcas),
      plane_{streams, hcas},
      housekeeping_(streams, hcas, progress),
      watchdog_fd_(progress.watchdog.fd()),
      channel_(ports.size(), wakeup),
      cm(settings, counters, log, channel_, std::move(ports),
         {random_cookie(), host_name(), ibnem_group_hash(config.group), config.rank,
          random_cookie(), wall_clock_offset(), count_spare_qps(hcas), config.ranks_on_node,
          config.remote_ranks}),
      directory(plane_, cm) {
  for (const auto& hca : hcas) {
    watchers_.emplace_back(*hca, HcaWatcher::Parts{hcas, housekeeping_, channel_, cm, directory});
  }
}

// Only the first adapter that can start gets its queues now, which shows a lack of memory at once.
// The others stay in standby. One that cannot start is tried again later, and peers pass it over.
Status Control::open_adapters() {
  Status first_failure;
  bool started = false;
  for (unsigned adapter = 0; adapter < watchers_.size(); ++adapter) {
    Status status = watchers_[adapter].open();
    if (status && !started) status = hcas_.open(hcas_[adapter]);
    started = started || status;
    if (first_failure) first_failure = status;
  }
  if (!started) return first_failure;
  return housekeeping_.grow_send_pool();
}

Wait Control::serve(unsigned adapter, const Wait& woken) {
  const ControlGuard guard(mutex);
  for (const std::uint32_t id : channel_.collect()) directory.wake(id);
  for (const wire::Datagram& again : channel_.take_resolved())
    directory.receive(again, Clock::now());
  const TimePoint repair_due = watchers_[adapter].serve(woken, Clock::now());
  if (woken.fired(watchdog_fd_)) housekeeping_.on_watchdog();
  TimePoint due = directory.run(Clock::now());
  due = std::min(due, housekeeping_.run(Clock::now()));

  Wait wait;
  wait.sources.reserve(woken.sources.size());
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
