// The memory that mlx5's provider gives each kind of queue (rdma-core, providers/mlx5).
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace ibnem::sim {

// A scatter entry, a control segment and a remote address each take one of these.
inline constexpr std::uint64_t kSegmentBytes = 16;

inline std::uint64_t round_up(std::uint64_t bytes, std::uint64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

// What a send-queue entry holds before its data. `send_ops` is 0 if the program named none, and
// then there must be room for binding a memory window.
inline std::uint64_t send_header_bytes(ibv_qp_type type, std::uint64_t send_ops) {
  constexpr std::uint64_t kAtomics =
      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  constexpr std::uint64_t kSends = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  if (type == IBV_QPT_UD) return 4 * kSegmentBytes;
  if (send_ops == 0) return 12 * kSegmentBytes;
  if ((send_ops & kAtomics) != 0) return 3 * kSegmentBytes;
  return (send_ops & ~kSends) != 0 ? 2 * kSegmentBytes : kSegmentBytes;
}

inline std::uint64_t send_queue_bytes(ibv_qp_type type, std::uint64_t send_ops,
                                      const ibv_qp_cap& cap) {
  if (cap.max_send_wr == 0) return 0;
  constexpr std::uint64_t kInlineHeaderBytes = 4;
  const std::uint64_t inline_bytes =
      cap.max_inline_data != 0 ? kInlineHeaderBytes + cap.max_inline_data : 0;
  const std::uint64_t data = std::max(inline_bytes, cap.max_send_sge * kSegmentBytes);
  return std::bit_ceil(cap.max_send_wr * round_up(send_header_bytes(type, send_ops) + data, 64));
}

inline std::uint64_t receive_queue_bytes(const ibv_qp_cap& cap) {
  if (cap.max_recv_wr == 0) return 0;
  return std::bit_ceil(cap.max_recv_wr) * std::bit_ceil(cap.max_recv_sge) * kSegmentBytes;
}

// The provider doubles the depth, to keep freed entries out of use for a while.
inline std::uint64_t srq_bytes(const ibv_srq_attr& attr) {
  return std::bit_ceil(2 * attr.max_wr + 1) * std::bit_ceil(attr.max_sge + 1) * kSegmentBytes;
}

inline std::uint64_t cq_bytes(std::uint32_t entries) {
  return std::bit_ceil(entries + 1) * std::uint64_t{64};
}

}  // namespace ibnem::sim
