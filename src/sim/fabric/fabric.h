// The layout of the arena. The launcher fills in the adapters and faults; all else starts as zeros.
#pragma once

#include "sim/fabric/faults.h"
#include "sim/fabric/process.h"
#include "sim/fabric/queue_pair.h"

namespace ibnem::sim {

// One ibv_open_device.
struct Context {
  Ref<Process> owner;
  Ref<Adapter> adapter;
  Ref<EventQueue> events;
  std::array<int, kResourceKinds> in_use;
  // Its adapter has failed. Only a new context can use the adapter once that is back.
  std::atomic<bool> failed;
  // The kernel has let go of it too, so that even a destroy verb fails.
  std::atomic<bool> removed;
  std::atomic<bool> has_sent;
  std::atomic<std::uint32_t> next_bond_member;
  std::uint64_t queue_bytes;
};

// A memory region. A key is the region's index, then a bit that is set in remote keys, then a
// count that makes the keys of the slot's earlier tenants stale.
struct alignas(kCacheLine) Region {
  static constexpr int kIndexShift = 12;
  static constexpr std::uint32_t kRemoteBit = 1U << 11;

  Ref<Context> owner;
  std::atomic<std::uint32_t> lkey;
  std::uint32_t tenancy;
  std::uint32_t pd;
  std::uint32_t access;
  std::uint64_t iova;
  std::uint64_t address;
  std::uint64_t length;
};

enum Counter {
  kSends,
  kDatagrams,
  kRdmaWrites,
  kRdmaReads,
  kAtomics,
  kRegistrations,
  kRnrNaks,
  kTimeouts,
  kPathMigrations,
  kCounterKinds
};

inline constexpr std::uint32_t kMaxQueues = 1U << 18;
inline constexpr std::uint32_t kMaxRegions = 1U << (32 - Region::kIndexShift);

struct Fabric {
  // Tells a library from another build, whose layout may differ, to keep out.
  std::uint64_t layout_bytes;
  Ref<Process> launcher;
  int hosts;
  int hcas_per_host;
  std::uint64_t seed;
  bool counting;
  std::uint32_t fault_count;
  // Grows whenever a fault changes where packets can go.
  std::atomic<std::uint32_t> topology_revision;

  // Guards the tables, the heap, resource counts and the striking of faults.
  alignas(2 * kCacheLine) Lock control;
  std::uint32_t last_pd;
  Heap heap;
  std::array<std::atomic<std::uint64_t>, kCounterKinds> counters;

  std::array<Fault, kMaxFaults> faults;
  std::array<std::array<std::uint16_t, kLidRange>, kSubnets> lid_owners;
  std::array<Adapter, std::size_t{kMaxHosts} * kMaxHcas> adapters;
  std::array<Process, kMaxProcesses> processes;
  Table<Context, 1U << 14> contexts;
  Table<EventQueue, 1U << 16> event_queues;
  Table<CompletionQueue, kMaxQueues> completion_queues;
  Table<ReceiveQueue, kMaxQueues> receive_queues;
  Table<QueuePair, kMaxQueues> queue_pairs;
  Table<Region, kMaxRegions> regions;

  std::span<Adapter> adapters_of(int host) {
    return std::span(adapters).subspan(host * hcas_per_host, hcas_per_host);
  }
  std::span<Adapter> all_adapters() { return std::span(adapters).first(hosts * hcas_per_host); }
  std::span<Fault> configured_faults() { return std::span(faults).first(fault_count); }

  // Counts are shared cache lines, so they are kept only when a report was asked for.
  void count(Counter counter) {
    if (counting) counters[counter].fetch_add(1, std::memory_order_relaxed);
  }
  void count_bytes(QueuePair& sender, Port& from, Port& to, std::uint64_t bytes) const {
    if (!counting) return;
    if (sender.type == IBV_QPT_RC && !sender.has_sent && !sender.has_sent.exchange(true)) {
      ++from.sending_pairs;
    }
    if (from.bond_members > 1)
      from.member_bytes_sent[sender.bond_turn % from.bond_members] += bytes;
    from.bytes_sent.fetch_add(bytes, std::memory_order_relaxed);
    to.bytes_received.fetch_add(bytes, std::memory_order_relaxed);
  }
};

}  // namespace ibnem::sim
