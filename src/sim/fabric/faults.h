// Faults: when each strikes, and what it then does.
#pragma once

#include "sim/fabric/topology.h"

namespace ibnem::sim {

struct Context;
struct Process;

inline constexpr std::uint32_t kMaxFaults = 128;
inline constexpr int kAny = -1;
inline constexpr std::uint64_t kNoCount = ~std::uint64_t{0};

enum class FaultKind : std::uint8_t {
  // These change the state of the fabric.
  kPortDown,
  kPathDown,
  kQpError,
  kHcaFatal,
  kHcaRemove,
  kGidMove,
  kLidChange,
  kPkeyChange,
  kCqError,
  kSrqError,
  // These hit single operations.
  kAckLoss,
  kLateWrite,
  kUdDrop,
  kUdDuplicate,
  kUdDelay,
  kRegFail,
  kDelay,
};

inline bool stops_adapter(FaultKind kind) {
  return kind == FaultKind::kHcaFatal || kind == FaultKind::kHcaRemove;
}

inline bool hits_operations(FaultKind kind) {
  return kind >= FaultKind::kAckLoss;
}

struct Scope {
  int host = kAny;
  int hca = kAny;
  int port = kAny;

  [[nodiscard]] bool covers(const Adapter& adapter) const {
    return (host == kAny || host == adapter.host) && (hca == kAny || hca == adapter.index);
  }
  [[nodiscard]] bool covers(const Adapter& adapter, int port_number) const {
    return covers(adapter) && (port == kAny || port == port_number);
  }
};

// What the user asked for.
struct FaultPlan {
  FaultKind kind;
  Scope scope;
  Time at = kNever;                // the first strike, unless `after` or `rate` decides
  Time duration = kNever;          // of each strike
  Time period = kNever;            // between strikes
  std::uint64_t after = kNoCount;  // operations that pass before the first strike
  std::uint64_t period_operations = kNoCount;
  std::uint64_t times = kNoCount;
  double rate = 0;
  // Part of chaos: times vary, each strike picks one port, and `lifetime` ends the series.
  bool erratic = false;
  Time lifetime = kNever;
};

struct Fault {
  FaultPlan plan;
  std::atomic<std::uint64_t> operations;
  // How often it took effect.
  std::atomic<std::uint64_t> effects;
  // Operations are being hit, at the plan's rate.
  std::atomic<bool> open;
  // A strike is waiting for the next operation.
  std::atomic<bool> owed;
  // The two ends of the dead path, or 0.
  std::atomic<std::uint64_t> dead_path;

  // Guarded by Fabric::control.
  bool begun;
  bool in_force;
  Scope victim;
  Time next_strike;
  Time next_repair;
  Time end;
  std::uint64_t draws;
};

// What the faults do to one operation.
struct Mishaps {
  std::uint32_t kinds = 0;
  std::uint32_t random = 0;

  [[nodiscard]] bool has(FaultKind kind) const {
    return (kinds >> static_cast<int>(kind) & 1U) != 0;
  }
};

// Counts one send request, or a registration if `qp` is null, and strikes if its turn has come.
Mishaps consult_faults(Context& context, QueuePair* qp, bool is_write = false);
// For the launcher: starts the clock, then strikes and repairs whatever is due.
void start_faults(Time origin);
void run_timed_faults(Process& launcher);
bool path_is_down(const Route& route);

// A well-mixed function of `value` (the SplitMix64 finalizer).
inline std::uint64_t scramble(std::uint64_t value) {
  value += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

// The rest need Fabric::control. inflict() returns false if it found nothing to harm; it harms
// `culprit`, the pair whose operation set it off, where the kind allows.
bool inflict(Fault& fault, QueuePair* culprit);
void repair(Fault& fault);
std::uint64_t draw(Fault& fault);

}  // namespace ibnem::sim
