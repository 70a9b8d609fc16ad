#include "tools/info/live.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <thread>

#include "support/live_socket.h"
#include "support/text.h"

namespace ibnem::info {
namespace {

using Report = nlohmann::json;

constexpr Duration kAnswerPatience = 2s;
constexpr Duration kShortestSample = 500ms;
constexpr std::size_t kMostLines = 8;  // of each of a rank's lists

struct Sample {
  std::vector<Report> ranks;
  std::vector<pid_t> silent;
};

Sample take_sample() {
  Sample sample;
  for (const LiveAnswer& answer : ask_live_ranks(kAnswerPatience)) {
    Report report = Report::parse(answer.report, nullptr, false);
    if (report.is_object()) {
      report["pid"] = answer.pid;  // as this namespace knows it
      sample.ranks.push_back(std::move(report));
    } else if (access(concat("/proc/", answer.pid).c_str(), F_OK) == 0) {
      sample.silent.push_back(answer.pid);
    }
  }
  const auto order = [](const Report& rank) {
    return std::array{rank.value("job", Report()), rank.value("rank", Report()), rank.at("pid")};
  };
  std::sort(sample.ranks.begin(), sample.ranks.end(),
            [&](const Report& a, const Report& b) { return order(a) < order(b); });
  return sample;
}

void add_rates(Report& now, const Report& before) {
  const double seconds =
      (now.at("time_ms").get<double>() - before.at("time_ms").get<double>()) / 1e3;
  const auto add = [seconds](Report& to, const Report& later, const Report& earlier,
                             const char* name) {
    const double more = later.at(name).get<double>() - earlier.at(name).get<double>();
    to[concat(name, "_per_second")] = seconds > 0 ? std::llround(more / seconds) : 0;
  };
  for (const char* name : {"packets_sent", "packets_received"}) {
    add(now, now.at("counters"), before.at("counters"), name);
  }
  for (std::size_t at = 0; at < now.at("ports").size(); ++at) {
    Report& port = now["ports"][at];
    for (const char* name : {"bytes_sent", "bytes_read"}) {
      add(port, port, before.at("ports").at(at), name);
    }
  }
}

std::string word(const Report& object, const char* name) {
  const Report& value = object.at(name);
  return value.is_string() ? printable(value.get<std::string>()) : value.dump();
}

std::string megabytes(const Report& port, const char* name) {
  const auto tenths = port.at(name).get<std::int64_t>() / 100000;
  return concat(tenths / 10, ".", tenths % 10, " MB/s");
}

std::string describe_pending(const Report& pending) {
  const std::string kind = word(pending, "kind");
  const bool unexpected = kind == "unexpected";
  std::string whom = concat("rank ", word(pending, "peer"));
  if (pending.at("rank_in_communicator").is_null()) {
    whom = kind == "window" ? "its members" : "any rank";
  } else if (pending.at("peer").is_null()) {
    whom = concat("rank ", word(pending, "rank_in_communicator"), " of its communicator");
  }
  std::string text =
      concat(unexpected ? "unexpected message" : concat("waits: ", kind),
             kind.ends_with("send") ? " to " : (kind == "window" ? " at " : " from "), whom);
  if (kind != "window" && !kind.starts_with("collective")) {
    text += pending.at("tag").is_null() ? ", any tag" : concat(", tag ", word(pending, "tag"));
  }
  if (kind != "window" && kind != "probe") text += concat(", ", word(pending, "bytes"), " B");
  return concat(text, ", context ", word(pending, "context"), ", for ", word(pending, "seconds"),
                " s");
}

std::string describe_stream(const Report& stream) {
  return concat("peer: rank ", word(stream, "peer"), " on ", word(stream, "host"), ", ",
                word(stream, "state"),
                word(stream, "path").empty()
                    ? ""
                    : concat(" by ", word(stream, "transport"), " from ", word(stream, "path")),
                "; ", word(stream, "credits"), " credits, ", word(stream, "unacknowledged"),
                " unacknowledged, ", word(stream, "undelivered"), " undelivered",
                stream.at("sends_queued") == true ? ", sends queued" : "");
}

std::string describe_list(const Report& items, std::size_t count, const char* what, auto describe) {
  std::string text;
  const std::size_t shown = std::min(items.size(), kMostLines);
  for (std::size_t at = 0; at < shown; ++at) text += concat("  ", describe(items.at(at)), "\n");
  return count > shown ? concat(text, "  and ", count - shown, " more ", what, "\n") : text;
}

std::string describe_rank(const Report& rank) {
  std::string text =
      concat("rank ", word(rank, "rank"), " of ", word(rank, "size"), " on ", word(rank, "host"),
             ", job ", word(rank, "job"), ", process ", word(rank, "pid"), ": ",
             word(rank, "state"), "; packets a second: ", word(rank, "packets_sent_per_second"),
             " sent, ", word(rank, "packets_received_per_second"), " received\n");
  text += describe_list(rank.at("pending"), rank.at("pending_count"), "pending", describe_pending);
  text += describe_list(rank.at("streams"), rank.at("stream_count"), "peers", describe_stream);
  for (const Report& port : rank.at("ports")) {
    if (port.at("bytes_sent") == 0 && port.at("bytes_read") == 0 && port.at("flaps") == 0) continue;
    text += concat("  port: ", word(port, "name"), port.at("active") == true ? "" : " (down)", ", ",
                   megabytes(port, "bytes_sent_per_second"), " sent, ",
                   megabytes(port, "bytes_read_per_second"), " read; ", word(port, "faults"),
                   " faults, ", word(port, "flaps"), " flaps\n");
  }
  return concat(text, "  buffers: ", word(rank, "free_send_buffers"), " free to send, ",
                word(rank.at("counters"), "srq_posted"), " posted to receive\n");
}

// A report that cannot be read, as another release's may be, counts as none.
std::string render(Sample now, const Sample& before, bool json) {
  Report ranks = Report::array();
  std::string text;
  for (Report& rank : now.ranks) {
    const auto earlier = std::find_if(before.ranks.begin(), before.ranks.end(), [&](auto& other) {
      return other["pid"] == rank["pid"] &&
             other.value("started_ms", Report()) == rank["started_ms"];
    });
    try {
      add_rates(rank, earlier != before.ranks.end() ? *earlier : Report(rank));
      text += describe_rank(rank);
      ranks.push_back(rank);
    } catch (const Report::exception&) {
      now.silent.push_back(rank["pid"]);
    }
  }
  if (json) {
    const Report all{{"host", host_name()}, {"ranks", ranks}, {"silent", now.silent}};
    return all.dump(-1, ' ', false, Report::error_handler_t::replace) + "\n";
  }
  for (const pid_t pid : now.silent) {
    text += concat("process ", pid, " on ", host_name(), " does not answer. It may be stopped.\n");
  }
  return text.empty() ? concat("No rank of yours runs on ", host_name(), ".\n") : text;
}

// Under a launcher, the first task of each node speaks for it.
bool is_spare_task() {
  const char* place = std::getenv("MPI_LOCALRANKID");
  if (place == nullptr) place = std::getenv("SLURM_LOCALID");
  return place != nullptr && std::strtol(place, nullptr, 10) > 0;
}

}  // namespace

void show_live(bool json, Duration refresh) {
  if (is_spare_task()) return;
  // One write for each report, so that those of several nodes do not mingle.
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  const bool clears = refresh != 0s && !json && isatty(STDOUT_FILENO) != 0;
  Sample before = take_sample();
  if (!before.ranks.empty()) std::this_thread::sleep_for(kShortestSample);
  for (;; std::this_thread::sleep_for(refresh)) {
    Sample now = take_sample();
    const std::string text = concat(clears ? "\x1b[H\x1b[2J" : "", render(now, before, json));
    if (std::fputs(text.c_str(), stdout) < 0 || refresh == 0s) return;
    before = std::move(now);
  }
}

}  // namespace ibnem::info
