#pragma once

#include <memory>
#include <vector>

#include "stream/control_queue.h"
#include "stream/transfer.h"

namespace ibnem::stream {

// A stream's RDMA operations. It stripes each transfer over the stream's QPs by their speed, and
// repeats a piece that a fault has cut short.
class RdmaQueue {
 public:
  RdmaQueue(hca::SendPool& pool, Counters& counters, Finished& finished, ControlQueue& control)
      : pool_(pool), counters_(counters), finished_(finished), control_(control) {}

  // The op owns the transfer from now until its upcall. A small one goes at once if the main QP is
  // idle. Returns false if it needs progress() instead.
  [[nodiscard]] bool start(std::unique_ptr<Transfer> owned, hca::RcQp* main);
  // Posts what the QPs have room for, and returns TxQueue's needs. While the stream is down, a
  // transfer waits for it; once it is up, one that no QP has keys for asks for a copy.
  [[nodiscard]] unsigned progress(const Fifo<hca::RcQp>& qps, bool stream_is_up);
  void on_complete(const hca::RcQp& qp, const hca::RcQp::Outstanding& work, ibv_wc_status status);
  // The peer has destroyed its end of that QP.
  void on_fenced(std::uint16_t lane, std::uint32_t epoch);
  // Once nothing is in flight: fails every transfer.
  void abort();
  [[nodiscard]] bool has_work() const { return open_ != 0; }
  // What it has moved, in packets' worth. It wraps.
  [[nodiscard]] std::uint32_t traffic() const { return traffic_; }

  bool tells_sender = false;  // both ends have the feature

 private:
  struct Choice {
    hca::RcQp* qp = nullptr;  // null if all that could serve are full
    double share = 0;         // of the speed of those; 0 if there are none
    bool waits_for_cq = false;
  };
  // A write that has failed here, and may still be on its way to the peer's end of its QP.
  struct Stray {
    std::uint16_t lane;
    std::uint16_t epoch;
    Transfer* transfer;
    hca::RcQp::Piece piece;
  };

  static Choice choose_qp(const Fifo<hca::RcQp>& qps, const Transfer& transfer);
  [[nodiscard]] unsigned post_piece(Transfer& transfer, hca::RcQp& qp, double share);
  void count(const Transfer& transfer, std::size_t bytes);
  void fence(const Stray& stray);
  void repeat(Transfer& transfer, hca::RcQp::Piece piece);
  void finish_if_over(Transfer& transfer);

  hca::SendPool& pool_;
  Counters& counters_;
  Finished& finished_;
  ControlQueue& control_;
  WorkList<Transfer, &Transfer::hook> unposted_;
  std::vector<Stray> strays_;
  unsigned needs_ = 0;  // that start() has left for progress()
  std::uint32_t open_ = 0;
  std::uint32_t traffic_ = 0;
  std::uint32_t vbufs_ = 0;  // that its pieces hold
};

}  // namespace ibnem::stream
