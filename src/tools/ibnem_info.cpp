// ibnem-info: what ibnem would do on this node.
#include <CLI/CLI.hpp>
#include <cstdlib>
#include <iostream>

#include "support/counters.h"
#include "support/settings.h"
#include "verbs/selection.h"

namespace {

int fail(const ibnem::Error& error) {
  std::cerr << "ibnem-info: this node " << error.message << '\n';
  return 1;
}

int show_ports() {
  auto settings = ibnem::read_settings(std::getenv);
  if (!settings) return fail(settings.error());
  auto selection = ibnem::verbs::select_ports(*settings);
  if (!selection) return fail(selection.error());
  for (const ibnem::verbs::Port& port : selection->ports) {
    std::cout << "port " << port.name << ": " << describe(port) << '\n';
  }
  for (const std::string& other : selection->passed_over) {
    std::cout << "passed over " << other << '\n';
  }
  return 0;
}

// These two print Markdown, which docs/settings.md repeats.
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

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Lists the ports that ibnem would use here. Exits with 1 if there are none."};
  bool settings = false;
  bool counters = false;
  app.add_flag("--settings", settings, "List the settings instead");
  app.add_flag("--counters", counters, "List the counters instead");
  CLI11_PARSE(app, argc, argv);
  if (settings) show_settings();
  if (counters) show_counters();
  return settings || counters ? 0 : show_ports();
} catch (const std::exception& failure) {
  std::cerr << "ibnem-info: " << failure.what() << '\n';
  return 1;
}
