#pragma once

#include <cstdint>
#include <memory>

#include "verbs/port.h"

namespace ibnem::verbs {

// What the two ends of a reliable connection have settled.
struct RcParameters {
  ibv_ah_attr vector;
  std::uint32_t remote_qpn;
  std::uint32_t remote_psn;
  std::uint32_t local_psn;
  std::uint8_t mtu;
  std::uint8_t read_depth;
  std::uint8_t ack_timeout;
  std::uint8_t retry_count;
};

// A queue pair, with the transitions that ibnem uses. They are virtual so that a unit test can put
// a fake beneath the protocol; posting goes straight to the verbs.
class QueuePair {
 public:
  static constexpr std::uint32_t kQkey = 0x1b4e3d01;

  // Counts against its adapter's limit. Asks for `wanted.cap.max_inline_data`, and settles for
  // less.
  static Result<std::unique_ptr<QueuePair>> create(std::shared_ptr<Device> device,
                                                   ibv_qp_init_attr wanted);
  QueuePair() = default;
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  virtual ~QueuePair() = default;

  // The QP that an asynchronous event names.
  static QueuePair& of(const ibv_qp& raw) { return *static_cast<QueuePair*>(raw.qp_context); }

  [[nodiscard]] ibv_qp* get() const { return raw_; }
  [[nodiscard]] std::uint32_t number() const { return raw_->qp_num; }
  [[nodiscard]] std::uint16_t max_inline() const { return max_inline_; }

  // UD: from any state to RTS with empty queues, keeping the number.
  virtual Status start_datagrams(const Port& port) = 0;
  // RC: from RESET to RTS.
  virtual Status connect(const Port& port, const RcParameters& parameters) = 0;
  virtual Status move_to_error() = 0;

  virtual Status load_alternate(const Port& port, const ibv_ah_attr& vector,
                                std::uint8_t ack_timeout) = 0;
  virtual Status force_migration() = 0;
  struct MigrationState {
    ibv_mig_state state;
    ibv_ah_attr current;
  };
  virtual Result<MigrationState> query_migration() = 0;

  // Asynchronous events leave their news here for the QP's owner.
  struct Events {
    const char* failure = nullptr;
    std::uint32_t owner = UINT32_MAX;
    bool path_changed = false;  // a migration happened, or failed to
    bool last_receive_reached = false;
  };
  [[no_unique_address]] Events events;

 protected:
  void adopt(ibv_qp* raw, std::uint16_t max_inline) {
    raw_ = raw;
    max_inline_ = max_inline;
  }

 private:
  std::uint16_t max_inline_ = 0;
  ibv_qp* raw_ = nullptr;
};

}  // namespace ibnem::verbs
