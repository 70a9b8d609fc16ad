#include "sim/fabric/topology.h"

#include <algorithm>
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

Port* infiniband_destination(const Port& from, const Path& path) {
  const std::uint16_t lid = path.address.dlid;
  Port* to = port_by_id(fabric->lid_owners[lid % kLidRange]);
  if (to == nullptr || to->roce() || to->subnet != from.subnet) return nullptr;
  if ((lid & ~to->path_bits_mask()) != to->lid()) return nullptr;
  if (path.address.is_global != 0 && to->find_gid(path.address.grh.dgid, IBV_GID_TYPE_IB) < 0) {
    return nullptr;
  }
  return to;
}

Port* roce_destination(const Port& from, const Path& path) {
  const Gid* source = from.gid(path.address.grh.sgid_index);
  if (source == nullptr || source->type != path.source.type ||
      !same_gid(source->value, path.source.value)) {
    return nullptr;
  }
  const Gid target{path.address.grh.dgid, source->type, true};
  Port* to = port_by_id(target.value.raw[14] << 8 | target.value.raw[15]);
  if (to == nullptr || to->find_gid(target.value, target.type) < 0) return nullptr;
  if (source->ipv4() != target.ipv4()) return nullptr;
  // A router forwards only RoCE v2 with routed addresses and a hop to spare.
  const bool routable = source->type == IBV_GID_TYPE_ROCE_V2 && !source->link_local() &&
                        !target.link_local() && path.address.grh.hop_limit != 1;
  return to->subnet == from.subnet || routable ? to : nullptr;
}

Port* destination(Port& from, const Path& path) {
  Port* to = from.roce() ? roce_destination(from, path) : infiniband_destination(from, path);
  if (to == nullptr || !from.active() || !to->active()) return nullptr;
  return to == &from || (from.subnet != kIsolated && to->subnet != kIsolated) ? to : nullptr;
}

}  // namespace

bool same_gid(const ibv_gid& a, const ibv_gid& b) {
  return a.global.subnet_prefix == b.global.subnet_prefix &&
         a.global.interface_id == b.global.interface_id;
}

bool Port::active() const {
  return attr.state == IBV_PORT_ACTIVE && outages == 0 && !adapter->failed;
}

const Gid* Port::gid(int index) const {
  if (index < 0 || index >= attr.gid_tbl_len) return nullptr;
  const Gid& entry = gids[index % kMaxTableEntries];
  const bool in_upper_half = gids_moved && !entry.link_local();
  return entry.present && in_upper_half == (index >= kMaxTableEntries) ? &entry : nullptr;
}

int Port::find_gid(const ibv_gid& value, ibv_gid_type type) const {
  for (int index = 0; index < attr.gid_tbl_len; ++index) {
    const Gid* entry = gid(index);
    if (entry != nullptr && entry->type == type && same_gid(entry->value, value)) return index;
  }
  return -1;
}

std::uint16_t Port::pkey(int index) const {
  return pkeys_moved == (index >= kMaxTableEntries) ? pkeys[index % kMaxTableEntries] : 0;
}

QueuePair* Adapter::find_qp(std::uint32_t number) {
  const std::uint32_t slot = number - kFirstQpNumber;
  if (!qp_slots || slot >= static_cast<std::uint32_t>(attr.max_qp)) return nullptr;
  const std::uint32_t entry = qp_slots.get()[slot];
  return entry != 0 ? &fabric->queue_pairs[entry] : nullptr;
}

int load_address(Adapter& adapter, const ibv_ah_attr& address, Path& path) {
  Port* port = adapter.port(address.port_num);
  if (port == nullptr || address.sl > 15) return EINVAL;
  if (port->roce() && address.is_global == 0) return EINVAL;
  path.address = address;
  path.source = {};
  if (address.is_global != 0) {
    if (address.grh.sgid_index >= port->attr.gid_tbl_len) return EINVAL;
    const Gid* source = port->gid(address.grh.sgid_index);
    if (source == nullptr) return ENODATA;
    path.source = *source;
  }
  // On Ethernet the kernel must resolve the peer's MAC address now. InfiniBand checks nothing.
  if (port->roce() && destination(*port, path) == nullptr) {
    return port->active() ? ETIMEDOUT : ENETUNREACH;
  }
  return 0;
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
    route.source = from.lid() | (path.address.src_path_bits & from.path_bits_mask());
    route.destination = path.address.dlid;
  }
  route.largest_packet = mtu_bytes(std::min(from.attr.active_mtu, to->attr.active_mtu));
  if (!path_is_down(route)) route.to = to;
  return route;
}

}  // namespace ibnem::sim
