#pragma once

#include "flow/idleness.h"
#include "memory/registration_cache.h"
#include "transport/control.h"
#include "verbs/selection.h"

struct ibnem_endpoint {};

struct ibnem_registration {
  std::shared_ptr<ibnem::memory::Registration> registration;
};

namespace ibnem::transport {

// One process's transport, as its calling thread sees it.
class Endpoint : public ibnem_endpoint {
 public:
  static Result<std::unique_ptr<Endpoint>> create(const ibnem_config& config,
                                                  const Settings& settings,
                                                  verbs::Selection selection);
  // Delivers what was sent, closes all streams, and writes the counters.
  void finalize();

  Result<Stream*> open(const char* card, int rank, void* context);
  Result<Stream*> connect(const char* card, int tag, void* context);
  std::unique_ptr<ibnem_registration> register_source(const void* buffer, std::size_t bytes,
                                                      ibnem_remote_buffer& keys);
  ibnem_status get(Stream& stream, ibnem_op& op, const ibnem_remote_buffer& keys, void* buffer,
                   std::size_t bytes);
  // Returns how long the caller should sleep.
  Duration poll(ibnem_activity activity) {
    const Engine::Found found = engine_.poll();
    if (found == Engine::Found::kNothing && activity != IBNEM_BUSY) {
      return idleness_.spins() ? Duration{} : rest(activity);
    }
    // The probing of peers must not keep a rank awake.
    if (found != Engine::Found::kCompletions || activity == IBNEM_BUSY || !idleness_.sleepy()) {
      idleness_.reset();
    }
    return {};
  }
  void spin() {
    constexpr unsigned kMostPolls = 256;
    idleness_.reset();
    for (unsigned left = kMostPolls; left > 0 && idleness_.spins(); --left) {
      if (engine_.poll() == Engine::Found::kDeliveries) return;
    }
  }
  void sleep(Duration longest) { engine_.sleep(longest); }

  [[nodiscard]] const std::string& card() const { return card_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const Log& log() const { return log_; }
  Counters counters();

 private:
  Endpoint(const ibnem_config& config, Settings settings, verbs::Selection& selection,
           const MemoryPlan& plan, std::vector<EventFd> wakeups);

  Duration rest(ibnem_activity activity);
  // Returns what it did, for the summary.
  std::string start_cache(std::uint64_t locked_limit);
  void summarize(const std::vector<std::string>& passed_over, const std::string& cache) const;
  std::shared_ptr<memory::Registration> registered(const void* buffer, std::size_t bytes,
                                                   memory::RegistrationCache::Use use);

  const Settings settings_;
  Counters counters_{};
  Log log_;
  std::vector<EventFd> wakeups_;  // of the service threads
  Engine engine_;
  connection::ConnectionManager cm_;
  Control control_;

  // The calling thread's alone.
  verbs::Devices devices_;
  unsigned devices_generation_ = 0;
  std::optional<memory::RegistrationCache> cache_;
  std::string card_;
  flow::Idleness idleness_;

  std::vector<std::unique_ptr<ServiceThread>> threads_;  // last, to be stopped first
};

}  // namespace ibnem::transport
