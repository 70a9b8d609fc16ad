#pragma once

#include "flow/async_pace.h"
#include "support/log.h"
#include "support/thread.h"
#include "transport/progress.h"

namespace ibnem::transport {

// The progress thread, which polls in the place of an application that is outside MPI.
// include/ibnem/ibnem.h says what the calls do.
class AsyncProgress {
 public:
  static Result<std::unique_ptr<AsyncProgress>> start(stream::Shared& shared, Progress& progress,
                                                      bool deaf);
  ~AsyncProgress();

  void demand(ibnem_demand demand) EXCLUDES(data_lock);
  // The thread does not look at an application that sleeps, so this must follow each sleep.
  void resume() EXCLUDES(data_lock);

 private:
  using Pace = flow::AsyncPace;

  AsyncProgress(stream::Shared& shared, Progress& progress, bool deaf, EventFd wakeup,
                TimerFd timer);

  void run();
  Pace::Found look() EXCLUDES(data_lock);
  [[nodiscard]] std::uint64_t arrivals() const REQUIRES(data_lock);
  // Returns whether there is more to do at once.
  bool plan(Pace::Found found, bool by_event, bool may_go_on) EXCLUDES(data_lock);
  void start_ticking() REQUIRES(data_lock);

  stream::Shared& shared_;
  Progress& progress_;
  const EventFd wakeup_;
  const TimerFd timer_;
  Pace pace_ GUARDED_BY(data_lock);
  ibnem_demand demand_ GUARDED_BY(data_lock) = IBNEM_NOTHING;
  // The most that the thread will see to with no further word.
  ibnem_demand covered_ GUARDED_BY(data_lock) = IBNEM_NOTHING;
  bool new_work_ GUARDED_BY(data_lock) = false;  // since the present look began
  std::uint32_t polls_ = 0;                      // when the last look ended
  std::atomic<bool> stopping_ = false;
  Thread thread_;
};

}  // namespace ibnem::transport
