#include "sim/launcher/settings.h"

#include <endian.h>

#include <algorithm>
#include <cstdio>

#include "sim/launcher/addresses.h"

namespace ibnem::sim {
namespace {

using Change = Settings::Change;

struct Key {
  std::string_view name;
  Stage stage;
  Change (*parse)(std::string_view value);
};

template <typename Action>
Change always(Action action) {
  return [action](Port& port) {
    action(port);
    return true;
  };
}

template <typename Action>
Change only_on(int link_layer, Action action) {
  return [link_layer, action](Port& port) {
    if (port.attr.link_layer == link_layer) action(port);
    return port.attr.link_layer == link_layer;
  };
}

template <int ibv_device_attr::*kField, int kLowest, int kHighest>
Change device_limit(std::string_view text) {
  const auto value = static_cast<int>(parse_number(text, kLowest, kHighest));
  return always([value](Port& port) { port.adapter->attr.*kField = value; });
}

template <ibv_mtu ibv_port_attr::*kField>
Change mtu(std::string_view text) {
  const auto value = static_cast<ibv_mtu>(
      IBV_MTU_256 + parse_choice(text, {"256", "512", "1024", "2048", "4096"}, "an MTU"));
  return always([value](Port& port) { port.attr.*kField = value; });
}

bool parse_switch(std::string_view text) {
  return parse_choice(text, {"0", "1"}, "a switch") == 1;
}

// A switch whose value `kSetBy` sets the field.
template <bool Driver::*kField, bool kSetBy>
Change driver_switch(std::string_view text) {
  const bool set = parse_switch(text) == kSetBy;
  return always([set](Port& port) { port.adapter->driver.*kField = set; });
}

template <Time Driver::*kField>
Change driver_time(std::string_view text) {
  return always([time = parse_time(text)](Port& port) { port.adapter->driver.*kField = time; });
}

template <bool Port::*kField>
Change port_switch(std::string_view text) {
  return always([on = parse_switch(text)](Port& port) { port.*kField = on; });
}

Change shuffle(std::string_view text) {
  return always([on = parse_switch(text)](Port& port) { port.adapter->shuffled = on; });
}

Change comp_vectors(std::string_view text) {
  const auto count = static_cast<int>(parse_number(text, 1, 256));
  return always([count](Port& port) { port.adapter->comp_vectors = count; });
}

Change first_qpn(std::string_view text) {
  const auto number = parse_number(text, 2, (1U << 24) - kMaxQueues);
  return always([number](Port& port) { port.adapter->first_qp_number = number; });
}

Change hcas(std::string_view text) {
  const auto count = static_cast<int>(parse_number(text, 0, kMaxHcas));
  return always([count](Port& port) { port.adapter->present = port.adapter->index < count; });
}

Change ports(std::string_view text) {
  const auto count = parse_number(text, 1, kMaxPorts);
  return always([count](Port& port) { port.adapter->attr.phys_port_cnt = count; });
}

Change name(std::string_view text) {
  if (text.empty() || text.size() >= IBV_SYSFS_NAME_MAX || text.find_first_of("/ ") != text.npos) {
    throw UsageError("a device's name has 1 to 63 characters, and no slash or space");
  }
  return always([value = std::string(text)](Port& port) {
    std::snprintf(port.adapter->name.data(), port.adapter->name.size(), "%s", value.c_str());
  });
}

Change max_mr_size(std::string_view text) {
  const auto bytes = parse_number(text, 1, ~std::uint64_t{0});
  return always([bytes](Port& port) { port.adapter->attr.max_mr_size = bytes; });
}

Change max_inline_data(std::string_view text) {
  const auto bytes = parse_number(text, 0, 4096);
  return always([bytes](Port& port) { port.adapter->max_inline_data = bytes; });
}

Change memlock(std::string_view text) {
  std::uint64_t bytes = text == "rlimit" ? Adapter::kFollowRlimit : Adapter::kUnlimited;
  try {
    if (text != "rlimit" && text != "unlimited") bytes = parse_number(text, 0, 1ULL << 50);
  } catch (const UsageError& error) {
    throw UsageError(std::string(error.what()) + ", nor \"rlimit\" or \"unlimited\"");
  }
  return always([bytes](Port& port) { port.adapter->memlock = bytes; });
}

Change auto_path_mig(std::string_view text) {
  return always([on = parse_switch(text)](Port& port) {
    unsigned int& flags = port.adapter->attr.device_cap_flags;
    flags = on ? flags | IBV_DEVICE_AUTO_PATH_MIG : flags & ~IBV_DEVICE_AUTO_PATH_MIG;
  });
}

Change query_all_attributes(std::string_view text) {
  return always([on = parse_switch(text)](Port& port) { port.adapter->query_all_attributes = on; });
}

Change state(std::string_view text) {
  const auto value = static_cast<ibv_port_state>(
      IBV_PORT_DOWN + parse_choice(text, {"down", "init", "armed", "active"}, "a port state"));
  return always([value](Port& port) { port.attr.state = value; });
}

Change link_layer(std::string_view text) {
  const auto value = IBV_LINK_LAYER_INFINIBAND + parse_choice(text, {"ib", "roce"}, "a link layer");
  return always([value](Port& port) { port.attr.link_layer = value; });
}

Change subnet(std::string_view text) {
  int value = kNoSubnet;
  try {
    if (text != "none") value = static_cast<int>(parse_number(text, 0, 254));
  } catch (const UsageError& error) {
    throw UsageError(std::string(error.what()) + ", nor \"none\"");
  }
  return always([value](Port& port) { port.subnet = value; });
}

Change lids(std::string_view text) {
  const bool reused = parse_choice(text, {"unique", "per-subnet"}, "a way to number LIDs") == 1;
  return always([reused](Port& port) { port.reuses_lids = reused; });
}

Change sm_lid(std::string_view text) {
  const auto lid = parse_number(text, 1, 0xbfff);
  return only_on(IBV_LINK_LAYER_INFINIBAND, [lid](Port& port) { port.attr.sm_lid = lid; });
}

Change gid_prefix(std::string_view text) {
  const __be64 prefix = htobe64(parse_number(text, 1, ~std::uint64_t{0}));
  return only_on(IBV_LINK_LAYER_INFINIBAND,
                 [prefix](Port& port) { port.gids[0].value.global.subnet_prefix = prefix; });
}

Change grh_required(std::string_view text) {
  const std::uint8_t flags = parse_switch(text) ? IBV_QPF_GRH_REQUIRED : 0;
  return only_on(IBV_LINK_LAYER_INFINIBAND, [flags](Port& port) { port.attr.flags = flags; });
}

Change bond(std::string_view text) {
  const auto count = parse_number(text, 1, kMaxBondMembers);
  return only_on(IBV_LINK_LAYER_ETHERNET, [count](Port& port) { port.bond_members = count; });
}

Change lmc(std::string_view text) {
  return always([value = parse_number(text, 0, 7)](Port& port) { port.attr.lmc = value; });
}

Change max_msg_sz(std::string_view text) {
  const auto bytes = parse_number(text, 1, 1U << 31);
  return always([bytes](Port& port) { port.attr.max_msg_sz = bytes; });
}

Change active_width(std::string_view text) {
  const auto code = 1U << parse_choice(text, {"1x", "4x", "8x", "12x", "2x"}, "a link width");
  return always([code](Port& port) { port.attr.active_width = code; });
}

Change active_speed(std::string_view text) {
  const Words speeds{"sdr", "ddr", "qdr", "fdr10", "fdr", "edr", "hdr", "ndr", "xdr"};
  const std::size_t speed = parse_choice(text, speeds, "a lane speed");
  return always([speed](Port& port) { set_speed(port, speed); });
}

Words table_entries(std::string_view text, std::size_t most) {
  Words entries = split(text, ',');
  if (entries.size() > most) {
    throw UsageError("this table takes at most " + std::to_string(most) + " entries");
  }
  return entries;
}

// KIND or KIND@VLAN.
GidPlan parse_gid(std::string_view text) {
  const Words names{"empty", "v1-link", "v2-link", "v1-ipv4", "v2-ipv4", "v1-ipv6", "v2-ipv6"};
  const std::size_t at = text.find('@');
  GidPlan plan{static_cast<GidKind>(parse_choice(text.substr(0, at), names, "a kind of GID"))};
  if (at != text.npos) plan.vlan = parse_number(text.substr(at + 1), 1, kMaxVlan);
  return plan;
}

Change gids(std::string_view text) {
  std::vector<GidPlan> plans;
  for (const auto entry : table_entries(text, kMaxGids)) plans.push_back(parse_gid(entry));
  return only_on(IBV_LINK_LAYER_ETHERNET, [plans](Port& port) { set_gids(port, plans); });
}

Change pkeys(std::string_view text) {
  std::array<std::uint16_t, kMaxTableEntries> keys{};
  std::size_t count = 0;
  for (const auto entry : table_entries(text, keys.size())) {
    keys[count++] = parse_number(entry, 0, 0xffff);
  }
  return only_on(IBV_LINK_LAYER_INFINIBAND, [keys](Port& port) { port.pkeys = keys; });
}

using Attr = ibv_device_attr;
constexpr int kMostQueues = kMaxQueues - 1;
constexpr std::array kKeys{
    Key{"hcas", Stage::kAdapter, hcas},
    Key{"shuffle", Stage::kAdapter, shuffle},
    Key{"ports", Stage::kAdapter, ports},
    Key{"name", Stage::kAdapter, name},
    Key{"memlock", Stage::kAdapter, memlock},
    Key{"max_qp", Stage::kAdapter, device_limit<&Attr::max_qp, 1, kMostQueues>},
    Key{"max_cq", Stage::kAdapter, device_limit<&Attr::max_cq, 1, kMostQueues>},
    Key{"max_srq", Stage::kAdapter, device_limit<&Attr::max_srq, 0, kMostQueues>},
    Key{"max_mr", Stage::kAdapter, device_limit<&Attr::max_mr, 1, kMaxRegions - 1>},
    Key{"max_pd", Stage::kAdapter, device_limit<&Attr::max_pd, 1, 1 << 24>},
    Key{"max_ah", Stage::kAdapter, device_limit<&Attr::max_ah, 1, 1 << 24>},
    Key{"max_qp_wr", Stage::kAdapter, device_limit<&Attr::max_qp_wr, 1, 1 << 20>},
    Key{"max_srq_wr", Stage::kAdapter, device_limit<&Attr::max_srq_wr, 1, 1 << 20>},
    Key{"max_cqe", Stage::kAdapter, device_limit<&Attr::max_cqe, 1, 1 << 22>},
    Key{"max_sge", Stage::kAdapter, device_limit<&Attr::max_sge, 1, kMaxSge>},
    Key{"max_srq_sge", Stage::kAdapter, device_limit<&Attr::max_srq_sge, 1, kMaxSge>},
    Key{"max_qp_rd_atom", Stage::kAdapter, device_limit<&Attr::max_qp_rd_atom, 0, 255>},
    Key{"max_qp_init_rd_atom", Stage::kAdapter, device_limit<&Attr::max_qp_init_rd_atom, 0, 255>},
    Key{"max_mr_size", Stage::kAdapter, max_mr_size},
    Key{"max_inline_data", Stage::kAdapter, max_inline_data},
    Key{"auto_path_mig", Stage::kAdapter, auto_path_mig},
    Key{"query_all_attributes", Stage::kAdapter, query_all_attributes},
    Key{"comp_vectors", Stage::kAdapter, comp_vectors},
    Key{"first_qpn", Stage::kAdapter, first_qpn},
    Key{"renumber_qps", Stage::kAdapter, driver_switch<&Driver::renumbers_qps, true>},
    Key{"ud", Stage::kAdapter, driver_switch<&Driver::lacks_ud, false>},
    Key{"qp_reset", Stage::kAdapter, driver_switch<&Driver::lacks_reset, false>},
    Key{"send_ops", Stage::kAdapter, driver_switch<&Driver::lacks_send_ops, false>},
    Key{"silent_refusals", Stage::kAdapter, driver_switch<&Driver::refuses_silently, true>},
    Key{"pin_queues", Stage::kAdapter, driver_switch<&Driver::pins_queues, true>},
    Key{"single_threaded", Stage::kAdapter, driver_switch<&Driver::may_be_single_threaded, true>},
    Key{"command_time", Stage::kAdapter, driver_time<&Driver::command_time>},
    Key{"resolve_timeout", Stage::kAdapter, driver_time<&Driver::resolve_timeout>},
    Key{"state", Stage::kPort, state},
    Key{"link_layer", Stage::kPort, link_layer},
    Key{"subnet", Stage::kPort, subnet},
    Key{"isolated", Stage::kPort, port_switch<&Port::isolated>},
    Key{"noisy", Stage::kPort, port_switch<&Port::noisy>},
    Key{"lids", Stage::kPort, lids},
    Key{"lmc", Stage::kPort, lmc},
    Key{"max_mtu", Stage::kPort, mtu<&ibv_port_attr::max_mtu>},
    Key{"active_mtu", Stage::kPort, mtu<&ibv_port_attr::active_mtu>},
    Key{"max_msg_sz", Stage::kPort, max_msg_sz},
    Key{"active_width", Stage::kPort, active_width},
    Key{"active_speed", Stage::kPort, active_speed},
    Key{"gids", Stage::kTables, gids},
    Key{"pkeys", Stage::kTables, pkeys},
    Key{"router", Stage::kTables, port_switch<&Port::has_router>},
    Key{"sm_lid", Stage::kTables, sm_lid},
    Key{"gid_prefix", Stage::kTables, gid_prefix},
    Key{"grh_required", Stage::kTables, grh_required},
    Key{"bond", Stage::kTables, bond},
};

Words key_names() {
  Words names;
  for (const Key& key : kKeys) names.push_back(key.name);
  return names;
}

Scope parse_scope(std::string_view text) {
  const Words parts = split(text, '.');
  if (parts.size() > 3) {
    throw UsageError("the part before \":\" is HOST, HOST.HCA or HOST.HCA.PORT");
  }
  const auto part = [&](std::size_t index, int lowest, int highest) {
    if (index >= parts.size() || parts[index] == "*") return kAny;
    return static_cast<int>(parse_number(parts[index], lowest, highest));
  };
  return {part(0, 0, kMaxHosts - 1), part(1, 0, kMaxHcas - 1), part(2, 1, kMaxPorts)};
}

}  // namespace

void set_speed(Port& port, std::size_t speed) {
  port.speed = speed;
  // The old field has no bit for XDR, and Linux puts NDR there.
  port.attr.active_speed = std::min(1U << speed, 0x80U);
}

std::string setting_names() {
  return join(key_names());
}

Settings::Settings(const std::vector<std::string>& preset, const std::vector<std::string>& texts)
    : from_preset_(preset.size()) {
  for (const std::string& text : preset) add(text);
  for (const std::string& text : texts) {
    try {
      add(text);
    } catch (const UsageError& error) {
      throw UsageError("--set " + text + ": " + error.what());
    }
  }
}

void Settings::add(const std::string& text) {
  const std::size_t equals = text.find('=');
  if (equals == text.npos) {
    throw UsageError("the form is [HOST[.HCA[.PORT]]:]KEY=VALUE, with one of: " + setting_names());
  }
  std::string_view key_name = std::string_view(text).substr(0, equals);
  const std::string_view value = std::string_view(text).substr(equals + 1);
  Scope scope;
  if (const std::size_t colon = key_name.find(':'); colon != key_name.npos) {
    scope = parse_scope(key_name.substr(0, colon));
    key_name.remove_prefix(colon + 1);
  }
  const Key& key = kKeys.at(parse_choice(key_name, key_names(), "an attribute"));
  if (key.stage == Stage::kAdapter && scope.port != kAny) {
    throw UsageError("this is an attribute of a whole adapter. Leave out the port");
  }
  if ((key.name == "hcas" || key.name == "shuffle") && scope.hca != kAny) {
    throw UsageError("this is an attribute of a host. Name only the host");
  }
  if (key.name == "hcas") {
    most_hcas_ = std::max(most_hcas_, static_cast<int>(parse_number(value, 0, kMaxHcas)));
  }
  settings_.push_back({text, scope, key.stage, key.parse(value)});
}

void Settings::apply(Stage stage) const {
  for (std::size_t index = 0; index < settings_.size(); ++index) {
    const Setting& setting = settings_[index];
    if (setting.stage != stage) continue;
    bool applied = false;
    for (Adapter& adapter : fabric->all_adapters()) {
      if (!setting.scope.covers(adapter)) continue;
      for (Port& port : adapter.fitted_ports()) {
        if (setting.scope.covers(adapter, port.number)) applied |= setting.change(port);
      }
    }
    if (applied || index < from_preset_) continue;
    throw UsageError("--set " + setting.text +
                     ": no port fits. Adapters count from 0 and ports from 1, within --hcas and "
                     "--ports; gids needs a RoCE port, as does bond, and pkeys, sm_lid, gid_prefix "
                     "and grh_required an InfiniBand one");
  }
}

}  // namespace ibnem::sim
