// Adapters, their ports and addresses, and where a packet sent along a path comes out.
#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <optional>

#include "sim/fabric/arena.h"
#include "sim/fabric/sync.h"
#include "sim/fabric/usage.h"

namespace ibnem::sim {

inline constexpr int kMaxHosts = 1024;
inline constexpr int kMaxHcas = 16;
inline constexpr int kMaxPorts = 4;
// GID and partition key tables have twice as many entries, so that a fault has room to move them.
inline constexpr int kMaxTableEntries = 8;
// Only a port that is given more than kMaxTableEntries GIDs gets the longer table.
inline constexpr int kMaxGids = 16;
inline constexpr int kMaxBondMembers = 4;
// Ports get LIDs below this, and a lid-change fault adds it.
inline constexpr int kLidRange = 0x6000;
inline constexpr int kMaxSge = 30;
inline constexpr std::uint32_t kFirstQpNumber = 0x40;
inline constexpr int kNoSubnet = -1;
inline constexpr int kSubnets = 256;

struct LaneSpeed {
  const char* name;
  int megabits;
};
// By the number of their bit in `active_speed_ex`, with the rates that sysfs gives them.
inline constexpr std::array<LaneSpeed, 9> kLaneSpeeds{{{"SDR", 2500},
                                                       {"DDR", 5000},
                                                       {"QDR", 10000},
                                                       {"FDR10", 10000},
                                                       {"FDR", 14000},
                                                       {"EDR", 25000},
                                                       {"HDR", 50000},
                                                       {"NDR", 100000},
                                                       {"XDR", 200000}}};

enum Resource { kPds, kMrs, kCqs, kQps, kSrqs, kAhs, kResourceKinds };

struct Adapter;
struct QueuePair;

struct Gid {
  ibv_gid value;
  ibv_gid_type type;
  bool present;
  std::uint8_t vlan;  // 0 for untagged frames

  [[nodiscard]] bool link_local() const { return value.raw[0] == 0xfe; }
  [[nodiscard]] bool ipv4() const { return value.raw[0] == 0 && value.raw[10] == 0xff; }
};

bool same_gid(const ibv_gid& a, const ibv_gid& b);

struct Port {
  Ref<Adapter> adapter;
  std::uint8_t number;
  // Unique in the fabric. It ends each of the port's GIDs, which is how they are routed.
  std::uint16_t id;
  int subnet;
  // It has the addresses of its subnet, yet nobody hears it.
  bool isolated;
  bool noisy;
  bool has_router;
  // Its subnet hands out LIDs with no regard to the others.
  bool reuses_lids;
  std::uint8_t speed;  // an index into kLaneSpeeds
  std::uint8_t bond_members;
  // As configured. The accessors below add the effect of faults.
  ibv_port_attr attr;
  std::array<Gid, kMaxGids> gids;
  std::array<std::uint16_t, kMaxTableEntries> pkeys;

  std::atomic<std::uint32_t> outages;
  std::atomic<bool> lid_moved;
  std::atomic<bool> gids_moved;
  std::atomic<bool> pkeys_moved;
  std::atomic<std::uint64_t> bytes_sent;
  std::atomic<std::uint64_t> bytes_received;
  std::atomic<std::uint64_t> sending_pairs;
  std::array<std::atomic<std::uint64_t>, kMaxBondMembers> member_bytes_sent;

