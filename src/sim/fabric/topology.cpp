#include "sim/fabric/topology.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

constexpr std::uint32_t kFirstRoceEnd = 0x10000;

Port* port_by_id(std::uint32_t id) {
  if (id / kMaxPorts >= fabric->adapters.size()) return nullptr;
  Adapter& adapter = fabric->adapters[id / kMaxPorts];
  return adapter.present ? adapter.port(id % kMaxPorts + 1) : nullptr;
}

Port* port_by_gid(const ibv_gid& gid) {
  return port_by_id(gid.raw[14] << 8 | gid.raw[15]);
}

std::uint32_t infiniband_end(const Port& port, std::uint16_t lid) {
  return port.subnet_index() * 2 * kFirstRoceEnd + lid;
}

Port* infiniband_destination(const Port& from, const Path& path) {
  const std::uint16_t lid = path.address.dlid;
  const ibv_global_route& route = path.address.grh;
  const bool global = path.address.is_global != 0;
  const bool routed = global && from.has_router && route.hop_limit > 1 &&
                      route.dgid.global.subnet_prefix != path.source.value.global.subnet_prefix;
  Port* to = routed ? port_by_gid(route.dgid)
                    : port_by_id(fabric->lid_owners[from.subnet_index()][lid % kLidRange]);
  if (to == nullptr || to->roce() || (routed ? !to->has_router : to->subnet != from.subnet)) {
    return nullptr;
  }
  if ((lid & ~to->path_bits_mask()) != to->lid()) return nullptr;
  return (global ? to->find_gid(route.dgid, IBV_GID_TYPE_IB) >= 0 : !to->needs_grh()) ? to
                                                                                      : nullptr;
}

// Whether a packet from `source` to another network would be handed to a router.
bool has_gateway(const Port& port, const Gid& source, const Gid& target) {
  return port.has_router && source.vlan == 0 && !source.link_local() && !target.link_local();
}

Port* roce_destination(const Port& from, const Path& path) {
  const Gid* source = from.gid(path.address.grh.sgid_index);
  if (source == nullptr || source->type != path.source.type || source->vlan != path.source.vlan ||
      !same_gid(source->value, path.source.value)) {
    return nullptr;
  }
  const Gid target{path.address.grh.dgid, source->type, true};
  Port* to = port_by_gid(target.value);
  if (to == nullptr || to->find_gid(target.value, target.type, source->vlan) < 0) return nullptr;
  if (source->ipv4() != target.ipv4()) return nullptr;
  // A router forwards only RoCE v2 with routed addresses and a hop to spare.
  const bool routable = source->type == IBV_GID_TYPE_ROCE_V2 && to->has_router &&
                        has_gateway(from, *source, target) && path.address.grh.hop_limit != 1;
  return to->subnet == from.subnet || routable ? to : nullptr;
}

bool cabled_together(const Port& from, const Port& to) {
  return from.active() && to.active() &&
         (&to == &from || (from.reaches_others() && to.reaches_others()));
}

Port* destination(Port& from, const Path& path) {
  Port* to = from.roce() ? roce_destination(from, path) : infiniband_destination(from, path);
  return to != nullptr && cabled_together(from, *to) ? to : nullptr;
}

// An IPv4 network has 16 bits, and an IPv6 network 64.
bool same_network(const Gid& a, const Gid& b) {
  return std::memcmp(a.value.raw, b.value.raw, a.ipv4() ? 14 : 8) == 0;
}

// Linux asks only for the next hop's MAC address, so it accepts some paths that lead nowhere.
int resolve_next_hop(const Port& port, const Gid& source, const Gid& target) {
  if (source.type == IBV_GID_TYPE_ROCE_V1 && target.link_local()) return 0;
  if (source.ipv4() != target.ipv4()) return EINVAL;
  if (has_gateway(port, source, target) && !same_network(source, target)) {
    return port.reaches_others() ? 0 : ETIMEDOUT;
  }
  const Port* owner = port_by_gid(target.value);
  const bool answers = owner != nullptr && owner->subnet == port.subnet &&
                       cabled_together(port, *owner) &&
                       (owner->find_gid(target.value, IBV_GID_TYPE_ROCE_V1, source.vlan) >= 0 ||
                        owner->find_gid(target.value, IBV_GID_TYPE_ROCE_V2, source.vlan) >= 0);
  return answers ? 0 : ETIMEDOUT;
}

