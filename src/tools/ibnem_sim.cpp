// ibnem-sim: runs a verbs program on the software adapter.
#include <sys/resource.h>
#include <sys/wait.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <csignal>

#include "sim/fabric/process.h"
#include "sim/fabric/topology.h"
#include "sim/launcher/launcher.h"

namespace {

using namespace ibnem::sim;

constexpr int kUsageStatus = 2;
constexpr int kFailureStatus = 125;

std::uint64_t parse_option(const std::string& name, const std::string& text, std::uint64_t lowest,
                           std::uint64_t highest) {
  try {
    return parse_number(text, lowest, highest);
  } catch (const UsageError& error) {
    throw UsageError(name + ": " + error.what());
  }
}

template <typename T>
void add_number(CLI::App& app, const std::string& name, T& value, std::uint64_t lowest,
                std::uint64_t highest, const std::string& help) {
  const auto read = [&value, name, lowest, highest](const std::string& text) {
    value = static_cast<T>(parse_option(name, text, lowest, highest));
  };
  app.add_option_function<std::string>(name, read,
                                       help + " (default " + std::to_string(value) + ")")
      ->type_name("N");
}

void declare_options(CLI::App& app, Options& options) {
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_option("--preset", "A kind of real node, which the other options change")
      ->type_name("NAME");
  const auto list = [] {
    std::fputs(list_presets().c_str(), stdout);
    throw CLI::Success();
  };
  app.add_flag_callback("--list-presets", list, "Describe the presets and exit");
  add_number(app, "--hcas", options.hcas, 0, kMaxHcas, "Adapters per host");
  add_number(app, "--ports", options.ports, 1, kMaxPorts, "Ports per adapter");
  add_number(app, "--lmc", options.lmc, 0, 7, "Each port has 2^N LIDs");
  const auto read_link = [&options](const std::string& text) {
    options.roce = parse_choice(text, {"ib", "roce"}, "a link layer for --link") == 1;
  };
  app.add_option_function<std::string>("--link", read_link, "Link layer (default ib)")
      ->type_name("ib|roce");
  const auto read_ranks = [&options](const std::string& text) {
    options.ranks_per_host = parse_option("--ranks-per-host", text, 1, kMaxProcesses);
  };
  app.add_option_function<std::string>("--ranks-per-host", read_ranks,
                                       "MPI ranks that share a host (default 1)")
      ->type_name("N");
  app.add_option("--name-hosts", options.host_prefix, "A rank's host is named this and its number")
      ->type_name("PREFIX");
  app.add_option("--set", options.settings, "Change an attribute; may be repeated")
      ->type_name("[HOST[.HCA[.PORT]]:]KEY=VALUE")
      ->allow_extra_args(false)
      ->take_all();
  app.add_option("--fault", options.faults, "Inject a fault; may be repeated")
      ->type_name("KIND[:KEY=VALUE,...]")
      ->allow_extra_args(false)
      ->take_all();
  add_number(app, "--seed", options.seed, 0, ~std::uint64_t{0}, "Seed of all random choices");
  app.add_option("--report", options.report, "Write counts of operations, bytes and faults as JSON")
      ->type_name("FILE");
  app.footer("Attributes: " + setting_names() + "\n\nFaults: " + fault_names() +
             "\n\nKeys of a fault: host, hca, port, at, for, every, rate, after, times"
             "\n\nExample: ibnem-sim --fault port-down:host=1,port=1,at=1s,for=2s -- mpiexec -n 2 "
             "./app");
}

// Fills in from the preset whatever the command line leaves open.
void apply_preset(const CLI::App& app, Options& options) {
  if (app.count("--preset") == 0) return;
  const Options preset = preset_options(app["--preset"]->as<std::string>());
  if (app.count("--hcas") == 0) options.hcas = preset.hcas;
  if (app.count("--ports") == 0) options.ports = preset.ports;
  if (app.count("--lmc") == 0) options.lmc = preset.lmc;
  for (const std::string& setting : preset.preset_settings) {
    const bool overruled = app.count("--link") != 0 && setting.find(":link_layer=") != setting.npos;
    if (!overruled) options.preset_settings.push_back(setting);
  }
}

// Ends as the command ended, by the same signal if there was one.
int pass_on(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int number = WTERMSIG(wait_status);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
  return 128 + number;
}

int run(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Runs a verbs program on a software InfiniBand adapter:\n"
      "  ibnem-sim [OPTIONS] -- COMMAND [ARGUMENT...]\n",
      "ibnem-sim");
  declare_options(app, options);
  char** const end = argv + argc;
  char** const divider = std::find(argv, end, std::string_view("--"));
  try {
    app.parse(static_cast<int>(divider - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(std::string(error.what()) + "\n" + app.help());
  }
  apply_preset(app, options);
  if (end - divider < 2) throw UsageError("no command. Use: ibnem-sim [OPTIONS] -- COMMAND");
  options.command.assign(divider + 1, end);
  return pass_on(launch(options));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const UsageError& error) {
    std::fprintf(stderr, "ibnem-sim: %s\n", error.what());
    return kUsageStatus;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "ibnem-sim: %s\n", error.what());
    return kFailureStatus;
  }
}
