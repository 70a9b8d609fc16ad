#include "tools/info/job.h"

#include <algorithm>
#include <array>

#include "support/counters.h"
#include "support/text.h"

namespace ibnem::info {
namespace {

// A counter is trouble where it exceeds one in `share` of another, or with no other, zero.
struct Symptom {
  const char* counter;
  const char* text;
  const char* remedy;
  const char* of = nullptr;
  std::uint64_t share = 1;
};

constexpr std::uint64_t kTooFewToJudge = 10;

constexpr auto kSymptoms = std::to_array<Symptom>({
    {"peers_lost", "gave up on a peer", "Its message in the job's output names the cause."},
    {"adapter_resets", "had to rebuild an adapter's queues", "Read that node's kernel log."},
    {"reconnects", "lost a connection and made a new one",
     "Check the cables and switch ports of the links with faults."},
    {"path_migrations", "moved a connection to its alternate path",
     "Check the cables and switch ports of the links with faults."},
    {"handshakes_refused", "refused handshakes",
     "Check that every node has the same release of ibnem."},
    {"handshake_retries", "repeated many handshakes",
     "Look for packet loss, or for ports that cannot reach each other.", "connections"},
    {"copy_fallbacks", "copied large messages that could not be registered",
     "Raise the locked-memory limit; ibnem-info --check shows it."},
    {"connections_recycled", "ran short of queue pairs",
     "Use fewer ranks per adapter, or lower QPS_PER_PORT."},
    {"senders_held", "held senders back, having too many unexpected messages",
     "Post receives sooner, or raise UNEXPECTED_MAX_COUNT and UNEXPECTED_MAX_SIZE."},
    {"vbuf_stalls", "often waited for a send buffer", "Raise PINNED_MAX.", "packets_sent", 20},
    {"credit_stalls", "often waited for a receiver",
     "Its peers are slow to receive; if they are not, raise CREDITS.", "packets_sent", 20},
});

bool shows(const Process& process, const Symptom& symptom) {
  const std::uint64_t count = process.count(symptom.counter);
  if (symptom.of == nullptr) return count > 0;
  return count >= kTooFewToJudge && count > process.count(symptom.of) / symptom.share;
}

void find_symptoms(const Job& job, std::vector<JobSummary::Trouble>& troubles) {
  for (const Symptom& symptom : kSymptoms) {
    std::multimap<std::uint64_t, const Process*, std::greater<>> worst_first;
    for (const Process& process : job.processes) {
      if (shows(process, symptom)) worst_first.emplace(process.count(symptom.counter), &process);
    }
    if (worst_first.empty()) continue;
    JobSummary::Trouble trouble{symptom.counter, symptom.text, {}, symptom.remedy};
    for (const auto& [count, process] : worst_first) {
      trouble.processes.push_back(concat(process->name, " (", count, ")"));
    }
    troubles.push_back(std::move(trouble));
  }
}

// Only gaps can be seen: a file does not say how large its job was.
void find_missing_ranks(const Job& job, std::vector<JobSummary::Trouble>& troubles) {
  JobSummary::Trouble trouble{"",
                              "left no counter file",
                              {},
                              "It did not reach MPI_Finalize, or wrote to a folder of its node."};
  std::uint64_t expected = 0;
  for (const Process& process : job.processes) {
    if (process.rank == expected + 1) trouble.processes.push_back(concat("rank ", expected));
    if (process.rank > expected + 1) {
      trouble.processes.push_back(concat("ranks ", expected, " to ", process.rank - 1));
    }
    expected = process.rank + 1;
  }
  if (!trouble.processes.empty()) troubles.push_back(std::move(trouble));
}

std::vector<JobSummary::RcQp> find_links(const Job& job) {
  std::vector<JobSummary::RcQp> links;
  for (const Process& process : job.processes) {
    for (const auto& [name, count] : process.counts) {
      const auto parts = split(name, '/');
      if (!name.starts_with(kLinkFaultPrefix) || parts.size() != 4) continue;
      links.push_back(
          {process.name, std::string(parts[1]),
           concat(parts[2] == "-1" ? "a process" : concat("rank ", parts[2]), " on ", parts[3]),
           count});
    }
  }
  std::stable_sort(links.begin(), links.end(),
                   [](const auto& a, const auto& b) { return a.faults > b.faults; });
  return links;
}

}  // namespace

std::uint64_t Process::count(const std::string& counter) const {
  const auto found = counts.find(counter);
  return found != counts.end() ? found->second : 0;
}

JobSummary summarize(const Job& job) {
  JobSummary summary{job.processes.size(), {}, find_links(job), {}, job.skipped};
  for (const Counter& counter : counter_table()) {
    JobSummary::Row row{counter.name, counter.kind == Counter::kLevel};
    for (const Process& process : job.processes) {
      const std::uint64_t count = process.count(row.counter);
      row.total += count;
      if (count <= row.most) continue;
      row.most = count;
      row.most_at = process.name;
    }
    summary.rows.push_back(std::move(row));
  }
  find_missing_ranks(job, summary.troubles);
  find_symptoms(job, summary.troubles);
  return summary;
}

}  // namespace ibnem::info
