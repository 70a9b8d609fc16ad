#include "transport/endpoint.h"

#include <sched.h>

#include <thread>

#include "support/text.h"
#include "transport/summary.h"

namespace ibnem::transport {

Endpoint::Endpoint(const ibnem_config& config, Settings settings, verbs::Selection& selection,
                   const hca::MemoryPlan& plan, std::vector<EventFd> wakeups, TimerFd watchdog)
    : settings_(std::move(settings)),
      member_(member_of(config)),
      log_(member_, settings_.syslog),
      wakeups_(std::move(wakeups)),
      shared_(config, settings_, plan.send, wakeups_.front()),
      hcas_(std::move(selection.devices), settings_, plan, config.rank_on_node,
            config.ranks_on_node, shared_.mutex, shared_.send_pool, wakeups_),
      streams_(shared_),
      progress_(streams_, hcas_, std::move(watchdog), wakeups_.back()),
      control_(config, settings_, log_, std::move(selection.ports), streams_, hcas_, progress_,
               wakeups_.front()),
      registrar_(hcas_, settings_, config.ranks_on_node),
      inspector_(member_, control_, shared_, hcas_, progress_, registrar_),
      idleness_(config.ranks_on_node > 1 &&
                static_cast<unsigned>(config.ranks_on_node) > verbs::count_processors()),
      shares_memory_(config.shares_memory != 0),
      may_start_progress_(settings_.progress) {}

Result<std::unique_ptr<Endpoint>> Endpoint::create(const ibnem_config& config,
                                                   const Settings& settings,
                                                   verbs::Selection selection) {
  const std::uint64_t locked_limit = raise_locked_memory_limit();
  auto plan = hca::MemoryPlan::make(settings, locked_limit, selection);
  if (!plan) return plan.error();
  // Newer kernels keep pinned pages safe across fork by themselves. This fails if another library
  // has registered memory already, and then it is too late for anyone.
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0 && config.rank == 0) {
    Log(member_of(config), settings.syslog)
        .say("cannot make fork safe; set RDMAV_FORK_SAFE=1 if it is used");
  }
  std::vector<EventFd> wakeups;
  while (wakeups.size() <= selection.devices.size()) {
    auto wakeup = EventFd::create();
    if (!wakeup) return wakeup.error();
    wakeups.push_back(std::move(*wakeup));
  }
  auto watchdog = TimerFd::create();
  if (!watchdog) return watchdog.error();
  std::unique_ptr<Endpoint> self(
      new Endpoint(config, settings, selection, *plan, std::move(wakeups), std::move(*watchdog)));
  if (auto status = self->start(selection.passed_over, config.rank); !status) return status.error();
  return self;
}

Status Endpoint::start(const std::vector<std::string>& passed_over, int rank) {
  const ControlGuard guard(control_.mutex);
  if (auto status = control_.open_adapters(); !status) {
    return Error{concat("cannot start: ", status.error().message), status.error().code};
  }
  card_ = wire::encode_card(control_.cm.identity());
  control_.directory.names.on_card_written();
  if (rank == 0) {
    const DataGuard data(shared_.mutex);
    if (auto warning = describe_lowered_srq(settings_, hcas_[0].srq.level)) log_.say(*warning);
    if (settings_.verbose) {
      log_.say(summarize({settings_, control_.cm.ports(), passed_over, registrar_.cache_state(),
                          hcas_.plan(), hcas_[0].srq.level, control_.cm.places}));
    }
  }
  start_reporting();
  for (unsigned adapter = 0; adapter < hcas_.size(); ++adapter) {
    ServiceThread::Duties duties{
        [this, adapter](const Wait& woken) { return serve(adapter, woken); },
        [this, adapter](TimePoint now) {
          return adapter == 0 ? control_.flush_if_due(now) : kNever;
        }};
    auto thread = ServiceThread::start(wakeups_[adapter], log_, hcas_[adapter].device()->locality(),
                                       std::move(duties));
    if (!thread) return thread.error();
    threads_.push_back(std::move(*thread));
  }
  return {};
}

