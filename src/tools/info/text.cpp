// ibnem-info's reports, for people.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "support/text.h"
#include "tools/info/check.h"
#include "tools/info/fleet.h"

namespace ibnem::info {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kMostListed = 8;

void line(const auto&... parts) {
  std::puts(printable(concat(parts...)).c_str());
}

void paragraph(std::string_view indent, std::string_view text) {
  std::string filled;
  for (const std::string_view word : split(text, ' ')) {
    if (!filled.empty() && indent.size() + filled.size() + word.size() >= kWidth) {
      line(indent, std::exchange(filled, {}));
    }
    filled += concat(filled.empty() ? "" : " ", word);
  }
  line(indent, filled);
}

std::string listed(const Facts& facts) {
  std::vector<std::string> parts;
  for (const Fact& fact : facts) {
    parts.push_back(
        std::visit([&](const auto& value) { return concat(fact.name, " ", value); }, fact.value));
  }
  return join(parts, ", ");
}

void print_adapter(const AdapterReport& adapter) {
  line("");
  line("adapter ", adapter.name, ": ", listed(adapter.facts));
  if (!adapter.limits.empty()) paragraph("  ", listed(adapter.limits));
  for (const PortReport& port : adapter.ports) {
    line("  ", port.name, ": ", listed(port.facts));
    for (const Facts& gid : port.gids) line("    GID ", listed(gid));
    for (const Facts& key : port.keys) line("    partition ", listed(key));
  }
}

void print_settings(const Settings& settings) {
  line("");
  line("settings, each ", kSettingPrefix, "<NAME>:");
  auto origin = settings.origins.begin();
  for (const Setting& setting : setting_table()) {
    const std::string value = setting.text_of(settings);
    line("  ", setting.name, " = ", value.empty() ? "\"\"" : value, " (",
         origin->empty() ? "default" : *origin, ")");
    paragraph("      ", setting.help);
    ++origin;
  }
}

std::string first_few(std::vector<std::string> names) {
  const std::size_t more = names.size() - std::min(names.size(), kMostListed);
  names.resize(names.size() - more);
  return concat(join(names, ", "), more != 0 ? concat(", and ", more, " more") : "");
}

std::string counted(std::uint64_t count, const char* noun, const char* plural = "s") {
  return concat(count, " ", noun, count == 1 ? "" : plural);
}

template <typename T>
void print_some(const std::vector<T>& items, const char* what, auto print_one) {
  const std::size_t shown = std::min(items.size(), 2 * kMostListed);
  for (const T& item : std::span(items).first(shown)) print_one(item);
  if (shown < items.size()) line("and ", items.size() - shown, " more ", what);
}

std::string name_of(const PortSum& port) {
  return concat(port.host, " ", port.name,
                port.guid != 0 ? concat(" (GUID ", format_guid(port.guid), ")") : "");
}

void print_port_table(const std::vector<PortSum>& ports) {
  if (ports.empty()) return;
  std::printf("\n%-32s %6s %16s %16s %7s %6s\n", "host and port", "Gb/s", "bytes sent",
              "bytes read", "faults", "flaps");
  print_some(ports, "ports, which --json has", [](const PortSum& port) {
    std::printf("%-32s %6s %16" PRIu64 " %16" PRIu64 " %7" PRIu64 " %6" PRIu64 "\n",
                printable(concat(port.host, " ", port.name)).c_str(),
                port.active ? concat(port.gigabits).c_str() : "-", port.bytes.sent, port.bytes.read,
                port.faults, port.flaps);
  });
}

}  // namespace

void print_text(const Node& node) {
  for (const verbs::Port& port : node.selection.ports) {
    line("port ", port.name, ": ", describe(port));
  }
  for (const std::string& other : node.selection.passed_over) line("passed over ", other);
  line("path migration: ", node.migration);
  line("registration cache: ", node.cache);
  line("locked-memory limit: ", describe_locked_limit(node.locked_limit));
  for (const AdapterReport& adapter : node.adapters) print_adapter(adapter);
  print_settings(node.configuration.settings());
  if (!node.configuration.unused().empty()) {
    line("");
    line("set, but of no use to ibnem: ", join(node.configuration.unused(), ", "));
  }
  // Last, where a terminal still shows them.
  std::fflush(stdout);
  for (const auto& remarks : {node.configuration.warnings(), node.errors()}) {
    for (const std::string& remark : remarks) {
      std::fprintf(stderr, "ibnem-info: this node %s\n", remark.c_str());
    }
  }
}

void print_text(const std::vector<Finding>& findings) {
  constexpr std::array kVerdicts{"ok       ", "warning  ", "FAILED   "};
  for (const Finding& finding : findings) {
    line(kVerdicts[finding.verdict], finding.subject, ": ", finding.text);
  }
  line(healthy(findings) ? "This node can run jobs." : "This node is not fit to run jobs.");
}

void print_text(const FleetSummary& summary) {
  line(counted(summary.processes, "process", "es"),
       summary.jobs > 1
           ? concat(" of ", summary.jobs, " jobs, on ", counted(summary.hosts.size(), "host"))
           : "");
  line("");
  std::printf("%-24s %16s %16s\n", "counter", "total", "most");
  for (const FleetSummary::Row& row : summary.rows) {
    if (row.most == 0) continue;
    std::printf("%-24s %16s %16" PRIu64 "  %s\n", row.counter->name,
                row.counter->kind == Counter::kLevel ? "" : concat(row.total).c_str(), row.most,
                printable(row.most_at).c_str());
  }
  print_port_table(summary.ports);
  line("");
  const std::vector<const PortSum*> suspects = find_suspects(summary.ports);
  const std::vector<SlowPort> slow_ports = find_slow_ports(summary.ports);
  print_some(suspects, "suspects", [](const PortSum* port) {
    line("suspect: ", name_of(*port), ": ", counted(port->flaps, "flap"), ", and ",
         counted(port->faults, "fault"), " on links to ",
         counted(port->faults_by_host.size(), "host"));
  });
  print_some(slow_ports, "slow ports", [](const SlowPort& slow) {
    line("slow: ", name_of(*slow.port), " ran at ", slow.port->gigabits, " Gb/s, where ",
         slow.usual_gigabits, " is usual. Reseat or replace its cable.");
  });
  print_some(summary.unfinished, "unfinished ranks", [](const FleetSummary::Unfinished& one) {
    line("unfinished: rank ", one.rank, " on ", one.host, " of job ", one.job, " last wrote at ",
         format_utc(static_cast<std::time_t>(one.time_ms / 1000), "%FT%TZ"), ", after ",
         one.seconds, " s, with ", counted(one.packets_sent, "packet"), " sent and ",
         one.packets_received, " received");
  });
  for (const std::string& file : summary.skipped) line("skipped ", file);
  for (const FleetSummary::Trouble& trouble : summary.troubles) {
    line("trouble: ", first_few(trouble.processes), " ", trouble.text, ".");
    line("  ", trouble.remedy);
  }
  print_some(summary.links, "links", [](const FleetSummary::Link& link) {
    line("link: ", link.from, ", port ", link.port, ", to ", link.to, ": ",
         counted(link.faults, "fault"));
  });
  if (summary.omitted != 0) line(summary.omitted, " entries were left out of lists that are full.");
  if (summary.troubles.empty() && suspects.empty() && slow_ports.empty() &&
      summary.unfinished.empty()) {
    line("No rank or link shows trouble.");
  }
}

}  // namespace ibnem::info
