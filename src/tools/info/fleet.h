// ibnem-info --stats: what the counter files of one job, or of many, say.
#pragma once

#include <set>

#include "support/result.h"
#include "tools/info/port_tally.h"

namespace ibnem::info {

struct FleetSummary {
  struct Row {
    const Counter* counter;
    std::uint64_t total;
    std::uint64_t most;
    std::string most_at;
  };
  struct Host {
    std::uint64_t processes = 0;
    std::uint64_t unfinished = 0;
    std::set<std::string> releases;
    Counters counters{};  // of a level, the most
  };
  struct Link {
    std::string from;
    std::string port;
    std::string to;
    std::uint64_t faults;
  };
  struct Trouble {
    std::string counter;  // empty where no counter shows it
    std::string text;
    std::vector<std::string> processes;  // the worst first
    std::string remedy;
  };
  // As of its last file.
  struct Unfinished {
    std::string job;
    int rank;
    std::string host;
    std::uint64_t time_ms;
    std::uint64_t seconds;
    std::uint64_t packets_sent;
    std::uint64_t packets_received;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the generated 0 for a pointer
    auto operator<=>(const Unfinished&) const = default;
  };

  std::size_t processes = 0;
  std::size_t jobs = 0;
  std::vector<Row> rows;
  std::map<std::string, Host> hosts;
  std::vector<PortSum> ports;
  std::vector<Link> links;  // the worst first
  std::vector<Trouble> troubles;
  std::vector<Unfinished> unfinished;
  std::vector<std::string> skipped;  // "FILE: why"
  std::size_t skipped_count = 0;
  std::size_t omitted = 0;  // from lists that were too long
};

// Fails if there is no counter file.
Result<FleetSummary> summarize_fleet(const std::vector<std::string>& roots);

void print_text(const FleetSummary& summary);
void print_json(const FleetSummary& summary);
void print_prometheus(const FleetSummary& summary);

}  // namespace ibnem::info
