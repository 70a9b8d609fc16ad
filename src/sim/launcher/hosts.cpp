// The adapters of every host: their defaults, and the order in which settings change them.
#include <endian.h>

#include <algorithm>
#include <cstdio>

#include "sim/launcher/addresses.h"
#include "sim/launcher/settings.h"

namespace ibnem::sim {
namespace {

void set_defaults(Port& port, const Options& options) {
  ibv_port_attr& attr = port.attr;
  attr.state = IBV_PORT_ACTIVE;
  attr.max_mtu = attr.active_mtu = IBV_MTU_4096;
  attr.max_msg_sz = 1U << 30;
  attr.lmc = options.lmc;
  attr.max_vl_num = 1;
  attr.subnet_timeout = 18;
  attr.active_width = 2;  // 4X
  attr.phys_state = 5;    // link up
  set_speed(port, 5);     // EDR, which makes 100 Gb/s
  port.bond_members = 1;
  attr.link_layer = options.roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND;
}

void set_defaults(Adapter& adapter, int ordinal, const Options& options) {
  adapter.host = ordinal / fabric->hcas_per_host;
  adapter.index = ordinal % fabric->hcas_per_host;
  adapter.present = adapter.index < options.hcas;
  std::snprintf(adapter.name.data(), adapter.name.size(), "sim%d", adapter.index);
  adapter.max_inline_data = 512;
  adapter.comp_vectors = 1;
  adapter.first_qp_number = kFirstQpNumber;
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

// The defaults that depend on the link layer.
void settle_link_layer(Port& port) {
  ibv_port_attr& attr = port.attr;
  if (port.roce()) attr.lmc = 0;
  attr.sm_lid = port.roce() ? 0 : 1;
  attr.port_cap_flags = port.roce() ? IBV_PORT_IP_BASED_GIDS : IBV_PORT_AUTO_MIGR_SUP;
  attr.active_mtu = std::min(attr.max_mtu, attr.active_mtu);
  port.has_router = port.roce();
  set_default_tables(port);
}

}  // namespace

void build_hosts(const Options& options) {
  const Settings settings(options.preset_settings, options.settings);
  fabric->hosts = kMaxHosts;
  fabric->hcas_per_host = std::max(options.hcas, settings.most_hcas());
  int ordinal = 0;
  for (Adapter& adapter : fabric->all_adapters()) set_defaults(adapter, ordinal++, options);
  settings.apply(Stage::kAdapter);
  settings.apply(Stage::kPort);
  for (Adapter& adapter : fabric->all_adapters()) {
    for (Port& port : adapter.fitted_ports()) settle_link_layer(port);
  }
  settings.apply(Stage::kTables);
  assign_lids();
}

}  // namespace ibnem::sim
