// The steps of ibnem-sim: lay out a fabric, plan its faults, run a command on it, and report.
#pragma once

#include "sim/launcher/values.h"

namespace ibnem::sim {

struct Options {
  int hcas = 1;
  int ports = 2;
  int lmc = 1;
  bool roce = false;
  std::uint64_t seed = 1;
  // 0 leaves one rank to a host, and MPI_LOCALNRANKS as it is.
  int ranks_per_host = 0;
  std::string host_prefix;  // empty leaves the machine's name
  std::vector<std::string> preset_settings;
  std::vector<std::string> settings;
  std::vector<std::string> faults;
  std::string report;
  std::vector<std::string> command;
};

// These two fill in the arena, and throw UsageError.
void build_hosts(const Options& options);
void plan_faults(const Options& options);

// The options that make a kind of node. Throws UsageError.
Options preset_options(std::string_view name);
std::string list_presets();

std::string setting_names();
std::string fault_names();
std::string_view name_of_fault(std::size_t index);

// Returns the command's wait status.
int launch(const Options& options);
// The counts so far, as JSON.
std::string make_report();

}  // namespace ibnem::sim
