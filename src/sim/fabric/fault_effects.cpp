// What the faults that change the fabric do, and how each is undone.
#include <algorithm>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

std::uint64_t ends_of(const Route& route) {
  const auto [low, high] = std::minmax(route.source, route.destination);
  return std::uint64_t{low} << 32 | high;
}

// One of the `items` that are eligible, by the fault's seeded choice, or null.
template <typename T, typename Predicate>
T* pick(Fault& fault, std::span<T> items, Predicate eligible) {
  const auto count = std::count_if(items.begin(), items.end(), eligible);
  if (count == 0) return nullptr;
  std::uint64_t skip = draw(fault) % count;
  for (T& item : items) {
    if (eligible(item) && skip-- == 0) return &item;
  }
  return nullptr;
}

bool in_use_within(const Scope& scope, Ref<Context> context) {
  return context && context->owner->alive() && !context->failed && scope.covers(*context->adapter);
}

bool connected_within(const Scope& scope, const QueuePair& qp) {
  return in_use_within(scope, qp.owner) && qp.type == IBV_QPT_RC && qp.state == IBV_QPS_RTS &&
         scope.covers(*qp.adapter, qp.primary().address.port_num);
}

template <typename Predicate>
void fail_queue_pairs(Predicate affected) {
  for (QueuePair& qp : fabric->queue_pairs.touched()) {
    if (!qp.owner || !affected(qp)) continue;
    const Guard guard(qp.lock);
    qp.fail(IBV_EVENT_QP_FATAL);
  }
}

bool break_path(Fault& fault, QueuePair* culprit) {
  // The choice is made while the last victim is still down, so that it falls on another path.
  const auto has_live_path = [&](QueuePair& qp) {
    return connected_within(fault.plan.scope, qp) &&
           find_route(*qp.adapter, qp.primary()).to != nullptr;
  };
  QueuePair* qp = culprit != nullptr && has_live_path(*culprit)
                      ? culprit
                      : pick(fault, fabric->queue_pairs.touched(), has_live_path);
  fault.dead_path = qp != nullptr ? ends_of(find_route(*qp->adapter, qp->primary())) : 0;
  ++fabric->topology_revision;
  fault.in_force = qp != nullptr;
  return fault.in_force;
}

bool break_qp(Fault& fault, QueuePair* qp) {
  const auto eligible = [&](const QueuePair& one) {
    return connected_within(fault.plan.scope, one);
  };
  if (qp == nullptr) qp = pick(fault, fabric->queue_pairs.touched(), eligible);
  if (qp == nullptr || !eligible(*qp)) return false;
  const Guard guard(qp->lock);
  qp->fail(IBV_EVENT_QP_FATAL);
  return true;
}

bool break_cq(Fault& fault, QueuePair* culprit) {
  const auto eligible = [&](const CompletionQueue& one) {
    return in_use_within(fault.plan.scope, one.owner) && !one.broken;
  };
  CompletionQueue* cq = culprit != nullptr
                            ? culprit->send_cq.get()
                            : pick(fault, fabric->completion_queues.touched(), eligible);
  if (cq == nullptr || !eligible(*cq)) return false;
  cq->fail();
  fail_queue_pairs([&](QueuePair& qp) { return qp.send_cq.get() == cq || qp.recv_cq.get() == cq; });
  return true;
}

bool break_srq(Fault& fault, QueuePair* culprit) {
  const auto eligible = [&](const ReceiveQueue& one) {
    return in_use_within(fault.plan.scope, one.owner) && one.handle != 0 && !one.broken;
  };
  ReceiveQueue* srq = culprit != nullptr ? culprit->receives.get()
                                         : pick(fault, fabric->receive_queues.touched(), eligible);
  if (srq == nullptr || !eligible(*srq)) return false;
  srq->broken = true;
  srq->owner->events->raise({IBV_EVENT_SRQ_ERR, srq->handle});
  fail_queue_pairs([&](QueuePair& qp) { return qp.receives.get() == srq; });
  return true;
}

// The new numbers lie beyond all the old ones, and within 24 bits.
void renumber_queue_pairs(Adapter& adapter) {
  const std::uint32_t next = adapter.first_qp_number + kMaxQueues + adapter.ports[0].id;
  adapter.first_qp_number = next + kMaxQueues <= 1U << 24 ? next : kFirstQpNumber;
}

