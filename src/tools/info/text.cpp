// ibnem-info's reports, for people.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "support/text.h"
#include "tools/info/check.h"
#include "tools/info/job.h"

namespace ibnem::info {
namespace {

constexpr std::size_t kWidth = 100;
constexpr std::size_t kMostListed = 8;

void line(const auto&... parts) {
  std::puts(concat(parts...).c_str());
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
  line("\nadapter ", adapter.name, ": ", listed(adapter.facts));
  if (!adapter.limits.empty()) paragraph("  ", listed(adapter.limits));
  for (const PortReport& port : adapter.ports) {
    line("  ", port.name, ": ", listed(port.facts));
    for (const Facts& gid : port.gids) line("    GID ", listed(gid));
    for (const Facts& key : port.keys) line("    partition ", listed(key));
  }
}

void print_settings(const Settings& settings) {
  line("\nsettings, each ", kSettingPrefix, "<NAME>:");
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
    line("\nset, but of no use to ibnem: ", join(node.configuration.unused(), ", "));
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

void print_text(const JobSummary& summary) {
  line(summary.processes, summary.processes == 1 ? " process\n" : " processes\n");
  std::printf("%-24s %16s %16s\n", "counter", "total", "most");
  for (const JobSummary::Row& row : summary.rows) {
    if (row.most == 0) continue;
    std::printf("%-24s %16s %16" PRIu64 "  %s\n", row.counter.c_str(),
                row.is_level ? "" : concat(row.total).c_str(), row.most, row.most_at.c_str());
  }
  line("");
  for (const std::string& file : summary.skipped) line("skipped ", file);
  for (const JobSummary::Trouble& trouble : summary.troubles) {
    line("trouble: ", first_few(trouble.processes), " ", trouble.text, ".");
    line("  ", trouble.remedy);
  }
  const std::size_t shown = std::min(summary.links.size(), 2 * kMostListed);
  for (const JobSummary::RcQp& link : std::span(summary.links).first(shown)) {
    line("link: ", link.from, ", port ", link.port, ", to ", link.to, ": ", link.faults,
         link.faults == 1 ? " fault" : " faults");
  }
  if (shown < summary.links.size()) line("and ", summary.links.size() - shown, " more links");
  if (summary.troubles.empty() && summary.links.empty()) line("No rank or link shows trouble.");
}

}  // namespace ibnem::info
