#include "transport/async_progress.h"

#include <poll.h>

namespace ibnem::transport {
namespace {

// After so many looks in a row the thread pauses, so that an application that waits for MPICH's
// lock gets it.
constexpr unsigned kMostLooksInARow = 16;

void become_calling_thread() ASSUMES(calling_thread) {}

}  // namespace

AsyncProgress::AsyncProgress(stream::Shared& shared, Progress& progress, bool deaf, EventFd wakeup,
                             TimerFd timer)
    : shared_(shared),
      progress_(progress),
      wakeup_(std::move(wakeup)),
      timer_(std::move(timer)),
      pace_(deaf) {}

Result<std::unique_ptr<AsyncProgress>> AsyncProgress::start(stream::Shared& shared,
                                                            Progress& progress, bool deaf) {
  auto wakeup = EventFd::create();
  if (!wakeup) return wakeup.error();
  auto timer = TimerFd::create();
  if (!timer) return timer.error();
  std::unique_ptr<AsyncProgress> self(
      new AsyncProgress(shared, progress, deaf, std::move(*wakeup), std::move(*timer)));
  auto thread = Thread::start("ibnem-progress", [async = self.get()] { async->run(); });
  if (!thread) return thread.error();
  self->thread_ = std::move(*thread);
  return self;
}

AsyncProgress::~AsyncProgress() {
  stopping_ = true;
  wakeup_.signal();
  thread_.join();
  const DataGuard guard(shared_.mutex);
  progress_.listener = nullptr;
}

void AsyncProgress::demand(ibnem_demand demand) {
  const DataGuard guard(shared_.mutex);
  demand_ = demand;
  new_work_ = demand == IBNEM_EVERYTHING;
  if (demand_ > covered_) start_ticking();
}

void AsyncProgress::resume() {
  const DataGuard guard(shared_.mutex);
  if (demand_ > covered_) start_ticking();
}

void AsyncProgress::start_ticking() {
  covered_ = IBNEM_EVERYTHING;
  progress_.listener = nullptr;
  timer_.set(pace_.tick());
}

void AsyncProgress::run() {
  while (!stopping_) {
    std::array<pollfd, 2> sources{{{wakeup_.fd(), POLLIN, 0}, {timer_.fd(), POLLIN, 0}}};
    if (poll(sources.data(), sources.size(), -1) < 0) continue;
    const bool by_event = sources[0].revents != 0;
    if (by_event) wakeup_.clear();
    if (sources[1].revents != 0 && !timer_.take_expiry() && !by_event) continue;
    // Whoever has the lock is polling. To wait for it would take the core from that thread, again
    // and again while it posts a long transfer.
    if (!by_event && shared_.mutex.looks_held()) {
      timer_.set(Pace::kLongestTick);
      continue;
    }
    {
      const DataGuard guard(shared_.mutex);
      ++shared_.counters.progress_wakeups;
    }
    try {
      unsigned looks = 0;
      while (!stopping_ && plan(look(), by_event, ++looks < kMostLooksInARow)) continue;
    } catch (const std::bad_alloc&) {
      timer_.set(1s);
    }
  }
}

std::uint64_t AsyncProgress::arrivals() const {
  const Counters& counters = shared_.counters;
  return counters.packets_received + counters.rdma_reads + counters.rdma_writes;
}

AsyncProgress::Pace::Found AsyncProgress::look() {
  bool worked = false;
  std::uint64_t before = 0;
  {
    const DataGuard guard(shared_.mutex);
    progress_.listener = nullptr;
    covered_ = IBNEM_EVERYTHING;
    new_work_ = false;
    if (demand_ == IBNEM_NOTHING) return Pace::Found::kInsideMpi;
    worked = progress_.has_upcalls();
    before = arrivals();
  }
  if (!shared_.upcalls.enter()) return Pace::Found::kInsideMpi;
  become_calling_thread();
  const bool polled = shared_.polls != polls_;
  worked = shared_.upcalls.advance() || worked;
  polls_ = shared_.polls;
  shared_.upcalls.leave();
  const DataGuard guard(shared_.mutex);
  if (worked || arrivals() != before) return Pace::Found::kWork;
  return polled ? Pace::Found::kJustLeft : Pace::Found::kAway;
}

bool AsyncProgress::plan(Pace::Found found, bool by_event, bool may_go_on) {
  const DataGuard guard(shared_.mutex);
  const Pace::Plan next = pace_.next(found, by_event || demand_ == IBNEM_EVERYTHING);
  if (demand_ == IBNEM_NOTHING || progress_.asleep()) {
    covered_ = IBNEM_NOTHING;
    return false;
  }
  if (next.events == Pace::Events::kNone || new_work_) {
    start_ticking();
    return false;
  }
  const bool answers_only = next.events == Pace::Events::kSolicited;
  progress_.arm(answers_only);
  // A program that is busy with puts and gets always has one that has just finished.
  if (answers_only ? progress_.has_urgent_upcalls() : progress_.has_upcalls()) {
    if (!answers_only && may_go_on) return true;
    start_ticking();
    return false;
  }
  progress_.listener = &wakeup_;
  covered_ = IBNEM_ANSWERS;
  if (next.timer) timer_.set(*next.timer);
  return false;
}

}  // namespace ibnem::transport
