// Real streams on fake queue pairs. Nothing here opens a device, starts a thread or sleeps.
#pragma once

#include <deque>
#include <list>
#include <string>

#include "stream/data_path.h"

namespace ibnem::fake {

inline constexpr std::uint32_t kVbufSize = 1024;

// A work request, as it was posted.
struct Posted {
  hca::WrId id;
  ibv_wr_opcode opcode;
  bool signaled;
  std::uint32_t immediate;
  std::string bytes;  // of a send
  ibv_sge local;      // of a read or a write
  std::uint64_t remote_address;
  std::uint32_t rkey;
  bool solicited;
  bool inlined;
  const ibv_ah* handle;  // of a datagram
  std::uint32_t remote_qpn;

  [[nodiscard]] wire::SegmentHeader segment() const;
  // Of a send that has a full one.
  [[nodiscard]] wire::PacketHeader header() const;
  [[nodiscard]] std::string payload() const;
};

// Records what is done to it.
class Qp final : public verbs::QueuePair {
 public:
  Qp(std::uint32_t qpn, std::uint16_t inline_limit, ibv_pd* domain);
  static Qp& of(const auto& qp) { return static_cast<Qp&>(qp.verbs()); }

  Status start_datagrams(const verbs::Port& port) override;
  Status connect(const verbs::Port& port, const verbs::RcParameters& parameters) override;
  Status move_to_error() override;
  Status load_alternate(const verbs::Port& port, const ibv_ah_attr& vector,
                        std::uint8_t ack_timeout) override;
  Status force_migration() override;
  Result<MigrationState> query_migration() override { return migration; }

  std::deque<Posted> posted;
  std::optional<verbs::RcParameters> connected;
  std::optional<ibv_ah_attr> alternate;
  MigrationState migration{IBV_MIG_MIGRATED};  // a test arms it by hand
  bool in_error = false;
  bool refuses = false;  // every post and transition

 private:
  static int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** rejected);

  ibv_context context_{};
  ibv_qp qp_{};
};

// Stands in for a process's adapters.
class Adapters final : public hca::QpSource {
 public:
  Result<hca::RcQp*> create_qp(unsigned adapter, hca::Purpose purpose) override;
  void retire(hca::RcQp& qp, bool was_connected) override;
  Result<hca::SegmentQp*> segment_qp(const verbs::Port& port) override;
  [[nodiscard]] wire::Terms terms(const verbs::Port& /*port*/) const override { return offered; }

  wire::Terms offered{256, 1 << 20, 4, 16, wire::kAllFeatures};
  std::uint32_t send_depth = 64;
  std::uint16_t max_inline = 64;
  std::size_t max_qps = SIZE_MAX;
  std::uint32_t next_qpn = 100;
  flow::CqBudget budget{4096};
  std::array<ibv_pd, wire::kMaxAdapters> domains{};
  IdTable<hca::RcQp> qps;
  std::vector<hca::RcQp*> retired;
  bool has_segment_qps = false;                       // otherwise none can be made
  hca::Srq srq{0, {kVbufSize, 64, 1}, {48, 0, 64}};   // of all adapters
  std::map<std::string, hca::SegmentQp> segment_qps;  // by port
};

// A send or a get, and what became of it.
struct Op : ibnem_op {
  std::string data;
  ibnem_status result = IBNEM_PENDING;
};

class Host;

// What the application has seen of one stream. Its address is the stream's context.
struct App {
  stream::BoundStream* stream = nullptr;
  ibnem_caller caller{};
  std::string received;
  std::vector<std::uint32_t> tokens_read;
  std::optional<std::string> ended;  // the cause
};

// One process's data path and its application. Each call takes the locks that it needs.
class Host {
 public:
  explicit Host(std::uint32_t send_vbufs = 64);

  // `packed` has all of it come from the pack upcall.
  Op& send(stream::BoundStream& stream, std::string data, bool packed = false);
  // One that the peer can hold back.
  Op& send_message(stream::BoundStream& stream, std::string data, std::uint16_t context,
                   bool packed = false);
  // Into memory that is registered with these adapters.
  Op& get(stream::BoundStream& stream, const ibnem_remote_buffer& remote, unsigned on_adapters = 1);
  // `data` is its local buffer.
  Op& transfer(stream::BoundStream& stream, stream::Transfer::Kind kind, std::string data,
               const ibnem_remote_buffer& remote, unsigned on_adapters = 1);
  void close(stream::BoundStream& stream, ibnem_closing how);
  // Makes the upcalls that are due, as a poll does.
  void deliver();
  // What the service thread's timer does for the streams.
  void on_timer();

  // A peer's send arrives on `qp`. A packet that breaks the protocol fails the QP.
  void receive(hca::RcQp& qp, const Posted& packet);
  // A peer's segment arrives, as in a poll if `polled`, and else as on a service thread.
  void receive_segment(const Posted& segment, bool polled = false);
  // Takes what the QP has posted, and reports it complete.
  std::deque<Posted> take_sent(hca::SegmentQp& qp);
  // Reports a work request of `qp` complete. A read or a write that succeeds moves its data.
  void complete(hca::RcQp& qp, const Posted& request, ibv_wc_status status = IBV_WC_SUCCESS);
  // Destroys the retired QPs.
  void reap();
  // Null if there is none.
  [[nodiscard]] hca::RcQp* qp_numbered(std::uint32_t qpn) const;
  [[nodiscard]] Counters counters();
  [[nodiscard]] bool holds_no_vbuf();

  Settings settings;
  EventFd wakeup;
  stream::Shared shared;
  Adapters adapters;
  stream::StreamTable streams{shared};
  const stream::DataPlane plane{streams, adapters};
  std::mutex control_mutex;

  std::deque<App> apps;  // those that `bind` has made, and any that a test adds
  ibnem_binding binding = IBNEM_BOUND;

 private:
  static Op& submit(stream::BoundStream& stream, Op& op, std::string data, bool packed);

  std::list<Op> ops_;
  memory::VbufPool& receive_pool_ = adapters.srq.pool;
  std::array<ibv_mr, wire::kMaxAdapters> mrs_{};
};

// What Segments::clock reads, in every host.
inline TimePoint segment_time;

// A test's one thread is the application's.
inline void as_caller() ASSUMES(calling_thread) {}

// A buffer of this process as its peer would be told of it, with rkeys for these adapters.
ibnem_remote_buffer describe(const std::string& data, std::uint32_t token,
                             unsigned on_adapters = 1);

}  // namespace ibnem::fake
