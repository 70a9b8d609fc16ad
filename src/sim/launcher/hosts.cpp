// The adapters of every host: their defaults and their addresses.
#include <endian.h>

#include <algorithm>
#include <cstdio>

#include "sim/launcher/settings.h"

namespace ibnem::sim {
namespace {

// A locally administered identifier, since the adapter has no vendor.
constexpr std::uint64_t kGuidPrefix = 0x0200'0000'0000'0000;
constexpr std::uint64_t kLinkLocalPrefix = 0xfe80'0000'0000'0000;

Gid make_gid(const Port& port, std::size_t kind) {
  Gid gid{.type = kind % 2 == 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2,
          .present = kind != kEmpty};
  const std::uint64_t subnet = port.subnet & 0xff;
  std::uint64_t prefix = kind <= kV2Link ? kLinkLocalPrefix : 0xfd00'0000'0000'0000 | subnet;
  std::uint64_t interface = kGuidPrefix | 1U << 16 | port.id;
  if (kind == kV1Ipv4 || kind == kV2Ipv4) {
    prefix = 0;
    interface = 0xffff'0a00'0000 | subnet << 16 | port.id;
  }
  gid.value.global = {htobe64(prefix), htobe64(interface)};
  return gid;
}

// Linux gives an Ethernet port these GIDs for its link-local address and one IPv4 address.
void set_default_tables(Port& port) {
  port.pkeys = {0xffff};
  port.attr.pkey_tbl_len = port.roce() ? 1 : 2 * kMaxTableEntries;
  port.attr.gid_tbl_len = 2 * kMaxTableEntries;
  if (port.roce()) return set_gids(port, {kV1Link, kV2Link, kV1Ipv4, kV2Ipv4});
  set_gids(port, {kV1Link});
  port.gids[0].type = IBV_GID_TYPE_IB;
}

void set_defaults(Port& port, const Options& options) {
  ibv_port_attr& attr = port.attr;
  attr.state = IBV_PORT_ACTIVE;
  attr.max_mtu = attr.active_mtu = IBV_MTU_4096;
  attr.max_msg_sz = 1U << 30;
  attr.lmc = options.lmc;
  attr.max_vl_num = 1;
  attr.subnet_timeout = 18;
  attr.active_width = 2;   // 4X
  attr.active_speed = 32;  // EDR, which makes 100 Gb/s
  attr.phys_state = 5;     // link up
  attr.link_layer = options.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
}

void set_defaults(Adapter& adapter, int ordinal, const Options& options) {
  adapter.host = ordinal / fabric->hcas_per_host;
  adapter.index = ordinal % fabric->hcas_per_host;
  adapter.present = adapter.index < options.hcas;
  std::snprintf(adapter.name.data(), adapter.name.size(), "sim%d", adapter.index);
  adapter.max_inline_data = 512;
  adapter.memlock = Adapter::kUnlimited;
  ibv_device_attr& attr = adapter.attr;
  std::snprintf(attr.fw_ver, sizeof attr.fw_ver, "ibnem-sim");
  attr.node_guid = attr.sys_image_guid = htobe64(kGuidPrefix | (ordinal + 1));
  attr.max_mr_size = ~std::uint64_t{0};
  attr.page_size_cap = ~std::uint64_t{0xfff};
  attr.device_cap_flags = IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_CHANGE_PHY_PORT |
                          IBV_DEVICE_UD_AV_PORT_ENFORCE | IBV_DEVICE_PORT_ACTIVE_EVENT |
                          IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN;
  attr.max_qp = attr.max_cq = attr.max_srq = attr.max_pd = 1 << 16;
  attr.max_mr = attr.max_ah = 1 << 19;
  attr.max_qp_wr = attr.max_srq_wr = 1 << 15;
  attr.max_cqe = (1 << 22) - 1;
  attr.max_sge = attr.max_sge_rd = attr.max_srq_sge = kMaxSge;
  attr.max_qp_rd_atom = attr.max_qp_init_rd_atom = 16;
  attr.max_res_rd_atom = attr.max_qp * attr.max_qp_rd_atom;
  attr.atomic_cap = IBV_ATOMIC_HCA;
  attr.max_pkeys = 2 * kMaxTableEntries;
  attr.phys_port_cnt = options.ports;
  for (int i = 0; i < kMaxPorts; ++i) {
    Port& port = adapter.ports[i];
    port.adapter = &adapter;
    port.number = i + 1;
    port.id = ordinal * kMaxPorts + i;
    set_defaults(port, options);
  }
}

// Hosts for which no LIDs are left are dropped from the fabric.
void assign_lids() {
  int next = 2;
  for (Adapter& adapter : fabric->all_adapters()) {
    for (Port& port : adapter.fitted_ports()) {
      if (port.roce()) port.attr.lmc = 0;
      port.attr.port_cap_flags = port.roce() ? IBV_PORT_IP_BASED_GIDS : IBV_PORT_AUTO_MIGR_SUP;
      port.attr.active_mtu = std::min(port.attr.max_mtu, port.attr.active_mtu);
      if (port.roce() || !adapter.present) continue;
      const int count = 1 << port.attr.lmc;
      const int base = (next + count - 1) / count * count;
      next = base + count;
      if (next > kLidRange) {
        fabric->hosts = adapter.host;
        return;
      }
      port.attr.lid = base;
      port.attr.sm_lid = 1;
      std::fill_n(fabric->lid_owners.begin() + base, count, port.id);
    }
  }
}

}  // namespace

void set_gids(Port& port, const std::vector<std::size_t>& kinds) {
  port.gids = {};
  for (std::size_t i = 0; i < kinds.size(); ++i) port.gids[i] = make_gid(port, kinds[i]);
}

void build_hosts(const Options& options) {
  const Settings settings(options.settings);
  fabric->hosts = kMaxHosts;
  fabric->hcas_per_host = std::max(options.hcas, settings.most_hcas());
  int ordinal = 0;
  for (Adapter& adapter : fabric->all_adapters()) set_defaults(adapter, ordinal++, options);
  settings.apply(Stage::kAdapter);
  settings.apply(Stage::kPort);
  for (Adapter& adapter : fabric->all_adapters()) {
    for (Port& port : adapter.fitted_ports()) set_default_tables(port);
  }
  settings.apply(Stage::kTables);
  assign_lids();
}

}  // namespace ibnem::sim