bool change_adapter(FaultKind kind, Adapter& adapter, bool harm) {
  if (adapter.failed.exchange(harm) == harm) return false;
  adapter.removed = harm && kind == FaultKind::kHcaRemove;
  if (harm && adapter.driver.renumbers_qps) renumber_queue_pairs(adapter);
  ++fabric->topology_revision;
  if (!harm || !adapter.opened) return true;
  for (Context& context : fabric->contexts.touched()) {
    if (!context.owner || context.adapter.get() != &adapter) continue;
    // Before the event, whose reader must find the context in its new state.
    if (adapter.removed) context.removed = true;
    if (!context.failed.exchange(true)) context.events->raise({IBV_EVENT_DEVICE_FATAL, 0});
  }
  for (QueuePair& qp : fabric->queue_pairs.touched()) {
    if (!qp.owner || qp.adapter.get() != &adapter) continue;
    const Guard guard(qp.lock);
    if (qp.state != IBV_QPS_RESET) qp.fail();
  }
  return true;
}

// Returns false where the fault does not apply, such as a LID change on Ethernet.
bool change_port(FaultKind kind, Port& port, bool harm) {
  ibv_event_type event{};
  if (kind == FaultKind::kPortDown) {
    if (port.attr.state != IBV_PORT_ACTIVE) return false;
    // Outages can overlap, and only the first and the last are seen.
    if (harm ? port.outages++ > 0 : --port.outages > 0) return true;
    event = harm ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE;
  } else if (kind == FaultKind::kGidMove && port.roce()) {
    port.gids_moved = !port.gids_moved;
    event = IBV_EVENT_GID_CHANGE;
  } else if (kind == FaultKind::kLidChange && !port.roce()) {
    port.lid_moved = !port.lid_moved;
    event = IBV_EVENT_LID_CHANGE;
  } else if (kind == FaultKind::kPkeyChange && !port.roce()) {
    port.pkeys_moved = !port.pkeys_moved;
    event = IBV_EVENT_PKEY_CHANGE;
  } else {
    return false;
  }
  ++fabric->topology_revision;
  if (port.adapter->opened) broadcast(*port.adapter, event, port.number);
  return true;
}

bool change_hardware(const Fault& fault, bool harm) {
  bool changed = false;
  for (Adapter& adapter : fabric->all_adapters()) {
    if (!adapter.present || !fault.victim.covers(adapter)) continue;
    if (stops_adapter(fault.plan.kind)) {
      changed |= change_adapter(fault.plan.kind, adapter, harm);
      continue;
    }
    for (Port& port : adapter.fitted_ports()) {
      if (fault.victim.covers(adapter, port.number)) {
        changed |= change_port(fault.plan.kind, port, harm);
      }
    }
  }
  return changed;
}

bool choose_one_port(Fault& fault) {
  const Scope& scope = fault.plan.scope;
  const Context* user = pick(fault, fabric->contexts.touched(), [&](Context& context) {
    return context.owner && context.has_sent && in_use_within(scope, &context);
  });
  if (user == nullptr) return false;
  const Adapter& adapter = *user->adapter;
  const int any_port = static_cast<int>(draw(fault) % adapter.attr.phys_port_cnt) + 1;
  fault.victim = {adapter.host, adapter.index, scope.port == kAny ? any_port : scope.port};
  return true;
}

bool break_hardware(Fault& fault) {
  // A table that has moved moves back at the next strike. What is down simply stays down.
  const bool outage = fault.plan.kind == FaultKind::kPortDown || stops_adapter(fault.plan.kind);
  if (fault.in_force && (outage || fault.plan.duration != kNever)) return false;
  fault.victim = fault.plan.scope;
  if (fault.plan.erratic && !choose_one_port(fault)) return false;
  fault.in_force = change_hardware(fault, true);
  return fault.in_force;
}

}  // namespace

bool inflict(Fault& fault, QueuePair* culprit) {
  switch (fault.plan.kind) {
    case FaultKind::kPathDown:
      return break_path(fault, culprit);
    case FaultKind::kQpError:
      return break_qp(fault, culprit);
    case FaultKind::kCqError:
      return break_cq(fault, culprit);
    case FaultKind::kSrqError:
      return break_srq(fault, culprit);
    default:
      return break_hardware(fault);
  }
}

void repair(Fault& fault) {
  fault.in_force = false;
  if (fault.plan.kind == FaultKind::kPathDown) {
    fault.dead_path = 0;
    ++fabric->topology_revision;
  } else {
    change_hardware(fault, false);
  }
}

bool path_is_down(const Route& route) {
  const std::span<Fault> faults = fabric->configured_faults();
  return std::any_of(faults.begin(), faults.end(), [&](const Fault& fault) {
    return fault.plan.kind == FaultKind::kPathDown && fault.dead_path == ends_of(route);
  });
}

}  // namespace ibnem::sim
