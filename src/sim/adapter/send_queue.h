// Send requests, and the queue where those wait that could not finish as they were posted.
#pragma once

#include <cstdlib>
#include <memory>

#include "sim/fabric/faults.h"

namespace ibnem::sim {

struct Work {
  // A copy if the work is queued, and then so is all that it points to except registered memory.
  const ibv_send_wr* request;
  const Path* destination;  // of a datagram
  std::uint64_t length;
  std::uint64_t done;
  Time not_before;
  std::uint32_t sequence;
  Mishaps mishaps;
  std::uint8_t path;  // of the last attempt; each path gets the full count of retries
  std::uint8_t timeouts;
  std::uint8_t rnr_naks;
  bool started;
  bool timing_out;
  bool delivered;
  bool ack_lost;

  [[nodiscard]] ibv_wr_opcode opcode() const { return request->opcode; }
  [[nodiscard]] bool has_flag(ibv_send_flags flag) const {
    return (request->send_flags & flag) != 0;
  }
  [[nodiscard]] bool is_send() const {
    return opcode() == IBV_WR_SEND || opcode() == IBV_WR_SEND_WITH_IMM;
  }
  [[nodiscard]] bool is_atomic() const {
    return opcode() == IBV_WR_ATOMIC_CMP_AND_SWP || opcode() == IBV_WR_ATOMIC_FETCH_AND_ADD;
  }
  [[nodiscard]] bool fetches() const { return opcode() == IBV_WR_RDMA_READ || is_atomic(); }
  [[nodiscard]] bool is_inline() const { return has_flag(IBV_SEND_INLINE) && !fetches(); }
  [[nodiscard]] bool has_immediate() const {
    return opcode() == IBV_WR_SEND_WITH_IMM || opcode() == IBV_WR_RDMA_WRITE_WITH_IMM;
  }
};

class SendQueue {
 public:
  bool allocate(const ibv_qp_cap& cap);

  [[nodiscard]] bool empty() const { return count_ == 0; }
  [[nodiscard]] std::uint32_t size() const { return count_; }
  Work& operator[](std::uint32_t position) { return entry(position).work; }
  // The caller has seen to it that there is room.
  void push(const Work& work);
  void pop();
  void clear() { first_ = count_ = 0; }

 private:
  // Followed in memory by the scatter list, or by one entry and the inline data.
  struct Entry {
    Work work;
    ibv_send_wr request;
    Path destination;
  };
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  Entry& entry(std::uint32_t position) {
    return *reinterpret_cast<Entry*>(entries_.get() + (first_ + position) % capacity_ * stride_);
  }

  std::unique_ptr<std::byte, Free> entries_;
  std::size_t stride_ = 0;
  std::uint32_t capacity_ = 0;
  std::uint32_t first_ = 0;
  std::uint32_t count_ = 0;
};

}  // namespace ibnem::sim
