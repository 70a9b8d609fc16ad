#pragma once

#include <memory>
#include <string>
#include <vector>

#include "verbs/queue_pair.h"
#include "wire/datagram.h"

namespace ibnem::connection {

struct Fault {
  std::uint8_t lane = 0;
  bool path_dead = false;  // the adapter ran out of retries, so another path should be tried
  std::string cause;
};

// What has happened on the data path since its connections last asked.
struct Events {
  std::vector<Fault> faults;
  bool progressed = false;  // data moved, or a probe was answered
  bool confirmed = false;   // a packet came on a QP that is not started yet
  bool has_work = false;    // something waits to be sent, acknowledged or read
  bool wants_rails = false;
  bool migration_test_due = false;
  bool watched = false;  // the peer's death would matter even if it was never connected
  bool closing = false;
  bool abandoned = false;
};

// A connected queue pair, as the data path needs to know it.
struct Attachment {
  std::uint8_t lane;
  std::shared_ptr<verbs::QueuePair> qp;
  wire::Terms terms;  // as agreed
  wire::Position peer;
  std::uint8_t adapter;
  std::uint8_t remote_adapter;
};

// The data path of one stream, as its connections see it. Each call takes the data lock briefly;
// the connections themselves run, and make their slow verbs calls, outside it.
class DataPath {
 public:
  enum class Purpose { kRail, kFirst, kEssential };

  virtual ~DataPath() = default;

  // The last few QPs of an adapter are kept for essential uses: accepting and recovering.
  virtual Result<std::shared_ptr<verbs::QueuePair>> create_qp(unsigned adapter, Purpose) = 0;
  [[nodiscard]] virtual wire::Terms terms(const verbs::Port& port) const = 0;
  virtual wire::Position position() = 0;
  virtual void acknowledge(wire::Position peer) = 0;

  // The QP may receive from now on. Fails if the peer's position is impossible.
  virtual Status attach(Attachment attachment) = 0;
  // It may send, beginning with whatever the peer has not received.
  virtual void start(std::uint8_t lane) = 0;
  // Says where it runs, which sets its share of a striped read.
  virtual void route(std::uint8_t lane, std::uint8_t port, std::uint16_t gigabits) = 0;
  // Nothing more is sent or accepted on it, and it is destroyed once it has flushed.
  virtual void detach(std::uint8_t lane) = 0;
  // A zero-length RDMA read, which needs none of the peer's processor time.
  virtual void probe(std::uint8_t lane) = 0;
  virtual Events take_events() = 0;
};

}  // namespace ibnem::connection
