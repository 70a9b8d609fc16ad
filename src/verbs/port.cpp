#include "verbs/port.h"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "support/text.h"

namespace ibnem::verbs {
namespace {

std::uint16_t gigabits(const ibv_port_attr& attributes) {
  // Both attributes are one-bit masks.
  constexpr std::array kLanes{1, 4, 8, 12, 2};
  constexpr std::array kLaneSpeeds{2, 4, 8, 10, 14, 25, 50, 100};
  const auto width = static_cast<std::size_t>(std::countr_zero(attributes.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(attributes.active_speed));
  return width < kLanes.size() && speed < kLaneSpeeds.size() ? kLanes[width] * kLaneSpeeds[speed]
                                                             : 1;
}

Status choose_gid(const Device& device, int table_length, std::uint64_t wanted, Port& port) {
  std::optional<ibv_gid_entry> best;
  // On InfiniBand the first entry is the port's own.
  if (wanted == kAuto && !port.address.ethernet) wanted = 0;
  for (std::uint32_t index = 0; index < std::min<std::uint32_t>(table_length, 256); ++index) {
    ibv_gid_entry entry{};
    if (wanted != kAuto && wanted != index) continue;
    if (ibv_query_gid_ex(device.context(), port.number, index, &entry, 0) != 0) continue;  // vacant
    if (!best || gid_rank(entry) < gid_rank(*best)) best = entry;
  }
  if (!best) {
    return Error{wanted == kAuto ? "it has no GID; give its network interface an address"
                                 : concat("it has no GID at index ", wanted)};
  }
  port.gid_index = best->gid_index;
  std::memcpy(port.address.gid.data(), best->gid.raw, port.address.gid.size());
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
  return {};
}

Status fill(const Device& device, const Settings& settings, Port& port) {
  ibv_port_attr attributes{};
  if (auto status =
          check(ibv_query_port(device.context(), port.number, &attributes), "ibv_query_port");
      !status) {
    return status;
  }
  wire::PortAddress& address = port.address;
  address.ethernet = attributes.link_layer == IBV_LINK_LAYER_ETHERNET;
  address.needs_grh = address.ethernet || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  address.lid = attributes.lid;
  address.lmc = address.ethernet ? 0 : attributes.lmc;
  address.mtu = std::clamp(attributes.active_mtu, IBV_MTU_256, IBV_MTU_4096);
  if (settings.mtu != 0) address.mtu = std::min<std::uint64_t>(address.mtu, settings.mtu);
  address.gigabits = gigabits(attributes);
  // Soft-RoCE claims the capability, but Linux migrates on InfiniBand only.
  address.migrates = settings.apm && !address.ethernet &&
                     (device.limits().device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) != 0;
  port.manager_lid = attributes.sm_lid;
  port.max_message = attributes.max_msg_sz;

  Status gid = choose_gid(device, attributes.gid_tbl_len, settings.gid_index, port);
  Status pkey = choose_pkey(device, attributes.pkey_tbl_len, settings.pkey, port);
  if (attributes.state != IBV_PORT_ACTIVE) {
    return Error{attributes.state == IBV_PORT_DOWN
                     ? "its link is down"
                     : "it is not active; check that a subnet manager is running"};
  }
  return gid ? pkey : gid;
}

bool is_ipv4(const std::uint8_t* gid) {
  constexpr std::array<std::uint8_t, 12> kMappedIpv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  return std::equal(kMappedIpv4.begin(), kMappedIpv4.end(), gid);
}

}  // namespace

bool same_network(const Port& a, const Port& b) {
  // A GID carries no netmask, so IPv4 is taken to have the usual /24.
  const auto& gid = a.address.gid;
  const std::size_t prefix_bytes = is_ipv4(gid.data()) ? 15 : 8;
  return a.address.ethernet == b.address.ethernet && a.manager_lid == b.manager_lid &&
         std::equal(gid.begin(), gid.begin() + prefix_bytes, b.address.gid.begin());
}

int gid_rank(const ibv_gid_entry& entry) {
  const std::uint8_t* gid = entry.gid.raw;
  const bool ipv4 = is_ipv4(gid);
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

Port query_port(const Device& device, std::uint8_t number, const Settings& settings) {
  Port port;
  port.name = concat(device.name(), ":", number);
  port.number = number;
  port.service_level = settings.service_level;
  port.traffic_class = settings.traffic_class;
  if (const auto status = fill(device, settings, port); !status)
    port.trouble = status.error().message;
  port.address.active = port.trouble.empty();
  return port;
}

std::string describe(const Port& port) {
  const wire::PortAddress& address = port.address;
  if (!address.active) return concat("kept in reserve, since ", port.trouble);
  return concat(address.ethernet ? concat("RoCE, GID index ", port.gid_index)
                                 : concat("InfiniBand, LID ", address.lid, ", LMC ", address.lmc),
                ", ", address.gigabits, " Gb/s, MTU ", 128 << address.mtu, ", key index ",
                port.pkey_index);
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
  if (local.address.needs_grh || remote.needs_grh) {
    vector.is_global = 1;
    std::memcpy(vector.grh.dgid.raw, remote.gid.data(), remote.gid.size());
    vector.grh.sgid_index = local.gid_index;
    vector.grh.traffic_class = local.traffic_class;
    vector.grh.hop_limit = 64;
  }
  return vector;
}

}  // namespace ibnem::verbs
