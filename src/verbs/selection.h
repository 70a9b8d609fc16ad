// Which of the node's adapters and ports a process uses.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "verbs/port.h"

namespace ibnem {
class Configuration;
}

namespace ibnem::verbs {

// The DEVICES setting.
class DeviceFilter {
 public:
  explicit DeviceFilter(std::string_view setting);

  [[nodiscard]] bool admits(std::string_view port) const;
  // False if it can admit no port of that adapter, which then need not be opened.
  [[nodiscard]] bool admits_some_of(std::string_view adapter) const;
  // True if the user listed the ports to use, rather than none or those to avoid.
  [[nodiscard]] bool lists_choice() const { return !excludes_ && !names_.empty(); }
  // Fails if the list names something to use that is not among `ports`.
  Status check_against(const std::vector<std::string>& ports) const;

 private:
  bool excludes_ = false;
  std::vector<std::string> names_;
};

struct Selection {
  Devices devices;
  std::vector<Port> ports;               // the fastest first, and last those that are down
  std::vector<std::string> passed_over;  // "mlx5_1:1: why"
};

// Every port that the settings allow, since only a peer shows which of them are of use.
// `rank_on_node` spreads a node's processes over adapters that are equally near.
// An error's code is ENETDOWN if a port is down or an adapter is resetting, which may pass.
Result<Selection> select_ports(const Settings& settings, unsigned rank_on_node);

// MVAPICH2 job scripts travel between clusters, so where one names an adapter or a port that is
// not here, that variable is ignored with a warning.
void reject_absent_aliases(Configuration& configuration);

// The indexes of `distances`, the nearest first. Those that are equally near take turns by rank.
std::vector<unsigned> order_by_distance(const std::vector<unsigned>& distances,
                                        unsigned rank_on_node);

}  // namespace ibnem::verbs
