#include "sim/launcher/addresses.h"

#include <endian.h>

#include <algorithm>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

constexpr std::uint64_t kLinkLocalPrefix = 0xfe80'0000'0000'0000;
// Subnets that reuse LIDs meet each group of this many hosts in orders of their own.
constexpr int kShuffledHosts = 4;

Gid make_gid(const Port& port, GidPlan plan) {
  Gid gid{.type = plan.kind % 2 == 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2,
          .present = plan.kind != kEmpty,
          .vlan = plan.vlan};
  const std::uint64_t network = std::uint64_t{plan.vlan} << 8 | port.subnet_index();
  std::uint64_t prefix = plan.kind <= kV2Link ? kLinkLocalPrefix : 0xfd00'0000'0000'0000 | network;
  std::uint64_t interface = kGuidPrefix | 1U << 16 | port.id;
  if (plan.kind == kV1Ipv4 || plan.kind == kV2Ipv4) {
    prefix = 0;
    interface = 0xffff'0a00'0000 + (network << 16 | port.id);
  }
  gid.value.global = {htobe64(prefix), htobe64(interface)};
  return gid;
}

class LidCounters {
 public:
  LidCounters() { next_.fill(2); }

  bool assign(Port& port) {
    // A LID that is unique in the fabric must also clear those that its subnet has reused.
    int& own = next_[port.subnet_index()];
    int& shared = next_.back();
    const int count = 1 << port.attr.lmc;
    const int base = ((port.reuses_lids ? own : std::max(own, shared)) + count - 1) / count * count;
    if (base + count > kLidRange) return false;
    own = base + count;
    if (!port.reuses_lids) shared = own;
    port.attr.lid = base;
    std::fill_n(fabric->lid_owners[port.subnet_index()].begin() + base, count, port.id);
    return true;
  }

 private:
  // The next free LID of each subnet, and last that of the whole fabric.
  std::array<int, kSubnets + 1> next_{};
};

// The place of a port's host in the order in which its subnet manager hands out LIDs.
int turn_of(const Port& port) {
  return port.adapter->host ^ (port.reuses_lids ? port.subnet_index() % kShuffledHosts : 0);
}

// Serves the ports whose turn it is. False if the LIDs run out.
bool assign_turn(int turn, LidCounters& counters) {
  const int first_host = turn - turn % kShuffledHosts;
  for (int host = first_host; host < first_host + kShuffledHosts; ++host) {
    for (Adapter& adapter : fabric->adapters_of(host)) {
      for (Port& port : adapter.fitted_ports()) {
        if (port.roce() || !adapter.present || turn_of(port) != turn) continue;
        if (!counters.assign(port)) return false;
      }
    }
  }
  return true;
}

bool has_all_lids(int host) {
  return std::ranges::all_of(fabric->adapters_of(host), [](Adapter& adapter) {
    return !adapter.present || std::ranges::all_of(adapter.fitted_ports(), [](const Port& port) {
      return port.roce() || port.attr.lid != 0;
    });
  });
}

}  // namespace

void set_gids(Port& port, const std::vector<GidPlan>& plans) {
  port.gids = {};
  port.attr.gid_tbl_len = 2 * (plans.size() > kMaxTableEntries ? kMaxGids : kMaxTableEntries);
  for (std::size_t i = 0; i < plans.size(); ++i) port.gids[i] = make_gid(port, plans[i]);
}

// Linux gives an Ethernet port these GIDs for its link-local address and one IPv4 address.
void set_default_tables(Port& port) {
  port.pkeys = {0xffff};
  port.attr.pkey_tbl_len = port.roce() ? 1 : 2 * kMaxTableEntries;
  if (port.roce()) return set_gids(port, {{kV1Link}, {kV2Link}, {kV1Ipv4}, {kV2Ipv4}});
  set_gids(port, {{kV1Link}});
  port.gids[0].type = IBV_GID_TYPE_IB;
}

void assign_lids() {
  LidCounters counters;
  for (int turn = 0; turn < kMaxHosts && assign_turn(turn, counters);) ++turn;
  fabric->hosts = 0;
  while (fabric->hosts < kMaxHosts && has_all_lids(fabric->hosts)) ++fabric->hosts;
}

}  // namespace ibnem::sim
