#pragma once

#include <array>
#include <memory>
#include <vector>

#include "stream/control_queue.h"

namespace ibnem::stream {

// An RDMA get: a rendezvous at its receiver.
struct Get : hca::RdmaOp {
  struct Piece {
    std::size_t offset;
    std::size_t bytes;
  };

  ibnem_op* op;
  std::byte* buffer;
  std::size_t bytes;
  ibnem_remote_buffer remote;
  std::shared_ptr<memory::Registration> registration;  // keeps `mrs` valid
  std::array<const ibv_mr*, wire::kMaxAdapters> mrs;   // by adapter; null where there is none

  std::vector<Piece> to_read;
  unsigned reads_in_flight = 0;
  ibnem_status verdict = IBNEM_OK;
  WorkHook<Get> hook;
};

// A stream's RDMA operations. It stripes each get over the stream's QPs by their speed, and repeats
// a read that a fault has cut short.
class RdmaQueue {
 public:
  // Below this a second read costs more than it saves.
  static constexpr std::size_t kLeastStriped = 128 << 10;

  RdmaQueue(Counters& counters, Finished& finished, ControlQueue& control)
      : counters_(counters), finished_(finished), control_(control) {}

  // The op owns the get from now until its upcall.
  void push(std::unique_ptr<Get> get);
  // Posts what the QPs have room for, and returns TxQueue's needs. While the stream is down, a get
  // waits for it; once it is up, a get that no QP has keys for asks for a copy.
  [[nodiscard]] unsigned progress(const Fifo<hca::RcQp>& qps, bool stream_is_up);
  void on_read_complete(const hca::RcQp::Outstanding& read, ibv_wc_status status);
  // Once no read is in flight: fails every get.
  void abort();
  [[nodiscard]] bool has_work() const { return open_gets_ != 0; }

  bool tells_sender = false;  // both ends have the feature

 private:
  struct Choice {
    hca::RcQp* qp = nullptr;  // null if all that could serve are full
    double share = 0;         // of the speed of those; 0 if there are none
    bool waits_for_cq = false;
  };

  static Choice choose_qp(const Fifo<hca::RcQp>& qps, const Get& get);
  [[nodiscard]] bool read_piece(Get& get, hca::RcQp& qp, double share) const;
  void finish_if_over(Get& get);

  Counters& counters_;
  Finished& finished_;
  ControlQueue& control_;
  WorkList<Get, &Get::hook> gets_;  // with pieces to read
  std::uint32_t open_gets_ = 0;
};

}  // namespace ibnem::stream
