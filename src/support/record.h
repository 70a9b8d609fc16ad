// What a process tells of itself: in its counter file, and to ibnem-info --live.
// docs/monitoring.md has both formats.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "support/counters.h"
#include "support/member.h"

namespace ibnem {

// How often each link failed, by "LOCAL_PORT/PEER_RANK/PEER_HOST".
using LinkFaults = std::map<std::string, std::uint64_t>;

struct PortBytes {
  std::uint64_t sent = 0;  // in packets and RDMA writes
  std::uint64_t read = 0;
};

struct PortRecord {
  std::string name;
  std::uint64_t guid = 0;
  std::uint64_t gigabits = 0;
  bool active = false;
  PortBytes bytes;
  std::uint64_t faults = 0;
  std::uint64_t flaps = 0;
};

struct Record {
  static constexpr unsigned kFormat = 2;

  Member member;
  std::uint64_t started_ms = 0;
  std::uint64_t time_ms = 0;
  bool finalized = false;
  Counters counters{};
  LinkFaults links;
  std::vector<PortRecord> ports;
};

// A request that is not complete, or a message that none has asked for.
struct Pending {
  const char* kind;
  std::optional<int> peer;  // in its job
  std::optional<int> rank;  // in the communicator; none for any
  std::optional<int> tag;
  unsigned context;
  std::uint64_t bytes;
  std::uint64_t seconds;
};

struct StreamRecord {
  int rank;
  std::string host;
  const char* state;
  bool on_datagrams;
  std::string path;
  std::uint32_t credits;
  std::uint32_t unacknowledged;  // packets
  std::uint32_t undelivered;     // packets
  bool has_queued_sends;
  bool awaited;
};

struct Activity {
  // Of each list, which keeps a report within a socket's buffer.
  static constexpr std::size_t kMostListed = 64;

  bool in_mpi = false;
  std::vector<Pending> pending;
  std::uint64_t pending_count = 0;
  std::vector<StreamRecord> streams;
  std::uint64_t stream_count = 0;
  std::uint64_t free_send_buffers = 0;
};

// One flat JSON object of whole numbers.
std::string encode_counter_file(const Record& record);
std::string encode_live_report(const Record& record, const Activity& activity);

}  // namespace ibnem