// A job can do without either.
void Endpoint::start_reporting() {
  if (member_.size != 0) {
    if (auto socket = LiveSocket::open()) {
      live_.emplace(std::move(*socket));
    } else if (member_.rank == 0) {
      log_.say(concat("cannot be seen by ibnem-info --live: ", socket.error().message));
    }
  }
  if (settings_.stats_dir.empty()) return;
  recorder_.emplace(settings_, member_, log_, [this] { return inspector_.record(); });
  if (settings_.stats_interval == 0) return;
  if (auto requests = recorder_->start(std::chrono::seconds(settings_.stats_interval))) {
    control_.cm.write_requests = *requests;
  } else {
    log_.say(concat("writes its counters only at the end: ", requests.error().message));
  }
}

Wait Endpoint::serve(unsigned adapter, const Wait& woken) {
  Wait wait = control_.serve(adapter, woken);
  if (adapter != 0 || !live_) return wait;
  const auto report = [this] {
    return encode_live_report(inspector_.record(), inspector_.activity());
  };
  if (!woken.fired(live_->fd()) || live_->answer(report)) {
    wait.add(live_->fd());
  } else {
    wait.deadline = std::min(wait.deadline, Clock::now() + 10ms);
  }
  return wait;
}

bool Endpoint::start_progress() {
  if (!may_start_progress_) return running_ != nullptr;
  may_start_progress_ = false;
  auto started = AsyncProgress::start(shared_, progress_, shares_memory_);
  if (!started) {
    log_.say(concat("makes progress only inside MPI calls: ", started.error().message));
    return false;
  }
  async_ = std::move(*started);
  running_ = async_.get();
  return true;
}

void Endpoint::stop_progress() {
  running_ = nullptr;
  async_.reset();
  may_start_progress_ = false;
}

std::string Endpoint::card_within(std::size_t room) {
  const ControlGuard guard(control_.mutex);
  return wire::encode_card(control_.cm.identity(), std::min(room, wire::kMaxCard));
}

bool Endpoint::has_streams() {
  const ControlGuard guard(control_.mutex);
  return !control_.directory.empty();
}

void Endpoint::finalize() {
  stop_progress();
  {
    const ControlGuard guard(control_.mutex);
    control_.directory.refuse_new_streams();
    const DataGuard data(shared_.mutex);
    streams_.forget_all();
  }
  while (has_streams()) {
    if (progress_.poll() == Progress::Found::kNothing) std::this_thread::sleep_for(200us);
  }
  if (recorder_) recorder_->finalize();
}

Result<ibnem_stream*> Endpoint::open(const char* card, int rank, void* context) {
  auto remote = wire::decode_card(card);
  if (!remote) return Error{concat("cannot reach rank ", rank, ": ", remote.error().message)};
  const ControlGuard guard(control_.mutex);
  return &control_.directory.open(*remote, rank, context, Clock::now());
}

Result<ibnem_stream*> Endpoint::connect(const char* card, int tag, void* context) {
  auto remote = wire::decode_card(card);
  if (!remote) return Error{concat("cannot reach that port: ", remote.error().message)};
  const ControlGuard guard(control_.mutex);
  return &control_.directory.connect(*remote, tag, context, Clock::now());
}

void Endpoint::add_name_server(const char* card) {
  auto server = wire::decode_card(card);
  if (!server) return;  // a send to that rank will say what is wrong
  const ControlGuard guard(control_.mutex);
  control_.directory.names.add_server(*server);
  const DataGuard data(shared_.mutex);
  shared_.wakeup.request();
}

Duration Endpoint::rest(ibnem_activity activity) {
  const TimePoint now = Clock::now();
  progress_.run_timers(now);
  Duration sleep{};
  if (activity == IBNEM_TESTING || !settings_.idle_sleep) {
    idleness_.stay_awake();
  } else {
    sleep = idleness_.rest(now, activity == IBNEM_WAITING_FOR_MORE);
  }
  if (sleep != Duration{}) return sleep;
  sched_yield();
  if (idleness_.learns_from_yields()) {
    const long preemptions = count_preemptions();
    idleness_.on_yield(std::exchange(preemptions_, preemptions) != preemptions);
  }
  return {};
}

}  // namespace ibnem::transport
