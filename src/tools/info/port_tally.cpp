#include "tools/info/port_tally.h"

#include <algorithm>

#include "support/text.h"
#include "wire/identity.h"

namespace ibnem::info {

void PortTally::add(const Record& record) {
  const std::string& host = record.member.host;
  for (const PortRecord& port : record.ports) {
    Entry& entry = entries_[{host, port.name}];
    PortSum& sum = entry.sum;
    if (record.time_ms >= entry.latest_ms) {
      entry.latest_ms = record.time_ms;
      sum.guid = port.guid;
      sum.active = port.active;
      sum.gigabits = port.gigabits;
    }
    sum.bytes.sent += port.bytes.sent;
    sum.bytes.read += port.bytes.read;
    sum.faults += port.faults;
    if (port.flaps != 0) entry.sightings.push_back({record.time_ms, record.started_ms, port.flaps});
  }
  for (const auto& [link, faults] : record.links) {
    const auto parts = split(link, '/');
    entries_[{host, std::string(parts[0])}].sum.faults_by_host[std::string(parts[2])] += faults;
  }
}

// All the processes of a host see the same flap. So this takes the most that can be summed over
// processes whose lives do not overlap.
std::uint64_t PortTally::count_flaps(std::vector<Sighting> sightings) {
  std::sort(sightings.begin(), sightings.end());
  std::vector<std::uint64_t> best{0};  // among the first so many
  for (auto next = sightings.begin(); next != sightings.end(); ++next) {
    const auto overlapping = std::partition_point(
        sightings.begin(), next, [&](const auto& one) { return one.until_ms < next->from_ms; });
    best.push_back(std::max(best.back(), best[overlapping - sightings.begin()] + next->flaps));
  }
  return best.back();
}

std::vector<PortSum> PortTally::sums() const {
  std::vector<PortSum> all;
  for (const auto& [place, entry] : entries_) {
    PortSum& sum = all.emplace_back(entry.sum);
    std::tie(sum.host, sum.name) = place;
    sum.flaps = count_flaps(entry.sightings);
  }
  return all;
}

// Both ends report a link. So the bad port has about as many faults as all its peers together.
std::vector<const PortSum*> find_suspects(const std::vector<PortSum>& ports) {
  std::vector<const PortSum*> ranked;
  for (const PortSum& port : ports) {
    if (port.faults != 0 || port.flaps != 0) ranked.push_back(&port);
  }
  // A flap is the port's own, where a fault may be either end's.
  std::stable_sort(ranked.begin(), ranked.end(), [](const PortSum* a, const PortSum* b) {
    return std::pair(a->faults + 2 * a->flaps, a->flaps) >
           std::pair(b->faults + 2 * b->flaps, b->flaps);
  });
  std::map<std::string, const PortSum*> blamed;  // by host, as its peers name it
  std::vector<const PortSum*> suspects;
  for (const PortSum* port : ranked) {
    const auto explained = [&](const auto& link) {
      const auto other = blamed.find(link.first);
      return other != blamed.end() &&
             (other->second->flaps != 0 || other->second->faults_by_host.size() > 1);
    };
    const auto& links = port->faults_by_host;
    if (port->flaps == 0 && std::all_of(links.begin(), links.end(), explained)) continue;
    suspects.push_back(port);
    blamed.emplace(wire::tidy_host_name(port->host), port);
  }
  return suspects;
}

std::vector<SlowPort> find_slow_ports(const std::vector<PortSum>& ports) {
  std::map<std::string, std::vector<std::uint64_t>> speeds;  // by name
  for (const PortSum& port : ports) {
    if (port.active) speeds[port.name].push_back(port.gigabits);
  }
  for (auto& [name, all] : speeds) std::sort(all.begin(), all.end());
  std::vector<SlowPort> slow;
  for (const PortSum& port : ports) {
    if (!port.active) continue;
    const std::vector<std::uint64_t>& all = speeds[port.name];
    const std::uint64_t usual = all[all.size() / 2];
    if (usual != 0 && port.gigabits <= usual / 2) slow.push_back({&port, usual});
  }
  return slow;
}

}  // namespace ibnem::info
