// The JSON that --report writes.
#include <nlohmann/json.hpp>

#include "sim/fabric/fabric.h"
#include "sim/launcher/launcher.h"

namespace ibnem::sim {

std::string make_report() {
  using Json = nlohmann::ordered_json;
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

  Json& ports = report["ports"] = Json::array();
  for (Adapter& adapter : fabric->all_adapters()) {
    if (!adapter.opened) continue;
    for (const Port& port : adapter.fitted_ports()) {
      Json& entry = ports.emplace_back();
      entry["host"] = adapter.host;
      entry["hca"] = adapter.index;
      entry["port"] = port.number;
      entry["bytes_sent"] = port.bytes_sent.load();
      entry["bytes_received"] = port.bytes_received.load();
    }
  }
  return report.dump(2) + "\n";
}

}  // namespace ibnem::sim
