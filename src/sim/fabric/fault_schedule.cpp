// When faults strike. The launcher keeps the clock; a count is kept by whoever posts, so that the
// same run strikes at the same operation.
#include <algorithm>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

Time later(Time start, Time span) {
  return span == kNever ? kNever : start + span;
}

std::uint64_t stream_of(const Fault& fault) {
  return scramble(scramble(fabric->seed) + (&fault - fabric->faults.data()));
}

bool exhausted(const Fault& fault) {
  return fault.effects >= fault.plan.times;
}

// Whether a strike opens a window on operations, rather than hitting just the next one.
bool opens_window(const FaultPlan& plan) {
  return hits_operations(plan.kind) && (plan.rate > 0 || plan.duration != kNever);
}

// Anything from a millisecond to a second, short outages being the likeliest.
Time erratic_duration(Fault& fault) {
  const Time floor = kMillisecond << draw(fault) % 10;
  return floor + draw(fault) % floor;
}

void end_strike(Fault& fault) {
  fault.open = false;
  fault.next_repair = kNever;
  if (fault.in_force) repair(fault);
}

void harm(Fault& fault, QueuePair* culprit, Time time) {
  const FaultPlan& plan = fault.plan;
  const bool had_dead_path = fault.dead_path != 0;
  if (!inflict(fault, culprit)) {
    // With no connection to harm yet, wait for one. A path that has just come back gets a rest.
    const bool needs_traffic =
        plan.kind == FaultKind::kPathDown || plan.kind == FaultKind::kQpError ||
        plan.kind == FaultKind::kCqError || plan.kind == FaultKind::kSrqError;
    fault.owed = needs_traffic && !had_dead_path && !plan.erratic;
    return;
  }
  ++fault.effects;
  if (!fault.in_force) return;
  const Time duration = plan.erratic ? erratic_duration(fault) : plan.duration;
  fault.next_repair = later(time, duration);
  if (plan.erratic) fault.next_strike += duration;
}

void strike(Fault& fault, QueuePair* culprit, Time time) {
  const FaultPlan& plan = fault.plan;
  const bool first = !fault.begun;
  fault.begun = true;
  if (first) fault.end = later(time, plan.lifetime);
  fault.next_strike = kNever;
  if (exhausted(fault) || time >= fault.end) return;
  const bool varies = plan.erratic && plan.period != kNever;
  fault.next_strike = later(time, varies ? draw(fault) % (2 * plan.period) : plan.period);
  if (first && varies) return;
  if (opens_window(plan)) {
    fault.open = true;
    fault.next_repair = std::min(later(time, plan.duration), fault.end);
  } else if (hits_operations(plan.kind)) {
    fault.owed = true;
  } else {
    harm(fault, culprit, time);
  }
}

bool concerns(const FaultPlan& plan, const Context& context, const QueuePair* qp, bool is_write) {
  const Adapter& adapter = *context.adapter;
  if (qp == nullptr) {
    // A program cannot be expected to outlive the failure of its first buffers.
    return plan.kind == FaultKind::kRegFail && plan.scope.covers(adapter) &&
           (!plan.erratic || context.has_sent);
  }
  const bool in_scope = plan.scope.covers(adapter, qp->primary().address.port_num);
  switch (plan.kind) {
    case FaultKind::kRegFail:
      return false;
    case FaultKind::kPathDown:
    case FaultKind::kQpError:
    case FaultKind::kAckLoss:
      return in_scope && qp->type == IBV_QPT_RC;
    case FaultKind::kLateWrite:
      return in_scope && is_write;
    case FaultKind::kUdDrop:
    case FaultKind::kUdDuplicate:
    case FaultKind::kUdDelay:
      return in_scope && qp->type == IBV_QPT_UD;
    case FaultKind::kDelay:
    case FaultKind::kCqError:
      return in_scope;
    case FaultKind::kSrqError:
      return in_scope && qp->uses_srq;
    default:
      // The port to be harmed may be an idle one, so anything that its host sends counts.
      return plan.scope.host == kAny || plan.scope.host == adapter.host;
  }
}

bool is_turn(const FaultPlan& plan, std::uint64_t operation) {
  if (plan.after == kNoCount || operation < plan.after) return false;
  return (operation - plan.after) % plan.period_operations == 0;
}

bool take_owed(Fault& fault) {
  return fault.owed && fault.owed.exchange(false);
}

void consult(Fault& fault, QueuePair* qp, Mishaps& mishaps) {
  const FaultPlan& plan = fault.plan;
  const std::uint64_t operation = fault.operations++;
  const std::uint64_t random = scramble(stream_of(fault) + operation);
  const bool by_chance = static_cast<double>(random >> 11) * 0x1p-53 < plan.rate;
  const bool hits = hits_operations(plan.kind);
  const bool due = is_turn(plan, operation) || (!hits && by_chance);
  if (due || (!hits && take_owed(fault))) {
    const Guard guard(fabric->control);
    if (due) {
      strike(fault, qp, now());
    } else {
      harm(fault, qp, now());
    }
    fabric->launcher->schedule(std::min(fault.next_strike, fault.next_repair));
  }
  if (!hits || exhausted(fault)) return;
  if (take_owed(fault) || (fault.open && (by_chance || plan.rate == 0))) {
    ++fault.effects;
    mishaps.kinds |= 1U << static_cast<int>(plan.kind);
    mishaps.random = scramble(random);
  }
}

}  // namespace

std::uint64_t draw(Fault& fault) {
  return scramble(~stream_of(fault) + fault.draws++);
}

Mishaps consult_faults(Context& context, QueuePair* qp, bool is_write) {
  if (qp != nullptr && qp->type == IBV_QPT_RC && !context.has_sent) context.has_sent = true;
  Mishaps mishaps;
  for (Fault& fault : fabric->configured_faults()) {
    if (concerns(fault.plan, context, qp, is_write)) consult(fault, qp, mishaps);
  }
  return mishaps;
}

void start_faults(Time origin) {
  for (Fault& fault : fabric->configured_faults()) {
    fault.next_strike = later(origin, fault.plan.at);
    fault.next_repair = kNever;
  }
  run_timed_faults(*fabric->launcher);
}

void run_timed_faults(Process& launcher) {
  const Guard guard(fabric->control);
  launcher.next_due = kNever;
  const Time time = now();
  for (Fault& fault : fabric->configured_faults()) {
    if (fault.next_repair <= time) end_strike(fault);
    if (fault.next_strike <= time) strike(fault, nullptr, time);
    launcher.schedule(std::min(fault.next_strike, fault.next_repair));
  }
}

}  // namespace ibnem::sim
