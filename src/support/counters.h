#pragma once

#include <atomic>
#include <cstdint>
#include <span>

namespace ibnem {

// counter_table() gives each member's meaning. Each lock has a set of its own, and a reader sums
// them.
struct Counters {
  std::uint64_t packets_sent;
  std::uint64_t packets_received;
  std::uint64_t messages_coalesced;
  std::uint64_t acks_sent;
  std::uint64_t datagrams_sent;
  std::uint64_t datagrams_resent;
  std::uint64_t datagram_probes;
  std::uint64_t senders_held;
  std::uint64_t idle_sleeps;
  std::uint64_t credit_stalls;
  std::uint64_t vbuf_stalls;
  std::uint64_t replayed_packets;
  std::uint64_t packets_rejected;
  std::uint64_t rdma_bytes;
  std::uint64_t rdma_reads;
  std::uint64_t rdma_writes;
  std::uint64_t writes_fenced;
  std::uint64_t copy_fallbacks;
  std::uint64_t rma_rdma_bytes;
  std::uint64_t rma_copied_bytes;
  std::uint64_t progress_wakeups;
  std::uint64_t srq_limit_events;
  std::uint64_t srq_fill_peak;
  std::uint64_t srq_posted_peak;
  std::uint64_t pinned_bytes_peak;
  std::uint64_t regcache_hits;
  std::uint64_t regcache_misses;
  std::uint64_t regcache_invalidations;
  std::uint64_t connections;
  std::uint64_t connections_recycled;
  std::uint64_t pairs_earned;
  std::uint64_t rc_peers_peak;
  std::uint64_t rail_connections;
  std::uint64_t handshake_retries;
  std::uint64_t handshakes_refused;
  std::uint64_t reconnects;
  std::uint64_t path_migrations;
  std::uint64_t path_rearms;
  std::uint64_t path_returns;
  std::uint64_t peers_lost;
  std::uint64_t async_events;
  std::uint64_t adapter_resets;
  std::uint64_t srq_fill;
  std::uint64_t srq_posted;
  std::uint64_t pinned_bytes;
  std::uint64_t queue_pairs;
};

// For a counter that only the calling thread adds to, and that others read with no lock.
inline void count_atomically(std::uint64_t& counter, std::uint64_t amount = 1) {
  const std::atomic_ref shared(counter);
  shared.store(shared.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

struct Counter {
  const char* name;
  std::uint64_t Counters::*member;
  const char* help;
  enum { kTotal, kLevel } kind = kTotal;  // a level makes no sense summed over time or ranks
};

std::span<const Counter> counter_table();

}  // namespace ibnem
