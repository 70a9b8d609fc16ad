// ibnem-info's reports, for programs.
#include <algorithm>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "support/build.h"
#include "support/system.h"
#include "support/text.h"
#include "tools/info/check.h"
#include "tools/info/fleet.h"

namespace ibnem::info {
namespace {

using Json = nlohmann::ordered_json;

void print(const Json& document) {
  std::puts(document.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
}

Json object_of(const Facts& facts, Json object = Json::object()) {
  for (const Fact& fact : facts) {
    std::visit([&](const auto& value) { object[fact.name] = value; }, fact.value);
  }
  return object;
}

Json array_of(const auto& items, const auto& convert) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(convert(item));
  return array;
}

Json port_of(const PortReport& port) {
  const auto entry = [](const Facts& facts) { return object_of(facts); };
  Json object = object_of(port.facts, {{"name", port.name}});
  object["gids"] = array_of(port.gids, entry);
  object["partitions"] = array_of(port.keys, entry);
  return object;
}

Json adapter_of(const AdapterReport& adapter) {
  Json object = object_of(adapter.facts, {{"name", adapter.name}});
  object["limits"] = object_of(adapter.limits);
  object["ports"] = array_of(adapter.ports, port_of);
  return object;
}

Json choice_of(const verbs::Port& port) {
  Json object{{"port", port.name}, {"active", port.address.active}};
  if (!port.address.active) return object_of({{"reason", port.trouble}}, object);
  object["guid"] = format_guid(port.guid);
  object["gigabits"] = port.address.gigabits;
  object["link_layer"] = port.address.ethernet ? "Ethernet" : "InfiniBand";
  object["pkey"] = format_hex(port.pkey);
  object["gid_index"] = port.gid_indexes[0];
  object["pkey_index"] = port.pkey_index;
  object["mtu"] = 128 << port.address.mtu;
  return object;
}

Json rejection_of(const std::string& text) {
  const auto colon = text.find(": ");
  return {{"port", text.substr(0, colon)}, {"reason", text.substr(colon + 2)}};
}

Json feature_of(const std::string& state) {
  return {{"available", !state.starts_with("off")}, {"detail", state}};
}

Json settings_of(const Settings& settings) {
  Json object;
  auto origin = settings.origins.begin();
  for (const Setting& setting : setting_table()) {
    object[setting.name] = {{"value", setting.text_of(settings)},
                            {"origin", origin->empty() ? "default" : *origin},
                            {"default", setting.default_text},
                            {"valid", setting.valid_forms()},
                            {"help", setting.help}};
    ++origin;
  }
  return object;
}

Json sum_of(const PortSum& port) {
  return {{"host", port.host},
          {"port", port.name},
          {"guid", format_guid(port.guid)},
          {"active", port.active},
          {"gigabits", port.gigabits},
          {"bytes_sent", port.bytes.sent},
          {"bytes_read", port.bytes.read},
          {"faults", port.faults},
          {"flaps", port.flaps}};
}

Json suspect_of(const PortSum* port) {
  Json object = sum_of(*port);
  object["faults_by_host"] = port->faults_by_host;
  return object;
}

Json slow_port_of(const SlowPort& slow) {
  Json object = sum_of(*slow.port);
  object["usual_gigabits"] = slow.usual_gigabits;
  return object;
}

Json host_of(const std::pair<const std::string, FleetSummary::Host>& entry) {
  const auto& [name, host] = entry;
  Json counters;
  for (const Counter& counter : counter_table()) {
    counters[counter.name] = host.counters.*counter.member;
  }
  return {{"host", name},
          {"processes", host.processes},
          {"unfinished", host.unfinished},
          {"releases", host.releases},
          {"counters", counters}};
}

Json unfinished_of(const FleetSummary::Unfinished& one) {
  return {{"job", one.job},
          {"rank", one.rank},
          {"host", one.host},
          {"time_ms", one.time_ms},
          {"seconds", one.seconds},
          {"packets_sent", one.packets_sent},
          {"packets_received", one.packets_received}};
}

}  // namespace

void print_json(const Node& node) {
  print({{"host", host_name()},
         {"release", version()},
         {"chosen", array_of(node.selection.ports, choice_of)},
         {"passed_over", array_of(node.selection.passed_over, rejection_of)},
         {"path_migration", feature_of(node.migration)},
         {"registration_cache", feature_of(node.cache)},
         {"locked_memory_limit", describe_locked_limit(node.locked_limit)},
         {"adapters", array_of(node.adapters, adapter_of)},
         {"settings", settings_of(node.configuration.settings())},
         {"unused", node.configuration.unused()},
         {"warnings", node.configuration.warnings()},
         {"errors", node.errors()}});
}

void print_json(const std::vector<Finding>& findings) {
  const auto entry = [](const Finding& finding) -> Json {
    constexpr std::array kVerdicts{"ok", "warning", "failed"};
    return {{"verdict", kVerdicts[finding.verdict]},
            {"subject", finding.subject},
            {"text", finding.text}};
  };
  print({{"host", host_name()},
         {"healthy", healthy(findings)},
         {"findings", array_of(findings, entry)}});
}

void print_json(const FleetSummary& summary) {
  Json counters;
  for (const FleetSummary::Row& row : summary.rows) {
    Json& counter = counters[row.counter->name];
    if (row.counter->kind != Counter::kLevel) counter["total"] = row.total;
    counter["most"] = row.most;
    counter["most_at"] = row.most_at;
  }
  const auto trouble = [](const FleetSummary::Trouble& one) -> Json {
    return {{"counter", one.counter},
            {"text", one.text},
            {"processes", one.processes},
            {"remedy", one.remedy}};
  };
  const auto link = [](const FleetSummary::Link& one) -> Json {
    return {{"from", one.from}, {"port", one.port}, {"to", one.to}, {"faults", one.faults}};
  };
  print({{"processes", summary.processes},
         {"counters", counters},
         {"troubles", array_of(summary.troubles, trouble)},
         {"links", array_of(summary.links, link)},
         {"skipped", summary.skipped},
         {"jobs", summary.jobs},
         {"suspects", array_of(find_suspects(summary.ports), suspect_of)},
         {"slow_ports", array_of(find_slow_ports(summary.ports), slow_port_of)},
         {"unfinished", array_of(summary.unfinished, unfinished_of)},
         {"hosts", array_of(summary.hosts, host_of)},
         {"ports", array_of(summary.ports, sum_of)},
         {"omitted", summary.omitted}});
}

}  // namespace ibnem::info
