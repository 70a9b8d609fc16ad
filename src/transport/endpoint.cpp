#include "transport/endpoint.h"

#include <sched.h>

#include "support/text.h"

namespace ibnem::transport {
namespace {

using Use = memory::RegistrationCache::Use;

constexpr std::size_t kMostCachedRegistrations = 1024;
constexpr std::uint64_t kDefaultCacheBytes = 1 << 30;

}  // namespace

Endpoint::Endpoint(const ibnem_config& config, Settings settings, verbs::Selection& selection,
                   const MemoryPlan& plan, std::vector<EventFd> wakeups)
    : settings_(std::move(settings)),
      log_(config.rank, host_name()),
      wakeups_(std::move(wakeups)),
      engine_(config, settings_, plan, std::move(selection.devices), counters_, wakeups_.front()),
      cm_(settings_, counters_, log_, std::move(selection.ports)),
      control_(engine_, cm_),
      idleness_(config.ranks_on_node > 1 &&
                static_cast<unsigned>(config.ranks_on_node) > verbs::count_processors()) {
  cm_.group = ibnem_group_hash(config.group);
  cm_.rank = config.rank;
}

Result<std::unique_ptr<Endpoint>> Endpoint::create(const ibnem_config& config,
                                                   const Settings& settings,
                                                   verbs::Selection selection) {
  const std::uint64_t locked_limit = raise_locked_memory_limit();
  auto plan = MemoryPlan::make(settings, locked_limit, selection.devices.size(),
                               selection.ports.size() * connection::CmQp::pinned_bytes());
  if (!plan) return plan.error();
  // Newer kernels keep pinned pages safe across fork by themselves. This fails if another library
  // has registered memory already, and then it is too late for anyone.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0 && config.rank == 0) {
    Log(config.rank, host_name()).say("cannot make fork safe; set RDMAV_FORK_SAFE=1 if it is used");
  }
  std::vector<EventFd> wakeups;
  std::vector<verbs::Locality> localities;
  for (const auto& device : selection.devices) {
    localities.push_back(device->locality());
    auto wakeup = EventFd::create();
    if (!wakeup) return wakeup.error();
    wakeups.push_back(std::move(*wakeup));
  }

  std::unique_ptr<Endpoint> self(
      new Endpoint(config, settings, selection, *plan, std::move(wakeups)));
  if (auto status = self->control_.open_adapters(); !status) {
    return Error{concat("cannot start: ", status.error().message)};
  }
  self->card_ = wire::encode_card(self->cm_.identity());
  const std::string cache = self->start_cache(locked_limit);
  if (settings.verbose && config.rank == 0) self->summarize(selection.passed_over, cache);
  for (unsigned adapter = 0; adapter < self->wakeups_.size(); ++adapter) {
    ServiceThread::Duties duties{[&control = self->control_, adapter](const Wait& woken) {
                                   return control.serve(adapter, woken);
                                 },
                                 [&engine = self->engine_, adapter](TimePoint now) {
                                   return adapter == 0 ? engine.flush_if_due(now) : kNever;
                                 }};
    auto thread = ServiceThread::start(self->wakeups_[adapter], self->log_, localities[adapter],
                                       std::move(duties));
    if (!thread) return thread.error();
    self->threads_.push_back(std::move(*thread));
  }
  return self;
}

std::string Endpoint::start_cache(std::uint64_t locked_limit) {
  memory::RegistrationCache::Limits limits{kMostCachedRegistrations, settings_.regcache_size};
  if (limits.bytes == kAuto) {
    if (may_lock_more_than(locked_limit)) locked_limit = UINT64_MAX;
    limits.bytes = std::min(kDefaultCacheBytes, locked_limit / 2 / engine_.devices().size());
  }
  for (const auto& device : engine_.devices()) {
    limits.entries = std::min<std::size_t>(limits.entries, device->limits().max_mr / 2 + 1);
  }
  auto monitor = limits.bytes != 0 ? memory::UnmapMonitor::shared() : Error{"REGCACHE_SIZE is 0"};
  cache_.emplace(monitor ? *monitor : nullptr, limits, counters_);
  return monitor ? concat("on, up to ", format_bytes(limits.bytes))
                 : concat("off, because ", monitor.error().message);
}

void Endpoint::finalize() {
  control_.with_directory([](Directory& directory) { directory.refuse_new_streams(); });
  engine_.forget_all();
  while (!control_.with_directory([](Directory& directory) { return directory.empty(); })) {
    if (engine_.poll() == Engine::Found::kNothing) std::this_thread::sleep_for(200us);
  }
  if (settings_.stats_dir.empty()) return;
  const LinkFaults faults = control_.with_directory([this](Directory&) { return cm_.faults; });
  if (auto status = write_counters(counters(), faults, settings_.stats_dir, cm_.rank); !status) {
    log_.say(status.error().message);
  }
}

Counters Endpoint::counters() {
  return control_.with_directory([this](Directory&) { return engine_.snapshot(); });
}

Result<Stream*> Endpoint::open(const char* card, int rank, void* context) {
  auto remote = wire::decode_card(card);
  if (!remote) return Error{concat("cannot reach rank ", rank, ": ", remote.error().message)};
  return control_.with_directory(
      [&](Directory& directory) { return &directory.open(*remote, rank, context); });
}

Result<Stream*> Endpoint::connect(const char* card, int tag, void* context) {
  auto remote = wire::decode_card(card);
  if (!remote) return Error{concat("cannot reach that port: ", remote.error().message)};
  return control_.with_directory(
      [&](Directory& directory) { return &directory.connect(*remote, tag, context); });
}

std::shared_ptr<memory::Registration> Endpoint::registered(const void* buffer, std::size_t bytes,
                                                           Use use) {
  if (engine_.refresh_devices(devices_, devices_generation_)) cache_->clear();
  return bytes == 0 ? nullptr : cache_->acquire(buffer, bytes, use, devices_);
}

std::unique_ptr<ibnem_registration> Endpoint::register_source(const void* buffer, std::size_t bytes,
                                                              ibnem_remote_buffer& keys) {
  keys = {reinterpret_cast<std::uintptr_t>(buffer), bytes};
  auto registration = registered(buffer, bytes, Use::kSource);
  if (!registration) return nullptr;
  for (unsigned adapter = 0; adapter < devices_.size(); ++adapter) {
    if (!registration->valid_on(adapter, devices_[adapter].get())) continue;
    keys.adapters |= 1U << adapter;
    keys.rkey[adapter] = registration->region(adapter)->rkey;
  }
  return std::make_unique<ibnem_registration>(ibnem_registration{std::move(registration)});
}

ibnem_status Endpoint::get(Stream& stream, ibnem_op& op, const ibnem_remote_buffer& keys,
                           void* buffer, std::size_t bytes) {
  auto destination = keys.adapters != 0 && bytes <= keys.bytes
                         ? registered(buffer, bytes, Use::kDestination)
                         : nullptr;
  if (!destination) {
    engine_.count_copy_fallback();
    return IBNEM_USE_COPY;
  }
  return engine_.get(
      stream, std::make_unique<Get>(
                  Get{&op, std::move(destination), static_cast<std::byte*>(buffer), bytes, keys}));
}

Duration Endpoint::rest(ibnem_activity activity) {
  Duration sleep{};
  if (activity == IBNEM_TESTING || !settings_.idle_sleep) {
    idleness_.stay_awake();
  } else {
    sleep = idleness_.rest(Clock::now(), activity == IBNEM_WAITING_FOR_MORE);
  }
  if (sleep == Duration{}) sched_yield();
  return sleep;
}

}  // namespace ibnem::transport
