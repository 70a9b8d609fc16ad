#pragma once

#include <bitset>

#include "connection/directory.h"
#include "connection/ud_channel.h"
#include "transport/housekeeping.h"
#include "transport/service_thread.h"

namespace ibnem::transport {

// Answers one adapter's events and datagrams, and repairs its ports, its queues and the adapter
// itself. Only that adapter's service thread runs it, since only it sleeps on the descriptors that
// a repair replaces.
class HcaWatcher {
 public:
  struct Parts {
    hca::HcaSet& hcas;
    Housekeeping& housekeeping;
    connection::UdChannel& channel;
    connection::ConnectionManager& cm;
    connection::Directory& directory;
  };

  HcaWatcher(hca::Hca& hca, const Parts& parts);

  Status open() REQUIRES(control_lock);
  // Returns when it must look again, though no event has come.
  TimePoint serve(const Wait& woken, TimePoint now) REQUIRES(control_lock);
  void add_sources(Wait& wait) const REQUIRES(control_lock);

 private:
  void read_events(TimePoint now) REQUIRES(control_lock);
  void on_link_event(int number, bool down, TimePoint now) REQUIRES(control_lock);
  void on_cq_error(const ibv_cq* cq) REQUIRES(control_lock);
  void on_qp_event(ibv_event_type type, verbs::QueuePair& qp) REQUIRES(control_lock);
  void receive_datagrams(unsigned port, TimePoint now) REQUIRES(control_lock);

  void repair(TimePoint now) REQUIRES(control_lock);
  [[nodiscard]] bool ailing() const REQUIRES(control_lock);
  void repair_cm_qp(unsigned port) REQUIRES(control_lock);
  Status open_cm_qp(unsigned port) REQUIRES(control_lock);
  void take_out_of_use(TimePoint now) REQUIRES(control_lock);
  void put_back_in_use(TimePoint now) REQUIRES(control_lock);
  void refresh_ports() REQUIRES(control_lock);

  hca::Hca& hca_;
  Parts parts_;
  Log link_log_;  // with a burst of its own, which leaves the streams theirs
  std::bitset<wire::kMaxPorts> link_down_;
  std::vector<unsigned> ports_;  // the adapter's, among the process's
  std::bitset<wire::kMaxPorts> cm_cq_failed_;
  std::bitset<wire::kMaxPorts> was_active_;
  TimePoint next_check_ = kNever;
  Duration check_interval_{};
  bool had_queues_ = false;  // when it failed
  bool device_failed_ = false;
  bool ports_changed_ = false;
};

}  // namespace ibnem::transport
