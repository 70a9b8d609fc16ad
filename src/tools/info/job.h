// ibnem-info --stats: what a job's counter files say.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "support/result.h"

namespace ibnem::info {

struct Process {
  std::string name;  // "rank 3 on node17"
  std::uint64_t rank;
  std::map<std::string, std::uint64_t> counts;

  // 0 for a counter that the file lacks, as one from an earlier release may.
  [[nodiscard]] std::uint64_t count(const std::string& counter) const;
};

struct Job {
  std::vector<Process> processes;    // by rank
  std::vector<std::string> skipped;  // "FILE: why"
};

// Fails if the folder holds no counter file.
Result<Job> read_job(const std::string& folder);

struct JobSummary {
  struct Row {
    std::string counter;
    bool is_level;
    std::uint64_t total;
    std::uint64_t most;
    std::string most_at;
  };
  struct RcQp {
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

  std::size_t processes;
  std::vector<Row> rows;
  std::vector<RcQp> links;  // the worst first
  std::vector<Trouble> troubles;
  std::vector<std::string> skipped;
};

JobSummary summarize(const Job& job);
void print_text(const JobSummary& summary);
void print_json(const JobSummary& summary);

}  // namespace ibnem::info
