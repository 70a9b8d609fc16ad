#include "tools/info/fleet.h"

#include <algorithm>
#include <array>

#include "support/settings.h"
#include "support/text.h"
#include "tools/info/counter_reader.h"
#include "tools/info/shortlist.h"

namespace ibnem::info {
namespace {

// A counter is trouble where it exceeds one in `share` of another, or with no other, zero.
struct Symptom {
  const char* name;
  std::uint64_t Counters::*counter;
  const char* text;
  const char* remedy;
  std::uint64_t Counters::*of = nullptr;
  std::uint64_t share = 1;
  std::uint64_t too_few_to_judge = 10;

  [[nodiscard]] bool shows_in(const Counters& counters) const {
    const std::uint64_t count = counters.*counter;
    return of == nullptr ? count > 0 : count >= too_few_to_judge && count > counters.*of / share;
  }
};

constexpr auto kSymptoms = std::to_array<Symptom>({
    {"peers_lost", &Counters::peers_lost, "gave up on a peer",
     "Its message in the job's output names the cause."},
    {"adapter_resets", &Counters::adapter_resets, "had to rebuild an adapter's queues",
     "Read that node's kernel log."},
    {"reconnects", &Counters::reconnects, "lost a connection and made a new one",
     "Check the cables and switch ports of the links with faults."},
    {"path_migrations", &Counters::path_migrations, "moved a connection to its alternate path",
     "Check the cables and switch ports of the links with faults."},
    {"handshakes_refused", &Counters::handshakes_refused, "refused handshakes",
     "Check that every node has the same release of ibnem."},
    {"handshake_retries", &Counters::handshake_retries, "repeated many handshakes",
     "Look for packet loss, or for ports that cannot reach each other.", &Counters::connections},
    {"copy_fallbacks", &Counters::copy_fallbacks,
     "copied large messages that could not be registered",
     "Raise the locked-memory limit; ibnem-info --check shows it."},
    {"connections_recycled", &Counters::connections_recycled, "ran short of queue pairs",
     "Use fewer ranks per adapter, or lower QPS_PER_PORT."},
    {"senders_held", &Counters::senders_held,
     "held senders back, having too many unexpected messages",
     "Post receives sooner, or raise UNEXPECTED_MAX_COUNT and UNEXPECTED_MAX_SIZE."},
    {"vbuf_stalls", &Counters::vbuf_stalls, "often waited for a send buffer", "Raise PINNED_MAX.",
     &Counters::packets_sent, 20},
    {"credit_stalls", &Counters::credit_stalls, "often waited for a receiver",
     "Its peers are slow to receive; if they are not, raise CREDITS.", &Counters::packets_sent, 20},
    {"regcache_misses", &Counters::regcache_misses, "kept missing the registration cache",
     "Reuse buffers, or raise REGCACHE_SIZE; ibnem-info --check says whether the cache works.",
     &Counters::regcache_hits, 1, 100},
});

// A count of one process, which sorts before those that are lower.
struct Figure {
  std::uint64_t count = 0;
  int rank = 0;
  std::string host;
  std::string job;
  std::string link;

  bool operator<(const Figure& other) const {
    return std::tie(other.count, job, rank, host, link) <
           std::tie(count, other.job, other.rank, other.host, other.link);
  }
};

// Which ranks of one launch have left a file.
struct Launch {
  void add(const Member& member) {
    size = std::max({size, member.size, member.rank + 1});
    auto next = runs.upper_bound(member.rank);
    auto run = next != runs.begin() ? std::prev(next) : runs.end();
    if (run == runs.end() || run->second < member.rank) run = runs.emplace(member.rank, 0).first;
    run->second = std::max(run->second, member.rank + 1);
    if (next == runs.end() || next->first != run->second) return;
    run->second = next->second;
    runs.erase(next);
  }

  int size = 0;
  std::map<int, int> runs;  // from the first rank of each to the one after its last
};

class Fleet {
 public:
  void add(const StoredRecord& record);
  void skip(const std::string& complaint) { skipped_.add(complaint); }
  FleetSummary finish() &&;

 private:
  [[nodiscard]] std::string of_job(const std::string& job) const {
    return summary_.jobs > 1 && !job.empty() ? concat(" of job ", job) : "";
  }
  [[nodiscard]] std::string name_of(const Figure& figure) const {
    return concat("rank ", figure.rank, figure.host.empty() ? "" : " on ", figure.host,
                  of_job(figure.job));
  }
  template <typename T>
  const std::vector<T>& settled(Shortlist<T>& list) {
    const std::vector<T>& items = list.settle();
    summary_.omitted += list.omitted();
    return items;
  }
  void count_jobs();
  void list_missing_ranks();
  void list_symptoms();
  void list_links();

