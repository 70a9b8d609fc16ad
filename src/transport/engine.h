#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "support/counters.h"
#include "support/id_table.h"
#include "support/light_lock.h"
#include "support/system.h"
#include "transport/adapter.h"
#include "transport/stream.h"
#include "wire/packet.h"

namespace ibnem::transport {

// The data path: packets, credits and reads on connected queue pairs.
//
// Each public method takes the data lock, and holds it for no verbs call but posting and polling.
// The private ones expect it held. Those for the service threads, flush_if_due aside, also expect
// the control lock, which is always taken first.
class Engine {
 public:
  Engine(const ibnem_config& config, const Settings& settings, const MemoryPlan& plan,
         verbs::Devices devices, Counters& counters, const EventFd& wakeup);

  enum class Found { kNothing, kCompletions, kDeliveries };

  // For the calling thread: records.cpp, send.cpp, get.cpp, completions.cpp, delivery.cpp,
  // streams.cpp.
  ibnem_sent send_eager(Stream& stream, ibnem_eager_header header, const void* data,
                        std::size_t bytes);
  bool send_short(Stream& stream, std::uint64_t word, const void* data, std::size_t bytes);
  bool try_send(Stream& stream, const void* header, std::size_t header_bytes, const void* data,
                std::size_t data_bytes);
  ibnem_status submit(Stream& stream, ibnem_op& op);
  ibnem_status get(Stream& stream, std::unique_ptr<Get> get);
  void count_copy_fallback();
  Found poll();
  // Until there may be something to poll. Any thread of the application may call it.
  void sleep(Duration longest);
  void hold(Stream& stream, bool on);
  void close(Stream& stream, ibnem_closing how);
  void forget_all();
  // Updates `copy` if an adapter has failed or come back since, and returns whether it did.
  bool refresh_devices(verbs::Devices& copy, unsigned& generation);
  Counters snapshot();

  // For the directory: streams.cpp.
  Stream& add_stream(const ibnem_caller& caller, bool connects);
  // Gives the stream to the calling thread, unless it has it already or can have no use for it.
  bool adopt(Stream& stream, void* context);
  [[nodiscard]] std::size_t backlog();
  void end(Stream& stream, const std::string& cause);
  // Destroys the stream if nobody needs it any more.
  bool remove_if_done(Stream& stream);
  std::vector<Stream*> take_notified();

  // For a stream's connections: links.cpp.
  class DataPath;
  // Destroys the detached QPs that have flushed, and all those of `failed`. Returns whether any
  // remain.
  bool reap_links(TimePoint now, const Adapter* failed = nullptr);

  // For the service threads: upkeep.cpp.
  Status open_queues(Adapter& adapter, const std::shared_ptr<verbs::Device>& device);
  void suspend(Adapter& adapter);
  void close_queues(Adapter& adapter, bool device_too);
  void on_limit_event(Adapter& adapter, TimePoint now);
  void on_completion_event(Adapter& adapter);
  void collect_completions();
  void tick(TimePoint now);
  Status grow_send_pool(TimePoint now);
  // In records.cpp. Returns when to call it again.
  TimePoint flush_if_due(TimePoint now);
  // In delivery.cpp.
  void wake_caller_if_due();

  [[nodiscard]] const std::vector<std::unique_ptr<Adapter>>& adapters() const { return adapters_; }
  [[nodiscard]] const verbs::Devices& devices() const { return devices_; }
  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] Stream* find_stream(std::uint32_t id) const { return streams_.find(id); }

 private:
  using Lock = std::unique_lock<LightLock>;
  using Guard = std::lock_guard<LightLock>;
  // Only the calling thread may make upcalls, and so pack.
  enum class Actor { kCaller, kService };

  // posting.h
  inline bool has_sq_room(RcQp& link);
  inline bool may_send_packet(Stream& stream);
  inline bool may_send_at_once(Stream& stream, std::size_t bytes);
  inline void transmit(Stream& stream, memory::Vbuf& vbuf);
  inline void retain(Stream& stream, memory::Vbuf& vbuf);
  inline void post_data(Stream& stream, memory::Vbuf& vbuf);
  inline void post_packet(RcQp& link, memory::Vbuf& vbuf, std::uint32_t flags, bool signal);
  inline void post_from(RcQp& link, const memory::Vbuf& vbuf, std::uint32_t start,
                        ibv_send_wr& request, bool signal);
  inline void post(RcQp& link, ibv_send_wr& request, bool signal);

  // records.cpp
  ibnem_sent start_packet(Stream& stream, ibnem_eager_header header, const void* data,
                          std::size_t bytes);
  bool keep_open(Stream& stream, memory::Vbuf& vbuf);
  void flush_open(Actor actor);

  // send.cpp
  void progress(Stream& stream, Actor actor, const ibnem_op* submitted = nullptr);
  void progress_queue(Stream& stream, Actor actor, const ibnem_op* submitted);
  void note_stall(Stream& stream);
  bool fill(Stream& stream, ibnem_op& op, memory::Vbuf& vbuf);
  void post_in_full(Stream& stream, memory::Vbuf& vbuf, bool ack_now);
  void send_ack(Stream& stream);
  void retry_blocked(Actor actor);
  void finish(Stream& stream, ibnem_op& op, ibnem_status status);

