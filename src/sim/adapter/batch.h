// The requests that the ibv_wr_* calls build between ibv_wr_start and ibv_wr_complete.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

namespace ibnem::sim {

// The builders return nothing, so the first mistake is kept for error().
class Batch {
 public:
  bool allocate(const ibv_qp_cap& cap);

  // `room` is the number of free send-queue entries.
  void start(std::uint32_t room);
  ibv_send_wr& add(ibv_wr_opcode opcode, std::uint64_t id, unsigned int flags);
  void set_gather_list(std::span<const ibv_sge> list);
  void set_inline_data(std::span<const ibv_data_buf> pieces);
  void set_destination(ibv_ah* ah, std::uint32_t qp_number, std::uint32_t qkey);
  void refuse(int error);

  [[nodiscard]] int error() const { return error_; }
  // A chain for post_send(), or null.
  [[nodiscard]] ibv_send_wr* first() const { return count_ != 0 ? entry(0) : nullptr; }

 private:
  struct Free {
    void operator()(std::byte* memory) const { std::free(memory); }
  };

  // Each request is followed in memory by its gather list, or by one entry and the inline data.
  [[nodiscard]] ibv_send_wr* entry(std::uint32_t position) const {
    return reinterpret_cast<ibv_send_wr*>(entries_.get() + position * stride_);
  }
  // The request that a setter completes. Null after a mistake.
  ibv_send_wr* last();

  std::unique_ptr<std::byte, Free> entries_;
  std::size_t stride_ = 0;
  ibv_qp_cap cap_{};
  std::uint32_t room_ = 0;
  std::uint32_t count_ = 0;
  int error_ = 0;
};

}  // namespace ibnem::sim
