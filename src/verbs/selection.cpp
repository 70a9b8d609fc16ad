#include "verbs/selection.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "support/configuration.h"
#include "support/text.h"

namespace ibnem::verbs {
namespace {

struct Candidate {
  std::shared_ptr<Device> device;
  Port port;
};

// "mlx5_1" names mlx5_1:1 but not mlx5_10:1.
bool names_port(std::string_view name, std::string_view port) {
  return name == port || name == port.substr(0, port.rfind(':'));
}

Error no_usable_port(std::string_view cause) {
  return {concat("has no usable InfiniBand or RoCE port: ", cause,
                 ". To run without hardware, start the job under the software adapter: "
                 "ibnem-sim -- mpiexec ...")};
}

std::vector<Candidate> survey(const std::vector<std::string>& names, const Settings& settings,
                              std::vector<std::string>& passed_over) {
  std::vector<Candidate> candidates;
  for (const std::string& name : names) {
    auto device = Device::open(name);
    if (!device) {
      passed_over.push_back(concat(name, ": ", device.error().message));
    } else if ((*device)->context()->device->transport_type != IBV_TRANSPORT_IB ||
               (*device)->limits().max_srq == 0) {
      passed_over.push_back(concat(name, ": it lacks InfiniBand's transports or an SRQ"));
    } else {
      for (int number = 1; number <= (*device)->limits().phys_port_cnt; ++number) {
        candidates.push_back({*device, query_port(**device, number, settings)});
      }
    }
  }
  return candidates;
}

std::vector<std::string> port_names(const std::vector<Candidate>& candidates) {
  std::vector<std::string> names;
  names.reserve(candidates.size());
  for (const Candidate& candidate : candidates) names.push_back(candidate.port.name);
  return names;
}

// Why the settings rule the port out, or nothing.
std::string ruled_out(const Port& port, const DeviceFilter& filter, const Settings& settings) {
  if (!filter.admits(port.name)) return "DEVICES leaves it out";
  if (settings.port != kAuto && settings.port != port.number) return "PORT leaves it out";
  return {};
}

// Reorders the adapters of `best`, which are all ports of one standing. Two processes pair their
// ports by position, so on separate networks every process must keep the kernel's order.
void put_nearest_first(std::span<Candidate> best, unsigned rank_on_node) {
  std::vector<const Device*> adapters;
  std::vector<unsigned> distances;
  for (const Candidate& candidate : best) {
    if (!adapters.empty() && adapters.back() == candidate.device.get()) continue;
    if (!same_network(best.front().port, candidate.port)) return;
    adapters.push_back(candidate.device.get());
    distances.push_back(candidate.device->locality().distance());
  }
  std::vector<Candidate> ordered;
  for (const unsigned index : order_by_distance(distances, rank_on_node)) {
    std::copy_if(best.begin(), best.end(), std::back_inserter(ordered),
                 [&](const Candidate& other) { return other.device.get() == adapters[index]; });
  }
  std::move(ordered.begin(), ordered.end(), best.begin());
}

// Returns why the candidate was left out, or nothing if it was added.
std::string add(Candidate& candidate, const Settings& settings, Selection& selection) {
  Devices& devices = selection.devices;
  std::vector<Port>& ports = selection.ports;
  const std::size_t index =
      std::find(devices.begin(), devices.end(), candidate.device) - devices.begin();
  if (index == std::min<std::uint64_t>(settings.max_adapters, wire::kMaxAdapters)) {
    return concat("MAX_ADAPTERS is ", index);
  }
  const auto siblings = std::count_if(ports.begin(), ports.end(), [index](const Port& port) {
    return port.address.adapter == index;
  });
  if (std::cmp_equal(siblings, settings.max_ports)) return concat("MAX_PORTS is ", siblings);
  // A handshake lists all ports in one datagram, and at the smallest MTU that holds only four.
  const auto tiny = [](const Port& port) {
    return port.address.active && port.address.mtu == IBV_MTU_256;
  };
  const bool cramped = tiny(candidate.port) || std::any_of(ports.begin(), ports.end(), tiny);
  if (ports.size() >= (cramped ? 4 : wire::kMaxPorts)) return "enough ports are in use";
  if (index == devices.size()) devices.push_back(candidate.device);
  candidate.port.address.adapter = index;
  ports.push_back(candidate.port);
  return {};
}

// The sum of the rank's digits in base `count`. Plain rank % count would give one adapter all the
// ranks of a socket when the launcher deals ranks out to the sockets in turn.
unsigned turn_of(unsigned rank, unsigned count) {
  unsigned sum = 0;
  for (; count > 1 && rank != 0; rank /= count) sum += rank % count;
  return sum % count;
}

}  // namespace

DeviceFilter::DeviceFilter(std::string_view setting) : excludes_(setting.starts_with('^')) {
  for (std::string_view name : split(setting, ',')) {
    if (excludes_ && name.starts_with('^')) name = trim(name.substr(1));
    names_.emplace_back(name);
  }
}

bool DeviceFilter::admits(std::string_view port) const {
  const bool listed = std::any_of(names_.begin(), names_.end(),
                                  [&](const std::string& name) { return names_port(name, port); });
  return names_.empty() || listed != excludes_;
}

Status DeviceFilter::check_against(const std::vector<std::string>& ports) const {
  if (excludes_) return {};  // nodes differ, so excluding what is absent is no mistake
  for (const std::string& name : names_) {
    if (std::none_of(ports.begin(), ports.end(),
                     [&](const std::string& port) { return names_port(name, port); })) {
      return Error{concat("there is no ", name, ". The ports here are ", join(ports, ", "))};
    }
  }
  return {};
}

std::vector<unsigned> order_by_distance(const std::vector<unsigned>& distances,
                                        unsigned rank_on_node) {
  std::vector<unsigned> order(distances.size());
  std::iota(order.begin(), order.end(), 0);
  const auto nearer = [&](unsigned a, unsigned b) { return distances[a] < distances[b]; };
  std::stable_sort(order.begin(), order.end(), nearer);
  for (auto first = order.begin(); first != order.end();) {
    const auto last = std::upper_bound(first, order.end(), *first, nearer);
    std::rotate(first, first + turn_of(rank_on_node, last - first), last);
    first = last;
  }
  return order;
}

Result<Selection> select_ports(const Settings& settings, unsigned rank_on_node) {
  auto names = list_devices();
  if (!names) return no_usable_port(names.error().message);
  Selection selection;
  std::vector<Candidate> candidates = survey(*names, settings, selection.passed_over);
  if (candidates.empty()) return no_usable_port(join(selection.passed_over, "; "));
  const DeviceFilter filter(settings.devices);
  if (auto status = filter.check_against(port_names(candidates)); !status) {
    return Error{concat("cannot use ", kSettingPrefix, "DEVICES: ", status.error().message, ".")};
  }

  const auto standing = [&](const Candidate& candidate) {
    const Port& port = candidate.port;
    return std::tuple(!ruled_out(port, filter, settings).empty(), !port.address.active,
                      port.address.ethernet);
  };
  const auto better = [&](const auto& a, const auto& b) { return standing(a) < standing(b); };
  std::stable_sort(candidates.begin(), candidates.end(), better);
  if (settings.nearest_first) {
    const auto end = std::upper_bound(candidates.begin(), candidates.end(), candidates[0], better);
    put_nearest_first({candidates.begin(), end}, rank_on_node);
  }

  const auto consider = [&](Candidate& candidate) -> std::string {
    const Port& port = candidate.port;
    if (std::string why = ruled_out(port, filter, settings); !why.empty()) return why;
    if (selection.ports.empty()) {
      if (!port.address.active) return port.trouble;
    } else if (!filter.lists_choice() &&
               port.address.ethernet != selection.ports.front().address.ethernet) {
      return port.address.active ? "InfiniBand is preferred to Ethernet" : port.trouble;
    }
    return add(candidate, settings, selection);
  };
  for (Candidate& candidate : candidates) {
    const std::string why = consider(candidate);
    if (!why.empty()) selection.passed_over.push_back(concat(candidate.port.name, ": ", why));
  }
  if (selection.ports.empty()) return no_usable_port(join(selection.passed_over, "; "));
  return selection;
}

void reject_absent_aliases(Configuration& configuration) {
  const Settings& settings = configuration.settings();
  if (!configuration.from_alias("DEVICES") && !configuration.from_alias("PORT")) return;
  auto names = list_devices();
  if (!names) return;
  std::vector<std::string> unopened;
  const std::vector<Candidate> candidates = survey(*names, settings, unopened);
  if (candidates.empty()) return;
  if (auto status = DeviceFilter(settings.devices).check_against(port_names(candidates)); !status) {
    configuration.reject_alias("DEVICES", status.error().message);
  }
  const DeviceFilter filter(settings.devices);
  const auto wanted = [&](const Candidate& one) {
    return ruled_out(one.port, filter, settings).empty();
  };
  if (std::none_of(candidates.begin(), candidates.end(), wanted)) {
    configuration.reject_alias("PORT", concat("no adapter in use has it. The ports here are ",
                                              join(port_names(candidates), ", ")));
  }
}

}  // namespace ibnem::verbs
