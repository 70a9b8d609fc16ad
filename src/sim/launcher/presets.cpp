// Kinds of real node, each written as the settings that make it. docs/software-adapter.md names the
// source of each behaviour.
#include <array>

#include "sim/launcher/launcher.h"

namespace ibnem::sim {
namespace {

using Texts = std::vector<std::string>;

// Groups of KEY=VALUE, apart by spaces.
constexpr std::string_view kMlx5 =
    "command_time=350us pin_queues=1 comp_vectors=63 renumber_qps=1 single_threaded=1";
constexpr std::string_view kEthernet = "link_layer=roce resolve_timeout=1s";
constexpr std::string_view kOtherVendor =
    "command_time=350us pin_queues=1 comp_vectors=8 send_ops=0 auto_path_mig=0";

class Node {
 public:
  // Adds an adapter, at the end of the list that libibverbs gives.
  void fit(const std::string& name, std::initializer_list<std::string_view> groups) {
    const std::string scope = "*." + std::to_string(hcas++) + ":";
    settings.push_back(scope + "name=" + name);
    for (const std::string_view group : groups) {
      for (const std::string_view text : split(group, ' ')) {
        settings.push_back(scope + std::string(text));
      }
    }
  }
  void fit_mlx5(int number, std::string_view link, const std::string& rest) {
    fit("mlx5_" + std::to_string(number), {kMlx5, link, rest});
  }

  int hcas = 0;
  Texts settings;
};

constexpr std::string_view kInfiniband = "link_layer=ib lids=per-subnet";

std::string on_subnet(int subnet, const std::string& rest) {
  return "subnet=" + std::to_string(subnet) + " " + rest;
}

void connectx(Node& node) {
  node.fit_mlx5(0, kInfiniband, "active_speed=hdr");
  node.fit_mlx5(1, kInfiniband, "state=down active_speed=sdr");
}

void gpu_infiniband(Node& node) {
  for (const int number : {2, 8})
    node.fit_mlx5(number, kEthernet, on_subnet(10, "active_width=1x"));
  for (const int number : {1, 7})
    node.fit_mlx5(number, kInfiniband, on_subnet(9, "active_speed=hdr"));
  int rail = 0;
  for (const int number : {10, 11, 0, 3, 9, 4, 6, 5}) {
    node.fit_mlx5(number, kInfiniband, on_subnet(++rail, "active_speed=ndr"));
  }
}

void gpu_roce(Node& node) {
  for (int rail = 0; rail < 8; ++rail) {
    node.fit_mlx5(rail, kEthernet, on_subnet(rail + 1, "active_speed=ndr router=0"));
  }
}

void twin_fabrics(Node& node) {
  for (const int twin : {0, 1})
    node.fit_mlx5(twin, kInfiniband, on_subnet(twin, "active_speed=hdr"));
}

void broadcom(Node& node) {
  node.fit("bnxt_re0", {kOtherVendor, kEthernet,
                        "max_inline_data=96 silent_refusals=1 max_sge=6 max_srq_sge=6"});
}

void bond(Node& node) {
  node.fit("mlx5_bond_0", {kMlx5, kEthernet, "bond=2"});
}

void cloud_vm(Node& node) {
  node.fit("mlx5_an0", {kMlx5, kEthernet, "isolated=1 active_mtu=1024"});
  node.fit("mlx5_ib0", {kMlx5, kInfiniband, "active_speed=hdr grh_required=1 pkeys=0x8003,0x7fff"});
}

void xdr(Node& node) {
  node.fit_mlx5(0, kInfiniband, on_subnet(0, "active_speed=ndr"));
  node.fit_mlx5(1, kInfiniband, on_subnet(1, "active_speed=xdr"));
}

void mixed_vendors(Node& node) {
  node.fit("qedr0", {kOtherVendor, kEthernet, "ud=0"});
  node.fit("irdma0", {kOtherVendor, kEthernet, "max_srq=0 qp_reset=0 max_inline_data=101"});
  node.fit("mlx5_0", {kMlx5, kEthernet});
}

struct Preset {
  std::string_view name;
  std::string_view summary;
  void (*build)(Node&);
};

constexpr std::array kPresets{
    Preset{"connectx", "a ConnectX on HDR InfiniBand, whose twin is not cabled", connectx},
    Preset{"gpu-ib", "eight NDR rails, listed after management and storage ports", gpu_infiniband},
    Preset{"gpu-roce", "eight 400 Gb/s RoCE rails with no router between them", gpu_roce},
    Preset{"twin-fabrics", "two InfiniBand subnets that look alike and reuse LIDs", twin_fabrics},
    Preset{"broadcom", "one bnxt_re port, with 96 bytes of inline data", broadcom},
    Preset{"bond", "two 100 Gb/s RoCE ports that show as one", bond},
    Preset{"cloud-vm", "an Ethernet function that reaches nobody, then an InfiniBand one",
           cloud_vm},
    Preset{"xdr", "an NDR port, then an XDR port that active_speed calls NDR too", xdr},
    Preset{"mixed-vendors", "qedr with no UD, irdma with no SRQ, then a ConnectX", mixed_vendors},
};

}  // namespace

std::string list_presets() {
  constexpr std::size_t kColumn = 15;
  std::string list;
  for (const Preset& preset : kPresets) {
    list.append(preset.name).append(kColumn - preset.name.size(), ' ');
    list.append(preset.summary).append("\n");
  }
  return list;
}

Options preset_options(std::string_view name) {
  Words names;
  for (const Preset& preset : kPresets) names.push_back(preset.name);
  Node node;
  kPresets.at(parse_choice(name, names, "a preset")).build(node);
  return {.hcas = node.hcas, .ports = 1, .lmc = 0, .preset_settings = node.settings};
}

}  // namespace ibnem::sim
