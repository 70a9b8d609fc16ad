#pragma once

#include <memory>
#include <string>
#include <vector>

#include "verbs/handles.h"
#include "verbs/locality.h"
#include "verbs/pin_budget.h"
#include "wire/port_address.h"

namespace ibnem::verbs {

// An open adapter. Everything created on it holds a share, so it is closed last.
class Device {
 public:
  static Result<std::shared_ptr<Device>> open(const std::string& name);

  // For what is made on it from now on.
  struct Tuning {
    bool relaxed_ordering = false;
    unsigned rank_on_node = 0;          // spreads a node's interrupts over the completion vectors
    int ranks_on_node = 1;              // which share max_qp
    std::shared_ptr<PinBudget> budget;  // of all adapters; null for none
  };
  Tuning tuning;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] const ibv_device_attr& limits() const { return limits_; }
  [[nodiscard]] const Locality& locality() const { return locality_; }
  [[nodiscard]] int queue_pairs() const { return queue_pairs_; }
  // max_qp is the adapter's, so each of the node's ranks keeps to its part of it.
  [[nodiscard]] int qp_share() const;
  [[nodiscard]] int spare_queue_pairs() const { return qp_share() - queue_pairs_; }

 private:
  friend class DeviceQp;

  std::string name_;
  Context context_;
  ProtectionDomain domain_;
  ibv_device_attr limits_{};
  Locality locality_;
  int queue_pairs_ = 0;
};

// A process's adapters, by index. One that has failed is null until it is back.
using Devices = std::vector<std::shared_ptr<Device>>;

// The names of this node's adapters, or why there are none.
Result<std::vector<std::string>> list_devices();
// As sysfs has it, which takes no opening. 0 if it does not say.
unsigned count_ports(const std::string& name);
// Why libibverbs lists no adapter, given where /sys and /dev are.
Error explain_absence(const std::string& sys, const std::string& dev);

// Asks that fresh pages lie near the first of `devices` that is not null.
void attract_pages(const Devices& devices, void* start, std::size_t bytes);

}  // namespace ibnem::verbs
