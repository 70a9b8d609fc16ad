#pragma once

#include "flow/idleness.h"
#include "support/live_socket.h"
#include "transport/async_progress.h"
#include "transport/inspector.h"
#include "transport/recorder.h"
#include "verbs/selection.h"

struct ibnem_endpoint {};

namespace ibnem::transport {

// One process's transport, as its calling thread sees it. It owns all the other parts.
class Endpoint : public ibnem_endpoint {
 public:
  static Result<std::unique_ptr<Endpoint>> create(const ibnem_config& config,
                                                  const Settings& settings,
                                                  verbs::Selection selection);
  // Delivers what was sent, closes all streams, and writes the counters.
  void finalize() REQUIRES(calling_thread);

  Result<ibnem_stream*> open(const char* card, int rank, void* context) REQUIRES(calling_thread);
  Result<ibnem_stream*> connect(const char* card, int tag, void* context) REQUIRES(calling_thread);
  void add_name_server(const char* card);
  Registrar& registrar() { return registrar_; }

  // Returns how long the caller should sleep.
  Duration poll(ibnem_activity activity) REQUIRES(calling_thread) {
    const Progress::Found found = progress_.poll();
    if (found == Progress::Found::kNothing && activity != IBNEM_BUSY) {
      return idleness_.spins() ? Duration{} : rest(activity);
    }
    // The probing of peers must not keep a rank awake.
    if (found != Progress::Found::kCompletions || activity == IBNEM_BUSY || !idleness_.sleepy()) {
      idleness_.reset();
    }
    return {};
  }
  void spin() REQUIRES(calling_thread) {
    constexpr unsigned kMostPolls = 256;
    idleness_.reset();
    for (unsigned left = kMostPolls; left > 0 && idleness_.spins(); --left) {
      if (progress_.poll() == Progress::Found::kDeliveries) return;
    }
  }
  void sleep(Duration longest) {
    progress_.sleep(longest);
    if (AsyncProgress* async = async_progress()) async->resume();
  }

  bool start_progress() REQUIRES(calling_thread);
  // Null unless it runs.
  [[nodiscard]] AsyncProgress* async_progress() const { return running_; }
  void stop_progress();

  [[nodiscard]] const std::string& card() const { return card_; }
  std::string card_within(std::size_t room);
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Log& log() const { return log_; }
  Inspector& inspector() { return inspector_; }

 private:
  Endpoint(const ibnem_config& config, Settings settings, verbs::Selection& selection,
           const hca::MemoryPlan& plan, std::vector<EventFd> wakeups, TimerFd watchdog);

  Status start(const std::vector<std::string>& passed_over, int rank);
  void start_reporting() REQUIRES(control_lock);
  Wait serve(unsigned adapter, const Wait& woken);
  Duration rest(ibnem_activity activity) REQUIRES(calling_thread);
  bool has_streams();

  const Settings settings_;
  const Member member_;
  Log log_;
  std::vector<EventFd> wakeups_;  // of the service threads, and last of a caller that sleeps
  stream::Shared shared_;
  hca::HcaSet hcas_;
  stream::StreamTable streams_;
  Progress progress_;
  Control control_;
  Registrar registrar_;
  Inspector inspector_;
  std::optional<LiveSocket> live_;
  std::string card_;
  flow::Idleness idleness_ GUARDED_BY(calling_thread);
  long preemptions_ GUARDED_BY(calling_thread) = 0;
  const bool shares_memory_;
  bool may_start_progress_;
  std::atomic<AsyncProgress*> running_ = nullptr;  // a sleep may overlap its start
  // Last, to be stopped first.
  std::optional<Recorder> recorder_;
  std::vector<std::unique_ptr<ServiceThread>> threads_;
  std::unique_ptr<AsyncProgress> async_;
};

}  // namespace ibnem::transport
