// ibnem-info: what ibnem would do on this node, whether it can, and how jobs go and went.
#include <CLI/CLI.hpp>
#include <iostream>

#include "support/aliases.h"
#include "support/build.h"
#include "support/counters.h"
#include "support/text.h"
#include "tools/info/check.h"
#include "tools/info/fleet.h"
#include "tools/info/live.h"

namespace {

namespace info = ibnem::info;

constexpr int kUnfit = 1;
constexpr int kMisused = 2;

// These three print Markdown, which the manual repeats.
void show_settings() {
  std::cout << "| Setting | Default | Values | Meaning |\n|---|---|---|---|\n";
  for (const ibnem::Setting& setting : ibnem::setting_table()) {
    std::cout << "| `" << setting.name << "` | " << setting.default_text << " | "
              << setting.valid_forms() << " | " << setting.help << " |\n";
  }
}

void show_counters() {
  std::cout << "| Counter | Meaning |\n|---|---|\n";
  for (const ibnem::Counter& counter : ibnem::counter_table()) {
    std::cout << "| `" << counter.name << "` | " << counter.help << " |\n";
  }
}

void show_aliases() {
  std::cout << "| Variable | Sets | Values, if not the setting's |\n|---|---|---|\n";
  for (const ibnem::Alias& alias : ibnem::alias_table()) {
    std::cout << "| `" << alias.name << "` | `" << alias.setting << "` | "
              << (alias.forms != nullptr ? alias.forms : "") << " |\n";
  }
}

void print(const auto& report, bool json) {
  json ? info::print_json(report) : info::print_text(report);
}

int show_fleet(const std::vector<std::string>& roots, bool json, bool prometheus) {
  auto fleet = info::summarize_fleet(roots);
  if (!fleet) {
    std::cerr << "ibnem-info: " << ibnem::printable(fleet.error().message) << '\n';
    return kUnfit;
  }
  prometheus ? info::print_prometheus(*fleet) : print(*fleet, json);
  for (const std::string& file : fleet->skipped) {
    if (prometheus) std::cerr << "ibnem-info: skipped " << ibnem::printable(file) << '\n';
  }
  return 0;
}

int show_node(bool check, bool json) {
  const info::Node node = info::Node::survey();
  if (!check) {
    print(node, json);
    return node.errors().empty() ? 0 : kUnfit;
  }
  const std::vector<info::Finding> findings = info::check(node);
  print(findings, json);
  return info::healthy(findings) ? 0 : kUnfit;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app(
      "Shows the ports that ibnem would use on this node and why, the adapters, and the settings.\n"
      "Exits with 1 if a job could not start here.",
      "ibnem-info");
  app.set_version_flag("--version", std::string("ibnem ") + ibnem::version());
  const auto flag = [&app](const char* name, const char* help) {
    return app.add_flag(name)->description(help);
  };
  auto* json = flag("--json", "Print one JSON object");
  auto* check = flag("--check", "Try a loopback transfer and the locked-memory limit");
  std::vector<std::string> roots;
  auto* stats =
      app.add_option("--stats", roots, "Sum up the counters of jobs, and point at trouble")
          ->type_name("DIR")
          ->excludes(check);
  auto* prometheus =
      flag("--prometheus", "Print those sums in Prometheus's format")->needs(stats)->excludes(json);
  auto* live =
      flag("--live", "Show what your running ranks on this node are doing")->excludes(check, stats);
  unsigned refresh = 0;
  app.add_option("--refresh", refresh, "Show that again and again, so many seconds apart")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 86400))
      ->needs(live);
  const auto table = [&](const char* name, const char* help) {
    return flag(name, help)->excludes(json, check, stats, live);
  };
  auto* settings = table("--settings", "Print the manual's table of settings");
  auto* counters = table("--counters", "Print the manual's table of counters");
  auto* aliases = table("--aliases", "Print the manual's table of MVAPICH2's variables");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kMisused;
  }
  if (*settings) show_settings();
  if (*counters) show_counters();
  if (*aliases) show_aliases();
  if (*settings || *counters || *aliases) return 0;
  const bool as_json = json->count() != 0;
  if (*stats) return show_fleet(roots, as_json, prometheus->count() != 0);
  if (!*live) return show_node(check->count() != 0, as_json);
  info::show_live(as_json, std::chrono::seconds(refresh));
  return 0;
} catch (const std::exception& failure) {
  std::cerr << "ibnem-info: " << failure.what() << '\n';
  return kUnfit;
}
