#include "tools/info/node.h"

#include <arpa/inet.h>
#include <sys/resource.h>

#include "memory/unmap_monitor.h"
#include "support/system.h"
#include "support/text.h"
#include "transport/summary.h"
#include "verbs/environment.h"

namespace ibnem::info {
namespace {

Fact number(const char* name, auto value) {
  return {name, static_cast<std::uint64_t>(value)};
}

std::vector<Facts> list_gids(const verbs::Device& device, std::uint8_t port, int length) {
  constexpr std::array kTypes{"InfiniBand", "RoCE v1", "RoCE v2"};
  std::vector<Facts> gids;
  for (int index = 0; index < length; ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(device.context(), port, index, &entry, 0) != 0) continue;  // vacant
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(AF_INET6, entry.gid.raw, text.data(), text.size());
    gids.push_back({number("index", index),
                    {"address", text.data()},
                    {"type", entry.gid_type < kTypes.size() ? kTypes[entry.gid_type] : "other"}});
  }
  return gids;
}

std::vector<Facts> list_keys(const verbs::Device& device, std::uint8_t port, int length) {
  constexpr std::uint16_t kFull = verbs::kFullMember;
  std::vector<Facts> keys;
  for (int index = 0; index < length; ++index) {
    __be16 raw = 0;
    if (ibv_query_pkey(device.context(), port, index, &raw) != 0) continue;
    const std::uint16_t key = ntohs(raw);
    if ((key & ~kFull) == 0) continue;
    keys.push_back({number("index", index),
                    {"key", format_hex(key)},
                    {"membership", (key & kFull) != 0 ? "full" : "limited"}});
  }
  return keys;
}

PortReport report_port(const verbs::Device& device, std::uint8_t port) {
  PortReport report{concat(device.name(), ":", port)};
  ibv_port_attr attributes{};
  if (auto status =
          verbs::check(ibv_query_port(device.context(), port, &attributes), "ibv_query_port");
      !status) {
    report.facts = {{"error", status.error().message}};
    return report;
  }
  const wire::PortAddress address = verbs::query_port(device, port, default_settings()).address;
  report.facts = {{"state", lower_case(ibv_port_state_str(attributes.state))},
                  {"link_layer", address.ethernet ? "Ethernet" : "InfiniBand"},
                  number("gigabits", address.gigabits),
                  number("active_mtu", 128 << address.mtu),
                  number("max_msg_sz", attributes.max_msg_sz)};
  if (!address.ethernet) {
    report.facts.push_back(number("lid", address.lid));
    report.facts.push_back(number("lmc", address.lmc));
    report.facts.push_back(number("sm_lid", attributes.sm_lid));
  }
  report.gids = list_gids(device, port, attributes.gid_tbl_len);
  report.keys = list_keys(device, port, attributes.pkey_tbl_len);
  return report;
}

AdapterReport report_adapter(const std::string& name) {
  auto opened = verbs::Device::open(name);
  if (!opened) return {name, {{"error", opened.error().message}}};
  const verbs::Device& device = **opened;
  const ibv_device_attr& limits = device.limits();
  AdapterReport report{
      name,
      {{"firmware", limits.fw_ver}, {"near_processors", device.locality().describe()}},
      {number("max_qp", limits.max_qp), number("max_qp_wr", limits.max_qp_wr),
       number("max_cqe", limits.max_cqe), number("max_srq_wr", limits.max_srq_wr),
       number("max_mr", limits.max_mr), number("max_mr_size", limits.max_mr_size),
       number("max_qp_rd_atom", limits.max_qp_rd_atom)}};
  for (int port = 1; port <= limits.phys_port_cnt; ++port) {
    report.ports.push_back(report_port(device, port));
  }
  return report;
}

std::string describe_cache(const Settings& settings) {
  if (settings.regcache_size == 0) return "off, because REGCACHE_SIZE is 0";
  const auto monitor = memory::UnmapMonitor::shared();
  return monitor ? "on" : concat("off, because ", monitor.error().message);
}

}  // namespace

Node Node::survey() {
  Node node{Configuration::load(), raise_locked_memory_limit()};
  node.remarks = verbs::prepare_environment();
  verbs::reject_absent_aliases(node.configuration);
  const Settings& settings = node.configuration.settings();
  if (auto names = verbs::list_devices()) {
    for (const std::string& name : *names) node.adapters.push_back(report_adapter(name));
  }
  node.cache = describe_cache(settings);
  if (auto selection = verbs::select_ports(settings, 0)) {
    node.selection = std::move(*selection);
    node.migration = transport::describe_migration(settings, node.selection.ports);
  } else {
    node.failure = selection.error();
    node.migration = "off, because there is no port";
  }
  return node;
}

std::vector<std::string> Node::errors() const {
  std::vector<std::string> all = configuration.errors();
  if (failure) all.push_back(failure->message);
  return all;
}

std::string describe_locked_limit(std::uint64_t limit) {
  return limit == RLIM_INFINITY ? "unlimited" : format_bytes(limit);
}

}  // namespace ibnem::info
