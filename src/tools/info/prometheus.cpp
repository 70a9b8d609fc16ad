// ibnem-info --stats --prometheus, for a node exporter's textfile collector.
#include <cstdio>
#include <nlohmann/json.hpp>

#include "support/text.h"
#include "tools/info/fleet.h"

namespace ibnem::info {
namespace {

// With its control characters gone, JSON's escapes are Prometheus's.
std::string label(const char* name, std::string_view value) {
  using nlohmann::json;
  return concat(name, "=",
                json(printable(value)).dump(-1, ' ', false, json::error_handler_t::replace));
}

std::string labels_of(const PortSum& port) {
  return concat(label("host", port.host), ",", label("port", port.name));
}

// One metric's lines. Names that differ only in what label() replaces share a line.
class Metric {
 public:
  Metric(std::string_view name, std::string_view help)
      : name_(concat("ibnem_", name)), help_(help) {}
  Metric(const Metric&) = delete;
  ~Metric() {
    std::printf("# HELP %s %s\n# TYPE %s %s\n", name_.c_str(), help_.c_str(), name_.c_str(),
                name_.ends_with("_total") ? "counter" : "gauge");
    for (const auto& [labels, value] : samples_) {
      std::printf("%s%s %llu\n", name_.c_str(), labels.c_str(), value);
    }
  }

  void add(std::string_view labels, std::uint64_t value) {
    samples_[labels.empty() ? "" : concat("{", labels, "}")] += value;
  }

 private:
  std::string name_;
  std::string help_;
  std::map<std::string, unsigned long long> samples_;
};

void print_hosts(const FleetSummary& summary) {
  const auto print_metric = [&](std::string_view name, const char* help, auto figure) {
    Metric metric(name, help);
    for (const auto& [host, sums] : summary.hosts) metric.add(label("host", host), figure(sums));
  };
  using Host = FleetSummary::Host;
  print_metric("processes", "Counter files.", [](const Host& host) { return host.processes; });
  print_metric("unfinished_processes", "Those of ranks that have not finalized.",
               [](const Host& host) { return host.unfinished; });
  for (const Counter& counter : counter_table()) {
    print_metric(concat(counter.name, counter.kind == Counter::kLevel ? "_max" : "_total"),
                 counter.help, [&](const Host& host) { return host.counters.*counter.member; });
  }
}

void print_ports(const FleetSummary& summary) {
  const auto print_metric = [&](const char* name, const char* help, auto figure) {
    Metric metric(name, help);
    for (const PortSum& port : summary.ports) metric.add(labels_of(port), figure(port));
  };
  print_metric("port_sent_bytes_total", "Bytes of packets and RDMA writes.",
               [](const PortSum& port) { return port.bytes.sent; });
  print_metric("port_read_bytes_total", "Bytes fetched by RDMA read.",
               [](const PortSum& port) { return port.bytes.read; });
  print_metric("port_faults_total", "Connections that failed while they ran on the port.",
               [](const PortSum& port) { return port.faults; });
  print_metric("port_flaps_total", "Times that its link went down.",
               [](const PortSum& port) { return port.flaps; });
  print_metric("port_speed_bytes", "Its rate per second in the latest file, or 0 if it was down.",
               [](const PortSum& port) { return port.active ? port.gigabits * 125000000 : 0; });
  Metric info("port_info", "The GUID by which a switch knows the port.");
  for (const PortSum& port : summary.ports) {
    info.add(concat(labels_of(port), ",", label("guid", format_guid(port.guid))), 1);
  }
  Metric suspect("port_suspect_place", "1 for the port that is likeliest to be bad, and so on.");
  std::uint64_t place = 0;
  for (const PortSum* port : find_suspects(summary.ports)) suspect.add(labels_of(*port), ++place);
  Metric slow("port_slow", "1 for a port with at most half the usual rate of its namesakes.");
  for (const SlowPort& one : find_slow_ports(summary.ports)) slow.add(labels_of(*one.port), 1);
}

}  // namespace

void print_prometheus(const FleetSummary& summary) {
  Metric("jobs", "Jobs that have counter files.").add("", summary.jobs);
  Metric("skipped_files", "Files that could not be read.").add("", summary.skipped_count);
  print_hosts(summary);
  print_ports(summary);
}

}  // namespace ibnem::info
