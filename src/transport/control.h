#pragma once

#include <array>
#include <mutex>

#include "transport/directory.h"
#include "transport/service_thread.h"

namespace ibnem::transport {

// Everything that is not the data path: handshakes, timers, events and repairs. The service
// threads run it, one at a time under the control lock, so it may make calls that block.
class Control {
 public:
  Control(Engine& engine, connection::ConnectionManager& cm)
      : engine_(engine), cm_(cm), directory_(engine, cm) {}

  // Before the service threads start.
  Status open_adapters();
  // One turn of an adapter's service thread. The first adapter's also keeps the timers.
  Wait serve(unsigned adapter, const Wait& woken);

  // Runs `use` on the directory, under the control lock.
  template <typename Use>
  decltype(auto) with_directory(Use use) {
    const std::lock_guard lock(mutex_);
    return use(directory_);
  }

 private:
  struct Health {
    bool device_failed = false;
    bool ports_changed = false;
    TimePoint next_check{};
  };

  void receive_datagrams(unsigned port, TimePoint now);
  void add_sources(const Adapter& adapter, Wait& wait);
  [[nodiscard]] std::vector<unsigned> ports_of(const Adapter& adapter) const;

  // repair.cpp
  void read_events(Adapter& adapter, TimePoint now);
  void on_queue_error(Adapter& adapter, const ibv_cq* queue);
  void on_qp_event(ibv_event_type type, verbs::QueuePair& pair);
  void repair(Adapter& adapter, TimePoint now);
  void take_out_of_use(Adapter& adapter, TimePoint now);
  void put_back_in_use(Adapter& adapter, TimePoint now);
  void refresh_ports(const Adapter& adapter, TimePoint now);

  Engine& engine_;
  connection::ConnectionManager& cm_;
  std::mutex mutex_;
  Directory directory_;
  std::array<Health, verbs::kMaxAdapters> health_;
  std::bitset<verbs::kMaxPorts> cm_qps_failed_;

  TimePoint next_tick_{};
};

}  // namespace ibnem::transport
