#include "transport/control.h"

namespace ibnem::transport {
namespace {

// How soon the service threads notice that the application has left, and the longest that credits
// wait for a packet to carry them.
constexpr Duration kTick = 10ms;
constexpr Duration kFlushCheck = 1ms;
constexpr Duration kOtherThreadsCheck = 100ms;

}  // namespace

Control::Control(const ibnem_config& config, const Settings& settings, Log& log,
                 std::vector<verbs::Port> ports, stream::StreamTable& streams, hca::HcaSet& hcas,
                 Progress& progress)
    : hcas_(hcas),
      plane_{streams, hcas},
      housekeeping_(streams, hcas, progress),
      channel_(ports.size()),
      cm(settings, counters, log, channel_, std::move(ports),
         {random_cookie(), host_name(), ibnem_group_hash(config.group), config.rank,
          random_cookie()}),
      directory(plane_, cm) {
  for (const auto& hca : hcas) {
    watchers_.emplace_back(*hca, HcaWatcher::Parts{hcas, housekeeping_, channel_, cm, directory});
  }
}

Status Control::open_adapters() {
  if (auto status = housekeeping_.grow_send_pool(Clock::now()); !status) return status;
  for (HcaWatcher& watcher : watchers_) {
    if (auto status = watcher.open(); !status) return status;
  }
  return {};
}

Wait Control::serve(unsigned adapter, const Wait& woken) {
  const ControlGuard guard(mutex);
  const TimePoint now = Clock::now();
  watchers_[adapter].serve(woken, now);
  if (adapter == 0 && now >= next_tick_) {
    next_tick_ = now + kTick;
    housekeeping_.on_timer(now);
  }
  const TimePoint due = directory.run(Clock::now());
  housekeeping_.grow_send_pool(now).ignore();  // sends wait for the buffers that it has
  bool flushing = false;
  for (const auto& hca : hcas_) flushing = housekeeping_.reap_qps(*hca, now) || flushing;
  housekeeping_.wake_caller_if_due();

  Wait wait;
  watchers_[adapter].add_sources(wait);
  wait.deadline = std::min({due, adapter == 0 ? next_tick_ : now + kOtherThreadsCheck,
                            flushing ? now + kFlushCheck : kNever});
  return wait;
}

}  // namespace ibnem::transport