// With no time-out set, every path that leads nowhere is refused.
int resolve(Port& port, const Path& path) {
  if (!port.active()) return ENETUNREACH;
  if (destination(port, path) != nullptr) return 0;
  if (port.adapter->driver.resolve_timeout == 0) return ETIMEDOUT;
  return resolve_next_hop(port, path.source, {path.address.grh.dgid});
}

}  // namespace

bool same_gid(const ibv_gid& a, const ibv_gid& b) {
  return a.global.subnet_prefix == b.global.subnet_prefix &&
         a.global.interface_id == b.global.interface_id;
}

bool Port::active() const {
  return attr.state == IBV_PORT_ACTIVE && outages == 0 && !adapter->failed;
}

int Port::lanes() const {
  return std::array{1, 4, 8, 12, 2}[std::countr_zero(attr.active_width)];
}

const Gid* Port::gid(int index) const {
  if (index < 0 || index >= attr.gid_tbl_len) return nullptr;
  const int half = attr.gid_tbl_len / 2;
  const Gid& entry = gids[index % half];
  const bool in_upper_half = gids_moved && !entry.link_local();
  return entry.present && in_upper_half == (index >= half) ? &entry : nullptr;
}

int Port::find_gid(const ibv_gid& value, ibv_gid_type type,
                   std::optional<std::uint8_t> vlan) const {
  for (int index = 0; index < attr.gid_tbl_len; ++index) {
    const Gid* entry = gid(index);
    if (entry != nullptr && entry->type == type && same_gid(entry->value, value) &&
        entry->vlan == vlan.value_or(entry->vlan)) {
      return index;
    }
  }
  return -1;
}

std::uint16_t Port::pkey(int index) const {
  return pkeys_moved == (index >= kMaxTableEntries) ? pkeys[index % kMaxTableEntries] : 0;
}

QueuePair* Adapter::find_qp(std::uint32_t number) {
  const std::uint32_t slot = number - first_qp_number;
  if (!qp_slots || slot >= static_cast<std::uint32_t>(attr.max_qp)) return nullptr;
  const std::uint32_t entry = qp_slots.get()[slot];
  return entry != 0 ? &fabric->queue_pairs[entry] : nullptr;
}

int load_address(Adapter& adapter, const ibv_ah_attr& address, Path& path) {
  Port* port = adapter.port(address.port_num);
  if (port == nullptr || address.sl > 15) return EINVAL;
  if (port->needs_grh() && address.is_global == 0) return EINVAL;
  path.address = address;
  path.source = {};
  if (address.is_global != 0) {
    if (address.grh.sgid_index >= port->attr.gid_tbl_len) return EINVAL;
    const Gid* source = port->gid(address.grh.sgid_index);
    if (source == nullptr) return ENODATA;
    path.source = *source;
    adapter.usage.traffic_classes.add(address.grh.traffic_class);
  }
  // On Ethernet the kernel must resolve the peer's MAC address now. InfiniBand checks nothing.
  return port->roce() ? resolve(*port, path) : 0;
}

Route find_route(Adapter& adapter, const Path& path) {
  Route route{};
  route.from = adapter.port(path.address.port_num);
  if (route.from == nullptr) return route;
  Port& from = *route.from;
  Port* to = destination(from, path);
  route.pkey = from.pkey(path.pkey_index);
  if (to == nullptr || (route.pkey & 0x7fff) == 0) return route;
  if (from.roce()) {
    route.source = kFirstRoceEnd + from.id;
    route.destination = kFirstRoceEnd + to->id;
  } else {
    route.source =
        infiniband_end(from, from.lid() | (path.address.src_path_bits & from.path_bits_mask()));
    route.destination = infiniband_end(*to, path.address.dlid);
  }
  route.largest_packet = mtu_bytes(std::min(from.attr.active_mtu, to->attr.active_mtu));
  if (!path_is_down(route)) route.to = to;
  return route;
}

}  // namespace ibnem::sim