  FleetSummary summary_;
  Counters totals_{};
  std::vector<Figure> most_ = std::vector<Figure>(counter_table().size());
  PortTally ports_;
  std::map<std::pair<std::string, std::uint64_t>, Launch> launches_;  // by job and group
  std::array<Shortlist<Figure>, kSymptoms.size()> symptoms_;
  Shortlist<Figure> links_;
  Shortlist<FleetSummary::Unfinished> unfinished_;
  Shortlist<std::string> skipped_;
};

void Fleet::add(const StoredRecord& record) {
  const Member& member = record.member;
  const auto figure = [&](std::uint64_t count, const std::string& link = {}) {
    return Figure{count, member.rank, member.host, member.job, link};
  };
  ++summary_.processes;
  FleetSummary::Host& host = summary_.hosts[member.host];
  ++host.processes;
  if (!record.release.empty()) host.releases.insert(record.release);
  auto most = most_.begin();
  for (const Counter& counter : counter_table()) {
    const std::uint64_t count = record.counters.*counter.member;
    std::uint64_t& of_host = host.counters.*counter.member;
    of_host = counter.kind == Counter::kLevel ? std::max(of_host, count) : of_host + count;
    totals_.*counter.member += count;
    if (count != 0 && count >= most->count) *most = std::min(*most, figure(count));
    ++most;
  }
  ports_.add(record);
  launches_[{member.job, member.group}].add(member);
  for (std::size_t at = 0; at < kSymptoms.size(); ++at) {
    if (!kSymptoms[at].shows_in(record.counters)) continue;
    symptoms_[at].add(figure(record.counters.*kSymptoms[at].counter));
  }
  for (const auto& [link, faults] : record.links) links_.add(figure(faults, link));
  if (record.finalized) return;
  ++host.unfinished;
  unfinished_.add({member.job, member.rank, member.host, record.time_ms,
                   (record.time_ms - std::min(record.started_ms, record.time_ms)) / 1000,
                   record.counters.packets_sent, record.counters.packets_received});
}

void Fleet::count_jobs() {
  std::string_view last;
  for (const auto& [name, launch] : launches_) {
    if (name.first.empty() || name.first != last) ++summary_.jobs;
    last = name.first;
  }
}

// Where no file has the job's size, only gaps can be seen.
void Fleet::list_missing_ranks() {
  FleetSummary::Trouble trouble{
      "",
      "left no counter file",
      {},
      "It ended before STATS_INTERVAL without finalizing, or wrote to a folder of its node."};
  for (auto& [name, launch] : launches_) {
    launch.runs.emplace(launch.size, launch.size);
    int expected = 0;
    for (const auto& [first, end] : launch.runs) {
      const int from = std::exchange(expected, end);
      if (first == from) continue;
      if (trouble.processes.size() == Shortlist<Figure>::kMost) {
        ++summary_.omitted;
        continue;
      }
      trouble.processes.push_back(concat(
          first == from + 1 ? concat("rank ", from) : concat("ranks ", from, " to ", first - 1),
          of_job(name.first)));
    }
  }
  if (!trouble.processes.empty()) summary_.troubles.push_back(std::move(trouble));
}

void Fleet::list_symptoms() {
  for (std::size_t at = 0; at < kSymptoms.size(); ++at) {
    const Symptom& symptom = kSymptoms[at];
    FleetSummary::Trouble trouble{symptom.name, symptom.text, {}, symptom.remedy};
    for (const Figure& figure : settled(symptoms_[at])) {
      trouble.processes.push_back(concat(name_of(figure), " (", figure.count, ")"));
    }
    if (!trouble.processes.empty()) summary_.troubles.push_back(std::move(trouble));
  }
}

void Fleet::list_links() {
  for (const Figure& figure : settled(links_)) {
    const auto parts = split(figure.link, '/');
    summary_.links.push_back(
        {name_of(figure), std::string(parts[0]),
         concat(parts[1] == "-1" ? "a process" : concat("rank ", parts[1]), " on ", parts[2]),
         figure.count});
  }
}

FleetSummary Fleet::finish() && {
  count_jobs();
  auto most = most_.begin();
  for (const Counter& counter : counter_table()) {
    summary_.rows.push_back(
        {&counter, totals_.*counter.member, most->count, most->count != 0 ? name_of(*most) : ""});
    ++most;
  }
  summary_.ports = ports_.sums();
  list_missing_ranks();
  list_symptoms();
  list_links();
  summary_.unfinished = settled(unfinished_);
  summary_.skipped = settled(skipped_);
  summary_.skipped_count = summary_.skipped.size() + skipped_.omitted();
  return std::move(summary_);
}

}  // namespace

Result<FleetSummary> summarize_fleet(const std::vector<std::string>& roots) {
  Fleet fleet;
  read_counter_files(
      roots, [&fleet](const StoredRecord& record) { fleet.add(record); },
      [&fleet](const std::string& complaint) { fleet.skip(complaint); });
  FleetSummary summary = std::move(fleet).finish();
  if (summary.processes != 0) return summary;
  std::string cause = summary.skipped.empty() ? "" : summary.skipped.front();
  if (cause.starts_with(concat(roots.front(), ": "))) cause.erase(0, roots.front().size() + 2);
  return Error{concat("there is no counter file in ", join(roots, ", "),
                      cause.empty() ? "" : concat(" (", cause, ")"), ". Name the folder that ",
                      kSettingPrefix, "STATS_DIR named for the job.")};
}

}  // namespace ibnem::info
