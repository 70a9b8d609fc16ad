// The JSON that --report writes.
#include <nlohmann/json.hpp>

#include "sim/fabric/fabric.h"
#include "sim/launcher/launcher.h"

namespace ibnem::sim {
namespace {

using Json = nlohmann::ordered_json;

Json list(const SeenValues& seen) {
  Json values = Json::array();
  for (int value = 0; value <= UINT8_MAX; ++value) {
    if (seen.has(value)) values.push_back(value);
  }
  return values;
}

std::uint64_t receives_posted(const Adapter& adapter) {
  std::uint64_t count = adapter.usage.receives_posted;
  for (const ReceiveQueue& queue : fabric->receive_queues.touched()) {
    if (queue.owner && queue.owner->adapter.get() == &adapter) count += queue.head;
  }
  return count;
}

Json describe(const Adapter& adapter) {
  const Usage& usage = adapter.usage;
  Json entry;
  entry["host"] = adapter.host;
  entry["hca"] = adapter.index;
  entry["name"] = adapter.name.data();
  entry["opens"] = usage.opens.load();
  entry["single_threaded_opens"] = usage.single_threaded_opens.load();
  entry["port_queries"] = usage.port_queries.load();
  entry["address_handles"] = usage.address_handles.load();
  entry["blocked_resolutions"] = usage.blocked_resolutions.load();
  entry["commands"] = usage.commands.load();
  entry["rc_pairs"] = usage.rc_pairs.load();
  entry["ud_pairs"] = usage.ud_pairs.load();
  entry["refused_pairs"] = usage.refused_pairs.load();
  entry["regions"] = usage.regions.load();
  entry["relaxed_regions"] = usage.relaxed_regions.load();
  entry["receives_posted"] = receives_posted(adapter);
  entry["peak_pairs"] = usage.peak_pairs.get();
  entry["peak_queue_bytes"] = usage.peak_queue_bytes.get();
  entry["largest_srq"] = usage.largest_srq.get();
  entry["largest_send_queue_bytes"] = usage.largest_send_queue_bytes.get();
  entry["comp_vectors"] = list(usage.comp_vectors);
  entry["ack_timeouts"] = list(usage.ack_timeouts);
  entry["traffic_classes"] = list(usage.traffic_classes);
  return entry;
}

Json describe(const Port& port) {
  Json entry;
  entry["host"] = port.adapter->host;
  entry["hca"] = port.adapter->index;
  entry["port"] = port.number;
  entry["bytes_sent"] = port.bytes_sent.load();
  entry["bytes_received"] = port.bytes_received.load();
  entry["link_layer"] = port.roce() ? "roce" : "ib";
  entry["subnet"] = port.subnet != kNoSubnet ? Json(port.subnet) : Json();
  entry["gbps"] = port.megabits() / 1000;
  entry["sending_pairs"] = port.sending_pairs.load();
  for (int member = 0; port.bond_members > 1 && member < port.bond_members; ++member) {
    entry["member_bytes_sent"].push_back(port.member_bytes_sent[member].load());
  }
  return entry;
}

}  // namespace

std::string make_report() {
  const auto counted = [](Counter counter) { return fabric->counters[counter].load(); };
  Json report;
  report["seed"] = fabric->seed;
  Json& operations = report["operations"];
  operations["send"] = counted(kSends);
  operations["ud_send"] = counted(kDatagrams);
  operations["rdma_write"] = counted(kRdmaWrites);
  operations["rdma_read"] = counted(kRdmaReads);
  operations["atomic"] = counted(kAtomics);
  operations["reg_mr"] = counted(kRegistrations);
  report["rnr_naks"] = counted(kRnrNaks);
  report["timeouts"] = counted(kTimeouts);
  report["path_migrations"] = counted(kPathMigrations);

  Json& faults = report["faults"] = Json::object();
  for (std::size_t i = 0; i < fabric->fault_count; ++i) {
    const std::string kind(name_of_fault(i));
    faults[kind] = faults.value(kind, std::uint64_t{0}) + fabric->faults[i].effects;
  }

  report["ports"] = report["adapters"] = Json::array();
  for (Adapter& adapter : fabric->all_adapters()) {
    if (!adapter.opened) continue;
    report["adapters"].push_back(describe(adapter));
    for (const Port& port : adapter.fitted_ports()) report["ports"].push_back(describe(port));
  }
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace ibnem::sim
