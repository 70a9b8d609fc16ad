#include "verbs/selection.h"

#include <algorithm>
#include <cerrno>
#include <numeric>
#include <utility>

#include "support/configuration.h"
#include "support/text.h"
#include "verbs/completion_queue.h"
#include "verbs/queue_pair.h"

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

Error no_usable_port(std::string_view cause, bool may_pass = false) {
  return {concat("has no usable InfiniBand or RoCE port: ", cause,
                 ". To run without hardware, start the job under the software adapter: "
                 "ibnem-sim -- mpiexec ..."),
          may_pass ? ENETDOWN : 0};
}

// For messages. An adapter whose ports sysfs does not list goes by its own name.
std::vector<std::string> ports_of(const std::vector<std::string>& adapters) {
  std::vector<std::string> names;
  for (const std::string& adapter : adapters) {
    const unsigned count = count_ports(adapter);
    if (count == 0) names.push_back(adapter);
    for (unsigned port = 1; port <= count; ++port) names.push_back(concat(adapter, ":", port));
  }
  return names;
}

// Handshakes need UD, and no attribute tells whether a driver has it.
Status try_datagrams(const std::shared_ptr<Device>& device) {
  auto queue = CompletionQueue::create(device, 2);
  if (!queue) return queue.error();
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = (*queue)->get();
  wanted.cap = {1, 1, 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  auto qp = QueuePair::create(device, wanted);
  return qp ? Status{} : qp.error();
}

std::vector<Candidate> survey(const std::vector<std::string>& names, const DeviceFilter& filter,
                              const Settings& settings, std::vector<std::string>& passed_over,
                              bool& resetting) {
  std::vector<Candidate> candidates;
  for (const std::string& name : names) {
    if (!filter.admits_some_of(name)) {
      for (const std::string& port : ports_of({name})) {
        passed_over.push_back(concat(port, ": DEVICES leaves it out"));
      }
      continue;
    }
    auto device = Device::open(name);
    if (!device) {
      passed_over.push_back(concat(name, ": ", device.error().message));
      resetting = resetting || device.error().code == EIO;
    } else if ((*device)->context()->device->transport_type != IBV_TRANSPORT_IB) {
      passed_over.push_back(concat(name, ": it lacks InfiniBand's transports"));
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

// Fails if DEVICES names things to use, and none of them is here.
Status check_devices(const std::vector<std::string>& names, const std::vector<Candidate>& admitted,
                     const Settings& settings) {
  const DeviceFilter filter(settings.devices);
  if (filter.check_against(port_names(admitted))) return {};
  return filter.check_against(ports_of(names));
}

// Why the settings rule the port out, or nothing.
std::string ruled_out(const Port& port, const DeviceFilter& filter, const Settings& settings) {
  if (!filter.admits(port.name)) return "DEVICES leaves it out";
  if (settings.port != kAuto && settings.port != port.number) return "PORT leaves it out";
  return {};
}

// Reorders the adapters of `best`, which are all ports of one standing.
void put_nearest_first(std::span<Candidate> best, unsigned rank_on_node) {
  std::vector<const Device*> adapters;
  std::vector<unsigned> distances;
  for (const Candidate& candidate : best) {
    if (!adapters.empty() && adapters.back() == candidate.device.get()) continue;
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
  if (siblings != 0 && candidate.device->limits().max_srq == 0) {
    return "an adapter with no SRQ is used through one port";
  }
  if (ports.size() == wire::kMaxPorts) return concat(ports.size(), " ports are in use");
  if (index == devices.size()) {
    if (auto status = try_datagrams(candidate.device); !status) {
      return concat("it cannot make a UD queue pair (", status.error().message, ")");
    }
    devices.push_back(candidate.device);
  }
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

bool DeviceFilter::admits_some_of(std::string_view adapter) const {
  if (excludes_) return std::find(names_.begin(), names_.end(), adapter) == names_.end();
  return names_.empty() || std::any_of(names_.begin(), names_.end(), [&](const std::string& name) {
           return names_port(adapter, name);
         });
}

Status DeviceFilter::check_against(const std::vector<std::string>& ports) const {
  // Nodes differ, so it is no mistake to exclude what is absent, or to list more than is here.
  const auto admitted = [&](const std::string& port) { return admits(port); };
  if (excludes_ || names_.empty() || std::any_of(ports.begin(), ports.end(), admitted)) return {};
  return Error{
      concat("there is no ", join(names_, " or "), ". The ports here are ", join(ports, ", "))};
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
  const DeviceFilter filter(settings.devices);
  bool may_pass = false;
  std::vector<Candidate> candidates =
      survey(*names, filter, settings, selection.passed_over, may_pass);
  if (auto status = check_devices(*names, candidates, settings); !status) {
    return Error{concat("cannot use ", kSettingPrefix, "DEVICES: ", status.error().message, ".")};
  }

  if (candidates.empty()) return no_usable_port(join(selection.passed_over, "; "), may_pass);

  const auto standing = [&](const Candidate& candidate) {
    const Port& port = candidate.port;
    return std::tuple(!ruled_out(port, filter, settings).empty(), !port.address.active,
                      port.address.active ? -port.address.gigabits : 0, port.address.lacks_srq,
                      port.address.ethernet);
  };
  const auto better = [&](const auto& a, const auto& b) { return standing(a) < standing(b); };
  std::stable_sort(candidates.begin(), candidates.end(), better);
  for (auto first = candidates.begin(); settings.nearest_first && first != candidates.end();) {
    const auto last = std::upper_bound(first, candidates.end(), *first, better);
    put_nearest_first({first, last}, rank_on_node);
    first = last;
  }

  const auto consider = [&](Candidate& candidate) -> std::string {
    const Port& port = candidate.port;
    if (std::string why = ruled_out(port, filter, settings); !why.empty()) return why;
    may_pass = may_pass || port.training;
    if (selection.ports.empty() && !port.address.active) return port.trouble;
    return add(candidate, settings, selection);
  };
  for (Candidate& candidate : candidates) {
    const std::string why = consider(candidate);
    if (!why.empty()) selection.passed_over.push_back(concat(candidate.port.name, ": ", why));
  }
  if (selection.ports.empty()) return no_usable_port(join(selection.passed_over, "; "), may_pass);
  return selection;
}

void reject_absent_aliases(Configuration& configuration) {
  const Settings& settings = configuration.settings();
  if (!configuration.from_alias("DEVICES") && !configuration.from_alias("PORT")) return;
  auto names = list_devices();
  if (!names) return;
  std::vector<std::string> unopened;
  bool resetting = false;
  const auto admitted = [&] {
    return survey(*names, DeviceFilter(settings.devices), settings, unopened, resetting);
  };
  if (auto status = check_devices(*names, admitted(), settings); !status) {
    configuration.reject_alias("DEVICES", status.error().message);
  }
  const std::vector<Candidate> candidates = admitted();
  if (candidates.empty()) return;
  const DeviceFilter filter(settings.devices);
  const auto wanted = [&](const Candidate& one) {
    return ruled_out(one.port, filter, settings).empty();
  };
  if (std::none_of(candidates.begin(), candidates.end(), wanted)) {
    configuration.reject_alias("PORT", concat("no adapter in use has it. The ports here are ",
                                              join(ports_of(*names), ", ")));
  }
}

}  // namespace ibnem::verbs
