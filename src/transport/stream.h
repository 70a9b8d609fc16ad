// The data path's state. All of it is guarded by the data lock, unless a comment says otherwise.
#pragma once

#include <ibnem/ibnem.h>

#include <atomic>
#include <forward_list>
#include <vector>

#include "connection/data_path.h"
#include "flow/burst.h"
#include "flow/credit_window.h"
#include "flow/send_queue_entries.h"
#include "memory/vbuf_pool.h"
#include "support/clock.h"
#include "support/fifo.h"
#include "support/note.h"

struct ibnem_stream {};

namespace ibnem::transport {

class Engine;
struct Stream;
struct DirectoryEntry;

// A rendezvous at its receiver.
struct Get {
  struct Piece {
    std::size_t offset;
    std::size_t bytes;
  };

  ibnem_op* op;
  std::shared_ptr<memory::Registration> destination;
  std::byte* buffer;
  std::size_t bytes;
  ibnem_remote_buffer keys;
  std::vector<Piece> to_read;
  unsigned reads_in_flight = 0;
  ibnem_status verdict = IBNEM_OK;
  WorkHook<Get> hook;
};

// One reliable queue pair of a stream.
struct RcQp {
  struct Read {
    std::uint32_t serial;
    Get* get;  // null for a probe
    Get::Piece piece;
  };

  RcQp(Stream& owner, const connection::Attachment& attachment, std::uint32_t depth,
       flow::CqBudget& budget)
      : stream(owner),
        qp(attachment.qp->get()),
        slots(depth, budget),
        qpn(attachment.qp->number()),
        max_read(attachment.terms.max_read),
        max_inline(attachment.qp->max_inline()),
        adapter(attachment.adapter),
        remote_adapter(attachment.remote_adapter),
        lane(attachment.lane),
        pair(attachment.qp) {}

  // Receives carry a vbuf's address, which is even.
  [[nodiscard]] std::uint64_t work_id() const {
    return std::uint64_t{slots.serial()} << 32 | id << 1 | 1;
  }
  static bool owns(std::uint64_t work_id) { return (work_id & 1) != 0; }
  static std::uint32_t slot_in(std::uint64_t work_id) {
    return static_cast<std::uint32_t>(work_id) >> 1;
  }
  static std::uint32_t serial_in(std::uint64_t work_id) { return work_id >> 32; }

  [[nodiscard]] bool reported(const ibv_wc& completion, unsigned on_adapter) const {
    return qpn == completion.qp_num && adapter == on_adapter;
  }

  Stream& stream;
  ibv_qp* qp;
  [[no_unique_address]] flow::SendQueueEntries slots;
  std::uint32_t id = 0;
  std::uint32_t qpn;
  std::uint32_t max_read;
  std::uint16_t max_inline;
  std::uint16_t gigabits = 1;
  std::uint8_t adapter;
  std::uint8_t remote_adapter;
  std::uint8_t lane;
  std::uint8_t port = 0;
  bool sending = false;  // started, and neither faulted nor detached
  bool attached = true;
  bool confirmed = false;
  std::uint8_t reads_in_flight = 0;
  std::uint32_t bytes_in_flight = 0;
  std::forward_list<Read> reads;  // oldest first
  RcQp* next = nullptr;           // of its stream
  Fifo<memory::Vbuf> acks;        // in flight, on an adapter that cannot send them inline
  std::unique_ptr<connection::Fault> fault;

  // Guarded by the control lock.
  std::shared_ptr<verbs::QueuePair> pair;
  TimePoint destroy_by = kNever;
};

struct Stream : ibnem_stream {
  explicit Stream(Engine& owner) : engine(owner) {}

  [[nodiscard]] bool has_work() const {
    return !queue.empty() || !retransmit_queue.empty() || open_gets != 0 ||
           (connects && !announced);
  }

  // It is bound and up, and nothing waits for a credit or an acknowledgement.
  [[nodiscard]] bool at_rest() const {
    return outbound != nullptr && context != nullptr && queue.empty() && !held;
  }

  memory::Vbuf& take_unposted() {
    if (unposted == open) {
      open = nullptr;
      open_room = 0;
    }
    return *std::exchange(unposted, unposted->next);
  }

  void stop_holding() {
    held = false;
    in.consume(std::exchange(withheld, 0));
  }

  Engine& engine;
  RcQp* outbound = nullptr;  // lane 0, while it can send
  RcQp* inbound = nullptr;   // lane 0, while it is attached
  std::uint32_t id = 0;
  std::uint32_t peer_id = 0;
  std::uint32_t packet_size = 0;
  std::uint32_t open_gets = 0;
  std::uint32_t open_room = 0;  // bytes that the open packet may still take
  std::uint16_t withheld = 0;   // credits
  std::uint8_t open_messages = 0;
  bool held = false;
  flow::Burst burst;
  flow::SendWindow out;
  flow::ReceiveWindow in;
  std::uint32_t packets_until_test = 0;  // of path migration

  Fifo<ibnem_op> queue;                 // sends that are not yet wholly in packets
  Fifo<memory::Vbuf> retransmit_queue;  // sent, and not yet acknowledged by the peer's software
  memory::Vbuf* unposted = nullptr;     // the first of those that the present QP has not sent
  memory::Vbuf* open = nullptr;         // the last of them, if no QP has sent it
  Fifo<memory::Vbuf> backlog;           // received, and not yet delivered
  Fifo<ibnem_op> finished;              // awaiting their upcall
  WorkList<Get, &Get::hook> gets;       // with pieces to read
  Fifo<RcQp> links;                     // detached ones too, until they are destroyed

  void* context = nullptr;  // the calling thread's alone
  bool carried = false;     // likewise
  std::atomic<bool> watched = true;
  bool connects = false;
  bool immediate = false;  // its slot and window fit an immediate header
  bool progressed = false;
  bool asked_for_link = false;
  bool wants_rails = false;
  bool migration_test_due = false;
  bool stalled = false;
  bool adopted = false;    // the caller knows of it
  bool announced = false;  // it has been connected, so the caller must come to know of it
  bool closing = false;
  bool abandoned = false;
  bool ending = false;     // its connections are over
  bool concluded = false;  // and its QPs destroyed, so that no buffer will be touched again
  bool released = false;   // and the caller has been told
  Note cause;
  std::unique_ptr<ibnem_caller> caller;  // until it is adopted

  WorkHook<Stream> ready_hook;
  WorkHook<Stream> blocked_hook;
  WorkHook<Stream> ack_pending_hook;
  WorkHook<Stream> open_hook;
  WorkHook<Stream> notified_hook;
  DirectoryEntry* entry = nullptr;  // guarded by the control lock
};

}  // namespace ibnem::transport
