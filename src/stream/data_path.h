#pragma once

#include <string>
#include <vector>

#include "hca/qp_source.h"
#include "stream/stream_table.h"

namespace ibnem::stream {

struct Fault {
  std::uint8_t lane = 0;
  bool path_dead = false;  // the adapter ran out of retries, so another path should be tried
  std::string cause;
};

// What has happened on a stream since its connections last asked.
struct Events {
  std::vector<Fault> faults;
  bool progressed = false;  // data moved, or a probe was answered
  bool confirmed = false;   // a packet came on a QP that is not started yet
  bool has_work = false;    // something waits to be sent, acknowledged or read
  bool wants_rails = false;
  bool path_test_due = false;
  bool silent = false;       // its segments have had no answer for long
  bool answered = false;     // some of them have had one, since the handshake
  bool earned_pair = false;  // by its traffic
  bool awaits_pair = false;  // a transfer does, until offer_rdma()
  bool watched = false;      // somebody waits for the peer
  bool owed_answer = false;  // a send does
  bool bound = false;        // the caller knows of the stream
  bool closing = false;
  bool abandoned = false;
};

// Where the connection layer gets its streams and their QPs.
struct DataPlane {
  StreamTable& streams;
  hca::QpSource& qps;

  // The ids of the streams whose connections must run.
  [[nodiscard]] std::vector<std::uint32_t> take_notified() const EXCLUDES(data_lock);
  // Streams that the caller has yet to bind.
  [[nodiscard]] std::size_t unbound() const EXCLUDES(data_lock);
};

// A stream as its connections see it. Every call needs the control lock, and takes the data lock
// briefly; the connections make their slow verbs calls outside that.
class DataPath {
 public:
  // Makes the stream. It connects at its first send, or with `connect_now` at once.
  DataPath(const DataPlane& plane, const ibnem_caller& caller, bool connect_now);
  // For a stream that an earlier one has made.
  DataPath(const DataPlane& plane, std::uint32_t id);
  DataPath(const DataPath&) = delete;

  [[nodiscard]] BoundStream& stream() const { return stream_; }
  // Gives the stream to the caller, unless it has it already or can have no use for it.
  bool adopt(void* context) REQUIRES(calling_thread);
  // Says on which local adapters its lanes run or will run, as a bit mask. A large message is
  // registered with those.
  void expect_adapters(std::uint16_t mask) { stream_.adapters = mask; }
  Events take_events();
  [[nodiscard]] wire::Terms terms(const verbs::Port& port) const;
  [[nodiscard]] wire::Position position() const;
  void acknowledge(wire::Position peer);

  // The QP's adapter owns it, and it is the connection's to use until retire().
  Result<hca::RcQp*> create_qp(unsigned adapter, hca::Purpose purpose, std::uint8_t lane);
  // The QP may receive from now on. Fails if the peer's position is impossible.
  Status attach(hca::RcQp& qp, const wire::Terms& agreed, wire::Position peer,
                std::uint8_t remote_adapter, std::uint32_t epoch);
  // It may send, beginning with whatever the peer has not received.
  void start(hca::RcQp& qp);
  // Says where it runs, which sets its share of a striped read.
  void route(hca::RcQp& qp, std::uint8_t port, std::uint16_t gigabits);
  void probe(hca::RcQp& qp);
  // Nothing more is sent or accepted on it, and it is destroyed once it has flushed.
  void retire(hca::RcQp& qp);

  // Returns the number of the port's QP for segments, which is made on first use.
  Result<std::uint32_t> open_segments(const verbs::Port& port);
  struct SegmentTerms {
    const verbs::Port& port;
    ibv_ah_attr vector;
    std::shared_ptr<ibv_ah> handle;
    std::uint32_t remote_qpn;
    std::uint32_t remote_epoch;
    std::uint32_t own_epoch;
    std::uint8_t mtu;
  };
  // As attach(), start(), probe() and retire() are for a QP.
  Status attach_segments(const SegmentTerms& terms, const wire::Terms& agreed, wire::Position peer);
  void start_segments();
  void probe_segments();
  void detach_segments();
  // Whether segments may have been dropped here for want of receives.
  [[nodiscard]] bool crowded(const verbs::Port& port) const;

  // Transfers that wait for a QP go on with what there is. kNone answers a bid that has failed.
  void offer_rdma(RdmaOffer offer);
  [[nodiscard]] std::uint32_t traffic() const;

  // For when all its QPs are retired. Returns true once the stream is gone, and this must go too.
  [[nodiscard]] bool end(const std::string& cause);

 private:
  const DataPlane& plane_;
  BoundStream& stream_;
};

}  // namespace ibnem::stream
