// The GIDs and LIDs of ports.
#pragma once

#include <vector>

#include "sim/fabric/topology.h"

namespace ibnem::sim {

// A locally administered identifier, since the adapter has no vendor.
inline constexpr std::uint64_t kGuidPrefix = 0x0200'0000'0000'0000;
// A VLAN's number goes into the first byte of its IPv4 addresses, which must stay below 127.
inline constexpr int kMaxVlan = 100;

enum GidKind { kEmpty, kV1Link, kV2Link, kV1Ipv4, kV2Ipv4, kV1Ipv6, kV2Ipv6 };

struct GidPlan {
  GidKind kind;
  std::uint8_t vlan = 0;
};

// The port's link layer and subnet must be settled.
void set_gids(Port& port, const std::vector<GidPlan>& plans);
void set_default_tables(Port& port);

// Hosts for which no LIDs are left are dropped from the fabric.
void assign_lids();

}  // namespace ibnem::sim