  [[nodiscard]] bool roce() const { return attr.link_layer == IBV_LINK_LAYER_ETHERNET; }
  [[nodiscard]] bool active() const;
  [[nodiscard]] bool reaches_others() const { return subnet != kNoSubnet && !isolated; }
  [[nodiscard]] bool needs_grh() const {
    return roce() || (attr.flags & IBV_QPF_GRH_REQUIRED) != 0;
  }
  [[nodiscard]] std::uint8_t subnet_index() const { return subnet & 0xff; }
  [[nodiscard]] int lanes() const;
  [[nodiscard]] int megabits() const { return lanes() * kLaneSpeeds[speed].megabits; }
  [[nodiscard]] std::uint16_t lid() const { return attr.lid + (lid_moved ? kLidRange : 0); }
  [[nodiscard]] std::uint16_t path_bits_mask() const { return (1U << attr.lmc) - 1; }
  // Null for an empty entry.
  [[nodiscard]] const Gid* gid(int index) const;
  // -1 if the port has no such GID. Its VLANs all have the same link-local one.
  [[nodiscard]] int find_gid(const ibv_gid& value, ibv_gid_type type,
                             std::optional<std::uint8_t> vlan = {}) const;
  // 0 for an empty entry.
  [[nodiscard]] std::uint16_t pkey(int index) const;
};

// Where drivers differ. All zeros is the most obliging one.
struct Driver {
  Time command_time;
  Time resolve_timeout;
  bool lacks_ud;
  bool lacks_reset;
  bool lacks_send_ops;
  bool refuses_silently;
  bool pins_queues;
  bool renumbers_qps;
  bool may_be_single_threaded;
};

struct Adapter {
  bool present;
  // Its host lists its adapters in a seeded order.
  bool shuffled;
  int host;
  int index;
  std::array<char, IBV_SYSFS_NAME_MAX> name;
  ibv_device_attr attr;
  std::uint32_t max_inline_data;
  std::uint64_t memlock;  // bytes per process, or one of the two values below
  bool query_all_attributes;
  int comp_vectors;
  Driver driver;
  std::array<Port, kMaxPorts> ports;

  std::atomic<bool> failed;
  std::atomic<bool> removed;
  bool opened;
  // When the firmware will have run the commands that are queued.
  std::atomic<Time> busy_until;
  std::atomic<std::uint32_t> first_qp_number;
  std::array<int, kResourceKinds> in_use;
  // Indexes into Fabric::queue_pairs, by queue pair number less `first_qp_number`.
  Ref<std::atomic<std::uint32_t>> qp_slots;
  int lowest_free_qp;
  Lock atomics;
  Usage usage;

  static constexpr std::uint64_t kUnlimited = ~std::uint64_t{0};
  static constexpr std::uint64_t kFollowRlimit = kUnlimited - 1;

  [[nodiscard]] bool listed() const { return present && !removed; }
  // Null if there is no such port.
  Port* port(std::uint32_t number) {
    return number >= 1 && number <= attr.phys_port_cnt ? &ports[number - 1] : nullptr;
  }
  std::span<Port> fitted_ports() { return {ports.data(), attr.phys_port_cnt}; }
  // Unlocked, so the caller must lock the result and look at it again.
  QueuePair* find_qp(std::uint32_t number);
};

// An address vector, with the source GID that its index named when it was loaded.
struct Path {
  ibv_ah_attr address;
  Gid source;
  std::uint16_t pkey_index;
  std::uint8_t timeout;
};

// Checks `address` as the kernel does and loads it into `path`. Returns an errno value, which
// is ETIMEDOUT if a neighbour did not answer.
int load_address(Adapter& adapter, const ibv_ah_attr& address, Path& path);

struct Route {
  Port* from;
  Port* to;  // null if packets get lost on the way
  // The two ends as the fabric tells paths apart: a LID in the low 16 bits, and more above.
  std::uint32_t source;
  std::uint32_t destination;
  std::uint16_t pkey;
  std::uint32_t largest_packet;
};

// Valid until Fabric::topology_revision changes.
Route find_route(Adapter& adapter, const Path& path);

// Two keys match if they name one partition and at least one is a full member of it.
inline bool pkeys_match(std::uint16_t a, std::uint16_t b) {
  return (a & 0x7fff) != 0 && (a & 0x7fff) == (b & 0x7fff) && ((a | b) & 0x8000) != 0;
}

inline std::uint32_t mtu_bytes(ibv_mtu mtu) {
  return 128U << mtu;
}

}  // namespace ibnem::sim
