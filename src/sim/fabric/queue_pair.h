// The part of a queue pair that other processes see. Its send queue stays with its owner.
#pragma once

#include "sim/fabric/completion_queue.h"
#include "sim/fabric/receive_queue.h"

namespace ibnem::sim {

struct Process;

// What ibv_modify_qp sets, apart from the states.
struct Connection {
  // The primary and the alternate, which trade places by QueuePair::active_path.
  std::array<Path, 2> paths;
  ibv_mtu mtu;
  std::uint32_t dest_qp;
  std::uint32_t qkey;
  std::uint32_t access;
  std::uint8_t min_rnr_timer;
  std::uint8_t retry_cnt;
  std::uint8_t rnr_retry;
  std::uint8_t max_rd_atomic;
  std::uint8_t max_dest_rd_atomic;
};

// Locks are taken in this order: an owner's send lock, Fabric::control, QueuePair::lock (of one
// pair at a time), then those of receive, completion and event queues.
struct QueuePair {
  alignas(kCacheLine) Ref<Context> owner;
  Ref<Process> process;
  Ref<Adapter> adapter;
  Ref<CompletionQueue> send_cq;
  Ref<CompletionQueue> recv_cq;
  Ref<ReceiveQueue> receives;
  std::uint64_t handle;
  std::uint32_t index;
  std::uint32_t number;
  std::uint32_t pd;
  ibv_qp_type type;
  bool uses_srq;

  // Grows with every change below, so that a sender can tell that its last checks still hold.
  std::atomic<std::uint32_t> revision;
  std::atomic<ibv_qp_state> state;
  std::atomic<ibv_mig_state> migration;
  std::atomic<std::uint8_t> active_path;
  bool alternate_loaded;
  // This end has migrated, and the other has not yet been heard on the new path.
  bool migration_unconfirmed;
  bool migration_refused;
  bool established;
  Connection connection;
  // Its place in Adapter::qp_slots, which its number no longer tells after a reset of the adapter.
  int slot;
  // For the report: which member of a bond it sends through, and whether it has sent.
  std::uint32_t bond_turn;
  std::atomic<bool> has_sent;

  // Held by whoever acts on this pair as responder, or changes its state.
  alignas(2 * kCacheLine) Lock lock;
  std::uint32_t expected_psn;
  // A message has taken `receive` and has not finished with it.
  bool receiving;
  Receive receive;

  alignas(2 * kCacheLine) std::atomic<std::uint32_t> sends_freed;

  [[nodiscard]] const Path& primary() const { return connection.paths[active_path]; }
  [[nodiscard]] const Path& alternate() const { return connection.paths[active_path ^ 1U]; }
  [[nodiscard]] bool accepts_packets() const {
    const ibv_qp_state current = state;
    return current >= IBV_QPS_RTR && current != IBV_QPS_ERR;
  }

  // All of these need the lock.
  void raise(ibv_event_type event) const;
  // Moves to the error state and flushes the receives. The owner is woken to flush its sends.
  void fail();
  void fail(ibv_event_type cause);
  void flush_receives();
  void fail_receive(ibv_wc_status status);
  void switch_to_alternate();
  void confirm_migration();
};

}  // namespace ibnem::sim