  // get.cpp
  void progress_gets(Stream& stream);
  bool read_piece(Stream& stream, Get& get);
  void post_read(RcQp& link, Get* get, Get::Piece piece);
  void settle_reads(RcQp& link, ibv_wc_status status);
  void settle(Stream& stream, Get& get);

  // completions.cpp
  static constexpr int kBatch = 16;
  using Batch = std::array<ibv_wc, kBatch>;
  inline bool deliver_at_once(Adapter& adapter, const ibv_wc& completion, Lock& lock);
  inline Stream* read_header(const ibv_wc& completion, memory::Vbuf& vbuf,
                             wire::PacketHeader& header) const;
  inline void release_delivered();
  static inline int collect(Adapter& adapter, Batch& batch);
  void act_on(Adapter& adapter, std::span<const ibv_wc> completions, Actor actor);
  int drain(Adapter& adapter);
  void drain_all(Adapter& adapter);
  void on_packet(Adapter& adapter, const ibv_wc& completion, Actor actor);
  Stream* validate(const Adapter& adapter, const ibv_wc& completion, memory::Vbuf& vbuf,
                   wire::PacketHeader& header);
  void on_send_completion(const ibv_wc& completion, Actor actor);
  void complete_through(RcQp& link, std::uint32_t serial, ibv_wc_status status);
  void acknowledge(Stream& stream, std::uint32_t received, std::uint32_t consumed);
  void refill(Adapter& adapter);

  // delivery.cpp
  bool deliver_ready(Lock& lock);
  bool deliver(Stream& stream, Lock& lock);
  bool bind(Stream& stream, Lock& lock);

  // streams.cpp, links.cpp
  void notify(Stream& stream);
  void wake_service();
  void mark_adopted(Stream& stream, void* context);
  void conclude(Stream& stream);
  void fault(RcQp& link, bool path_dead, const char* cause);
  void destroy_link(RcQp& link);

  // upkeep.cpp; these take the lock themselves
  Status grow(memory::VbufPool& pool, const verbs::Devices& devices);
  Status replenish(Adapter& adapter);
  Status register_pool(memory::VbufPool& pool, unsigned adapter,
                       const std::shared_ptr<verbs::Device>& device);
  void watch_completions(Adapter& adapter);
  void sweep_pools();
  [[nodiscard]] std::uint64_t pinned_bytes() const;

  const ibnem_upcalls upcalls_;
  void* const user_;
  const Settings& settings_;
  const MemoryPlan plan_;
  Counters& counters_;
  const EventFd& wakeup_;

  LightLock mutex_;
  std::condition_variable_any woken_;
  verbs::Devices devices_;
  std::atomic<unsigned> devices_generation_ = 1;
  memory::VbufPool send_pool_;
  std::vector<std::unique_ptr<Adapter>> adapters_;
  IdTable<Stream> streams_;
  IdTable<RcQp> links_;

  WorkList<Stream, &Stream::ready_hook> ready_;      // have something for the calling thread
  WorkList<Stream, &Stream::blocked_hook> blocked_;  // wait for a vbuf or for room in a CQ
  WorkList<Stream, &Stream::ack_pending_hook> ack_pending_;  // may owe an acknowledgement
  WorkList<Stream, &Stream::notified_hook> notified_;        // need their connections' attention
  WorkList<Stream, &Stream::open_hook> open_;                // may have an open packet
  flow::FlushTimer flush_timer_;
  std::size_t backlog_ = 0;
  std::uint32_t low_water_;  // of the send pool
  std::uint64_t polls_ = 1;
  std::uint64_t polls_at_tick_ = 0;
  bool wakeup_pending_ = false;
  bool wants_growth_ = true;
  bool asleep_ = false;
  bool finalizing_ = false;

  // The calling thread's alone.
  memory::Vbuf* in_delivery_ = nullptr;  // the buffer of the last packet that was delivered at once
  bool delivering_ = false;

  // Guarded by the control lock.
  std::vector<RcQp*> dying_;
  TimePoint next_sweep_{};
  TimePoint growth_paused_until_{};
};

class Engine::DataPath final : public connection::DataPath {
 public:
  explicit DataPath(Stream& stream) : stream_(stream) {}
  [[nodiscard]] Stream& stream() const { return stream_; }

  Result<std::shared_ptr<verbs::QueuePair>> create_qp(unsigned adapter, Purpose) override;
  [[nodiscard]] wire::Terms terms(const verbs::Port& port) const override;
  wire::Position position() override;
  void acknowledge(wire::Position peer) override;
  Status attach(connection::Attachment attachment) override;
  void start(std::uint8_t lane) override;
  void route(std::uint8_t lane, std::uint8_t port, std::uint16_t gigabits) override;
  void detach(std::uint8_t lane) override;
  void probe(std::uint8_t lane) override;
  connection::Events take_events() override;

 private:
  // The lane must be attached.
  [[nodiscard]] RcQp& link(std::uint8_t lane) const;

  Stream& stream_;
};

}  // namespace ibnem::transport
