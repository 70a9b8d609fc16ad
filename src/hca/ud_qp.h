#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "hca/wr_id.h"
#include "verbs/completion_queue.h"
#include "verbs/queue_pair.h"
#include "wire/datagram.h"
#include "wire/segment.h"

namespace ibnem::hca {

// One port's UD queue pair for handshakes, with a CQ and buffers of its own so that no load on the
// SRQ can hold up a handshake.
class UdQp {
 public:
  static Result<std::unique_ptr<UdQp>> create(const std::shared_ptr<verbs::Device>& device,
                                              const verbs::Port& port);
  static std::size_t pinned_bytes();

  // Empties the queues and takes up the port's present partition key. The number stays.
  Status restart(const verbs::Port& port);
  [[nodiscard]] bool needs_restart() const { return broken_ || qp_->events.failure != nullptr; }

  // A datagram may be lost anywhere, so callers resend on a timer, and this reports nothing.
  void send(std::span<const std::byte> bytes, std::shared_ptr<ibv_ah> address, std::uint32_t qpn);
  // What has arrived.
  std::vector<std::vector<std::byte>> receive();

  [[nodiscard]] std::uint32_t number() const { return qp_->number(); }
  [[nodiscard]] const verbs::CompletionQueue& cq() const { return *cq_; }

 private:
  static constexpr unsigned kReceives = 64;
  static constexpr unsigned kSends = 25;  // as many as fill up nine pages
  static constexpr std::size_t kBufferSize = wire::kGrhSize + wire::kMaxDatagram;

  // The receives come first. A send needs no room for a routing header.
  static std::size_t offset_of(std::size_t index) {
    return index * wire::kMaxDatagram + std::min<std::size_t>(index, kReceives) * wire::kGrhSize;
  }
  [[nodiscard]] std::byte* buffer_at(std::size_t index) const {
    return pages_->data() + offset_of(index);
  }
  [[nodiscard]] ibv_sge segment(std::size_t index, std::size_t bytes) const;
  Status post_receive(std::size_t index);
  void reap();

  std::unique_ptr<memory::PinnedPages> pages_;
  std::unique_ptr<verbs::CompletionQueue> cq_;
  std::array<std::shared_ptr<ibv_ah>, kSends> sending_;  // set while its buffer is in flight
  std::unique_ptr<verbs::QueuePair> qp_;
  std::vector<std::vector<std::byte>> inbox_;
  bool broken_ = false;
};

}  // namespace ibnem::hca
