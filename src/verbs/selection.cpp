#include "verbs/selection.h"

#include <hwloc.h>

#include <algorithm>
#include <thread>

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

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text += concat(text.empty() ? "" : separator, part);
  return text;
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

// Returns why the candidate was left out, or nothing if it was added.
std::string add(Candidate& candidate, Selection& selection) {
  // A handshake lists all ports in one datagram, and at the smallest MTU that holds only four.
  const auto tiny = [](const Port& port) {
    return port.address.active && port.address.mtu == IBV_MTU_256;
  };
  const bool cramped =
      tiny(candidate.port) || std::any_of(selection.ports.begin(), selection.ports.end(), tiny);
  if (selection.ports.size() >= (cramped ? 4 : kMaxPorts)) return "enough ports are in use";
  Devices& devices = selection.devices;
  const std::size_t index =
      std::find(devices.begin(), devices.end(), candidate.device) - devices.begin();
  if (index == kMaxAdapters) return concat("a process uses at most ", kMaxAdapters, " adapters");
  if (index == devices.size()) devices.push_back(candidate.device);
  candidate.port.address.adapter = index;
  selection.ports.push_back(candidate.port);
  return {};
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

Failure DeviceFilter::check_against(const std::vector<std::string>& ports) const {
  if (excludes_) return {};  // nodes differ, so excluding what is absent is no mistake
  for (const std::string& name : names_) {
    if (std::none_of(ports.begin(), ports.end(),
                     [&](const std::string& port) { return names_port(name, port); })) {
      return Error{concat("cannot use ", kSettingPrefix, "DEVICES: there is no ", name,
                          ". The ports here are ", join(ports, ", "), ".")};
    }
  }
  return {};
}

Result<Selection> select_ports(const Settings& settings) {
  auto names = list_devices();
  if (!names) return no_usable_port(names.error().message);
  Selection selection;
  std::vector<Candidate> candidates = survey(*names, settings, selection.passed_over);
  if (candidates.empty()) return no_usable_port(join(selection.passed_over, "; "));

  const DeviceFilter filter(settings.devices);
  std::vector<std::string> present;
  present.reserve(candidates.size());
  for (const Candidate& candidate : candidates) present.push_back(candidate.port.name);
  if (auto failure = filter.check_against(present)) return *failure;

  const auto preference = [&](const Candidate& candidate) {
    const Port& port = candidate.port;
    return std::tuple(!filter.admits(port.name), !port.address.active, port.address.ethernet);
  };
  std::stable_sort(candidates.begin(), candidates.end(),
                   [&](const auto& a, const auto& b) { return preference(a) < preference(b); });
  for (Candidate& candidate : candidates) {
    const Port& port = candidate.port;
    std::string why;
    if (!filter.admits(port.name)) {
      why = "DEVICES leaves it out";
    } else if (selection.ports.empty() && !port.address.active) {
      why = port.trouble;
    } else if (!selection.ports.empty() && !filter.lists_choice() &&
               port.address.ethernet != selection.ports.front().address.ethernet) {
      why = port.address.active ? "InfiniBand is preferred to Ethernet" : port.trouble;
    } else {
      why = add(candidate, selection);
    }
    if (!why.empty()) selection.passed_over.push_back(concat(port.name, ": ", why));
  }
  if (selection.ports.empty()) return no_usable_port(join(selection.passed_over, "; "));
  return selection;
}

unsigned count_processors() {
  hwloc_topology_t raw = nullptr;
  if (hwloc_topology_init(&raw) != 0) return std::thread::hardware_concurrency();
  const std::unique_ptr<hwloc_topology, Destroyer<hwloc_topology_destroy>> topology(raw);
  if (hwloc_topology_set_all_types_filter(raw, HWLOC_TYPE_FILTER_KEEP_NONE) != 0 ||
      hwloc_topology_load(raw) != 0) {
    return std::thread::hardware_concurrency();
  }
  return hwloc_get_nbobjs_by_type(raw, HWLOC_OBJ_PU);
}

}  // namespace ibnem::verbs
