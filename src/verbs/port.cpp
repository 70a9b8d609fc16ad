#include "verbs/port.h"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <utility>
#include <vector>

#include "support/text.h"
#include "wire/port_list.h"

namespace ibnem::verbs {
namespace {

// DSCP 26 with ECN, as UCX has it, which many sites' switches put in the lossless queue.
constexpr std::uint8_t kRoceTrafficClass = 106;
constexpr unsigned kMostMembers = 16;

// The first word of a file in sysfs, or nothing.
template <typename T>
T read_word(const std::string& path) {
  T word{};
  std::ifstream(path) >> word;
  return word;
}

// How many links carry a RoCE port's traffic. The kernel counts them only for 802.3ad, so any other
// bond passes for one link.
std::uint8_t bond_members(const Device& device, const Port& port) {
  auto interface = read_word<std::string>(
      concat(sysfs_folder(device, port), "/gid_attrs/ndevs/", port.gid_indexes[0]));
  const auto members_of = [](std::string_view name) {
    return read_word<unsigned>(concat("/sys/class/net/", name, "/bonding/ad_num_ports"));
  };
  // By custom, a VLAN's interface is its parent's name, a dot and a number.
  const unsigned members =
      std::max(members_of(interface), members_of(interface.substr(0, interface.rfind('.'))));
  return std::clamp(members, 1U, kMostMembers);
}

std::uint16_t gigabits(const ibv_port_attr& attributes) {
  // Both attributes are one-bit masks.
  constexpr std::array kLanes{1, 4, 8, 12, 2};
  constexpr std::array kLaneSpeeds{2, 4, 8, 10, 14, 25, 50, 100};
  const auto width = static_cast<std::size_t>(std::countr_zero(attributes.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(attributes.active_speed));
  return width < kLanes.size() && speed < kLaneSpeeds.size() ? kLanes[width] * kLaneSpeeds[speed]
                                                             : 1;
}

wire::Gid to_gid(const ibv_gid_entry& entry) {
  wire::Gid gid{.roce_v1 = entry.gid_type == IBV_GID_TYPE_ROCE_V1};
  std::memcpy(gid.bytes.data(), entry.gid.raw, gid.bytes.size());
  return gid;
}

// Which of them reaches a peer depends on that peer, so a RoCE port offers all that it can.
Status list_gids(const Device& device, int table_length, std::uint64_t wanted, Port& port) {
  // On InfiniBand the first entry is the port's own.
  if (wanted == kAuto && !port.address.ethernet) wanted = 0;
  std::vector<ibv_gid_entry> entries;
  for (std::uint32_t index = 0; index < std::min<std::uint32_t>(table_length, 256); ++index) {
    ibv_gid_entry entry{};
    if (wanted != kAuto && wanted != index) continue;
    if (ibv_query_gid_ex(device.context(), port.number, index, &entry, 0) != 0) continue;  // vacant
    entries.push_back(entry);
  }
  if (entries.empty()) {
    return Error{wanted == kAuto ? "it has no GID; give its network interface an address"
                                 : concat("it has no GID at index ", wanted)};
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](const auto& a, const auto& b) { return gid_rank(a) < gid_rank(b); });
  std::vector<wire::Gid>& gids = port.address.gids;
  std::transform(entries.begin(), entries.end(), std::back_inserter(gids), to_gid);
  gids.resize(wire::gids_that_fit(gids));
  for (std::size_t i = 0; i < gids.size(); ++i) port.gid_indexes[i] = entries[i].gid_index;
  return {};
}

Status choose_pkey(const Device& device, int table_length, std::uint64_t wanted, Port& port) {
  std::vector<std::uint16_t> table;
  for (int index = 0; index < table_length; ++index) {
    __be16 key = 0;
    if (auto status =
            check(ibv_query_pkey(device.context(), port.number, index, &key), "ibv_query_pkey");
        !status) {
      return status;
    }
    table.push_back(be16toh(key));
    if (wanted == kAuto && table.back() > kFullMember) break;  // each query is a file read
  }
  const auto index = choose_pkey_index(table, wanted);
  if (!index) {
    return Error{wanted == kAuto ? "it is a member of no partition"
                                 : concat("it is not a member of partition ", format_hex(wanted))};
  }
  port.pkey_index = *index;
  port.pkey = table[*index];
  return {};
}

std::uint64_t guid_of(const Device& device, const Port& port) {
  ibv_gid_entry own{};
  const bool has_own =
      !port.address.ethernet && ibv_query_gid_ex(device.context(), port.number, 0, &own, 0) == 0;
  return be64toh(has_own ? own.gid.global.interface_id : device.limits().node_guid);
}

Status fill(const Device& device, const Settings& settings, Port& port) {
  ibv_port_attr attributes{};
  if (auto status =
          check(ibv_query_port(device.context(), port.number, &attributes), "ibv_query_port");
      !status) {
    port.training = status.error().code == EIO;
    return status;
  }
  wire::PortAddress& address = port.address;
  address.ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  address.needs_grh = address.ethernet || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  address.lid = attributes.lid;
  address.lmc = address.ethernet ? 0 : attributes.lmc;
  address.mtu = std::clamp(attributes.active_mtu, IBV_MTU_256, IBV_MTU_4096);
  if (settings.mtu != 0) address.mtu = std::min<std::uint64_t>(address.mtu, settings.mtu);
  // active_speed has no bit for XDR, and says NDR. The rate in sysfs needs no newer headers.
  address.gigabits = std::max(
      gigabits(attributes), read_word<std::uint16_t>(concat(sysfs_folder(device, port), "/rate")));
  // Soft-RoCE claims the capability, but Linux migrates on InfiniBand only.
  address.migrates = settings.apm && !address.ethernet &&
                     (device.limits().device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) != 0;
  address.lacks_srq = device.limits().max_srq == 0;
  address.manager_lid = address.ethernet ? 0 : attributes.sm_lid;
  if (settings.traffic_class == kAuto)
    port.traffic_class = address.ethernet ? kRoceTrafficClass : 0;
  port.max_message = attributes.max_msg_sz;
  port.guid = guid_of(device, port);

  Status gid = list_gids(device, attributes.gid_tbl_len, settings.gid_index, port);
  Status pkey = choose_pkey(device, attributes.pkey_tbl_len, settings.pkey, port);
  port.training = attributes.state != IBV_PORT_ACTIVE;
  if (port.training) {
    return Error{attributes.state == IBV_PORT_DOWN
                     ? "its link is down"
                     : "it is not active; check that a subnet manager is running"};
  }
  if (gid && address.ethernet) {
    address.members = bond_members(device, port);
    address.gigabits *= address.members;  // a bond reports the speed of one member
  }
  return gid ? pkey : gid;
}

}  // namespace

std::string sysfs_folder(const Device& device, const Port& port) {
  return concat(device.context()->device->ibdev_path, "/ports/", port.number);
}

int gid_rank(const ibv_gid_entry& entry) {
  const std::uint8_t* gid = entry.gid.raw;
  const bool ipv4 = to_gid(entry).family() == wire::Gid::Family::kIpv4;
  const bool link_local =
      ipv4 ? gid[12] == 169 && gid[13] == 254 : gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 0 : 4) + (link_local ? 2 : 0) + (ipv4 ? 0 : 1);
}

