#include "tools/info/link_health.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include "support/text.h"

namespace ibnem::info {
namespace {

// InfiniBand's slowest link of the usual four lanes.
constexpr std::uint64_t kFourLanesOfSdr = 8;

// Those that a bad cable raises and congestion does not. The last is mlx5's, on RoCE.
constexpr std::array kErrorCounters{"counters/symbol_error",
                                    "counters/link_error_recovery",
                                    "counters/link_downed",
                                    "counters/port_rcv_errors",
                                    "counters/port_rcv_remote_physical_errors",
                                    "counters/local_link_integrity_errors",
                                    "counters/excessive_buffer_overrun_errors",
                                    "hw_counters/rx_icrc_encapsulated"};

std::optional<std::uint64_t> read_count(const std::string& path) {
  std::uint64_t count = 0;
  return std::ifstream(path) >> count ? std::optional(count) : std::nullopt;
}

// Fellows are the active ports of the same model of adapter, on the same kind of network. Several
// that share a lower speed are most likely a network of their own.
const verbs::Port* faster_fellow(const verbs::Selection& selection, const verbs::Port& port) {
  const auto kind = [&](const verbs::Port& one) {
    const ibv_device_attr& limits = selection.devices[one.address.adapter]->limits();
    return std::tuple(limits.vendor_id, limits.vendor_part_id, one.address.ethernet,
                      one.address.members);
  };
  const verbs::Port* faster = nullptr;
  for (const verbs::Port& other : selection.ports) {
    if (&other == &port || !other.address.active || kind(other) != kind(port)) continue;
    if (other.address.gigabits == port.address.gigabits) return nullptr;
    if (faster == nullptr && other.address.gigabits > port.address.gigabits) faster = &other;
  }
  return faster;
}

}  // namespace

std::vector<Finding> check_speeds(const Node& node) {
  const std::uint64_t least = node.configuration.settings().min_gigabits;
  std::vector<Finding> findings;
  for (const verbs::Port& port : node.selection.ports) {
    if (!port.address.active) continue;
    const std::uint64_t gigabits = port.address.gigabits;
    std::string standard;
    if (gigabits < least) {
      standard = concat("MIN_GIGABITS asks for ", least);
    } else if (const verbs::Port* fellow = faster_fellow(node.selection, port)) {
      standard = concat(fellow->name, " runs at ", fellow->address.gigabits);
    } else if (!port.address.ethernet && gigabits < kFourLanesOfSdr) {
      standard = "it has lost lanes";
    } else {
      continue;
    }
    findings.push_back({Finding::kWarning, concat("port ", port.name),
                        concat("it runs at ", gigabits, " Gb/s, and ", standard,
                               ". If its link has trained down, reseat or replace the cable.")});
  }
  return findings;
}

ErrorWatch::ErrorWatch(const verbs::Selection& selection) {
  for (const verbs::Port& port : selection.ports) {
    const std::string folder = verbs::sysfs_folder(*selection.devices[port.address.adapter], port);
    for (const char* counter : kErrorCounters) {
      const std::string path = concat(folder, "/", counter);
      if (const auto count = read_count(path)) readings_.push_back({port.name, path, *count});
    }
  }
}

std::vector<Finding> ErrorWatch::finish() const {
  if (!readings_.empty()) std::this_thread::sleep_until(began_ + 1s);
  std::vector<Finding> findings;
  for (const Reading& before : readings_) {
    const std::uint64_t count = read_count(before.path).value_or(0);
    if (count <= before.count) continue;
    findings.push_back(
        {Finding::kWarning, concat("port ", before.port),
         concat("its ", split(before.path, '/').back(), " rose from ", before.count, " to ", count,
                " during this check. Clean, reseat or replace the cable.")});
  }
  return findings;
}

}  // namespace ibnem::info
