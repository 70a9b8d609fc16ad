// All of ibnem-info that reads or writes JSON, since the library is slow to compile.
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support/system.h"
#include "support/text.h"
#include "tools/info/check.h"
#include "tools/info/job.h"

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

// The name is "rank<RANK>-<HOST>-<PID>", and a host's own name may hold hyphens.
std::string host_in(const std::string& stem) {
  const auto first = stem.find('-');
  const auto last = stem.rfind('-');
  return first != last ? concat(" on ", stem.substr(first + 1, last - first - 1)) : "";
}

Result<Process> read_process(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return Error{"it is not a file"};
  std::ifstream file(path);
  if (!file) return Error{describe_errno(errno)};
  const Json object = Json::parse(file, nullptr, false);
  if (object.is_discarded()) return Error{"it is not JSON, or is cut short"};
  Process process{};
  for (const auto& [name, value] : object.items()) {
    if (value.is_number_unsigned()) process.counts[name] = value.get<std::uint64_t>();
  }
  if (!process.counts.contains("rank")) return Error{"it is not a counter file"};
  process.rank = process.count("rank");
  process.name = concat("rank ", process.rank, host_in(path.stem()));
  return process;
}

}  // namespace

Result<Job> read_job(const std::string& folder) {
  std::error_code failure;
  std::vector<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder, failure)) {
    if (entry.path().extension() == ".json") paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  Job job;
  for (const auto& path : paths) {
    if (auto process = read_process(path)) {
      job.processes.push_back(std::move(*process));
    } else {
      job.skipped.push_back(concat(path.string(), ": ", process.error().message));
    }
  }
  std::stable_sort(job.processes.begin(), job.processes.end(),
                   [](const Process& a, const Process& b) { return a.rank < b.rank; });
  if (!job.processes.empty()) return job;
  if (failure) job.skipped.push_back(failure.message());
  return Error{concat("there is no counter file in ", folder,
                      job.skipped.empty() ? "" : concat(" (", job.skipped.front(), ")"),
                      ". Name the folder that ", kSettingPrefix, "STATS_DIR named for the job.")};
}

void print_json(const Node& node) {
  print({{"host", host_name()},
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

void print_json(const JobSummary& summary) {
  Json counters;
  for (const JobSummary::Row& row : summary.rows) {
    Json& counter = counters[row.counter];
    if (!row.is_level) counter["total"] = row.total;
    counter["most"] = row.most;
    counter["most_at"] = row.most_at;
  }
  const auto trouble = [](const JobSummary::Trouble& one) -> Json {
    return {{"counter", one.counter},
            {"text", one.text},
            {"processes", one.processes},
            {"remedy", one.remedy}};
  };
  const auto link = [](const JobSummary::RcQp& one) -> Json {
    return {{"from", one.from}, {"port", one.port}, {"to", one.to}, {"faults", one.faults}};
  };
  print({{"processes", summary.processes},
         {"counters", counters},
         {"troubles", array_of(summary.troubles, trouble)},
         {"links", array_of(summary.links, link)},
         {"skipped", summary.skipped}});
}

}  // namespace ibnem::info