std::optional<std::uint16_t> choose_pkey_index(std::span<const std::uint16_t> table,
                                               std::uint64_t wanted) {
  std::optional<std::uint16_t> limited;
  for (std::size_t index = 0; index < table.size(); ++index) {
    const std::uint16_t partition = table[index] & ~kFullMember;
    if (partition == 0 || (wanted != kAuto && partition != (wanted & ~kFullMember))) continue;
    if ((table[index] & kFullMember) != 0) return index;
    if (!limited) limited = index;
  }
  return limited;
}

std::uint8_t label_of(std::string_view port_name) {
  // A run of digits counts as one number, whose weight is odd, so each value gives another label.
  unsigned label = 0;
  unsigned number = 0;
  for (const char letter : port_name) {
    if (letter >= '0' && letter <= '9') {
      number = number * 10 + (letter - '0');
    } else {
      label = (label + std::exchange(number, 0)) * 31 + static_cast<unsigned char>(letter);
    }
  }
  return label + number * 64 * 31;  // a port counts as 64 adapters
}

Port query_port(const Device& device, std::uint8_t number, const Settings& settings) {
  Port port;
  port.name = concat(device.name(), ":", number);
  port.number = number;
  port.address.label = label_of(port.name);
  port.service_level = settings.service_level;
  port.traffic_class = settings.traffic_class;
  if (const auto status = fill(device, settings, port); !status) {
    port.trouble = status.error().message;
  }
  port.address.active = port.trouble.empty();
  return port;
}

std::string describe(const Port& port) {
  const wire::PortAddress& address = port.address;
  if (!address.active) return concat("kept in reserve, since ", port.trouble);
  return concat(address.ethernet ? concat("RoCE, GID index ", port.gid_indexes[0])
                                 : concat("InfiniBand, LID ", address.lid, ", LMC ", address.lmc),
                ", ", address.gigabits, " Gb/s",
                address.members > 1 ? concat(" over ", address.members, " bonded links") : "",
                ", MTU ", 128 << address.mtu, ", key index ", port.pkey_index);
}

ibv_ah_attr address_vector(const Port& local, std::uint8_t local_bits,
                           const wire::PortAddress& remote, std::uint8_t remote_bits) {
  ibv_ah_attr vector{};
  vector.port_num = local.number;
  vector.sl = local.service_level;
  if (!local.address.ethernet) {
    vector.dlid = remote.lid + remote_bits;
    vector.src_path_bits = local_bits;
  }
  const std::size_t source = local.address.ethernet ? local_bits : 0;
  const std::size_t target = local.address.ethernet ? remote_bits : 0;
  if (source >= local.address.gids.size() || target >= remote.gids.size()) return vector;
  const wire::Gid& gid = remote.gids[target];
  // A router between InfiniBand subnets goes by the GRH.
  const bool other_subnet = gid.bytes_in_common(local.address.gids[source]) < 8;
  if (local.address.needs_grh || remote.needs_grh || other_subnet) {
    vector.is_global = 1;
    std::memcpy(vector.grh.dgid.raw, gid.bytes.data(), gid.bytes.size());
    vector.grh.sgid_index = local.gid_indexes[source];
    vector.grh.traffic_class = local.traffic_class;
    vector.grh.hop_limit = 64;
  }
  return vector;
}

}  // namespace ibnem::verbs
