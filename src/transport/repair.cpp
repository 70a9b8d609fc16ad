// The response to each asynchronous event, and the repair of ports, queues and adapters. Only an
// adapter's own service thread runs this, since only it sleeps on the descriptors that change.
#include "support/text.h"
#include "transport/control.h"

namespace ibnem::transport {
namespace {

// How often a dead port or adapter is looked at, in case it came back with no event.
constexpr Duration kCheckInterval = 250ms;

}  // namespace

void Control::read_events(Adapter& adapter, TimePoint now) {
  ibv_context* context = engine_.devices()[adapter.index]->context();
  Health& health = health_[adapter.index];
  ibv_async_event event{};
  while (ibv_get_async_event(context, &event) == 0) {
    // What it names stays valid: objects are destroyed only under the lock that we hold.
    ibv_ack_async_event(&event);
    ++cm_.counters.async_events;
    switch (event.event_type) {
      case IBV_EVENT_SRQ_LIMIT_REACHED:
        engine_.on_limit_event(adapter, now);
        break;
      case IBV_EVENT_SRQ_ERR:
        adapter.queues_failed = true;
        break;
      case IBV_EVENT_CQ_ERR:
        on_queue_error(adapter, event.element.cq);
        break;
      case IBV_EVENT_DEVICE_FATAL:
        health.device_failed = true;
        return;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
      case IBV_EVENT_QP_LAST_WQE_REACHED:
      case IBV_EVENT_PATH_MIG:
      case IBV_EVENT_PATH_MIG_ERR:
        on_qp_event(event.event_type, verbs::QueuePair::of(*event.element.qp));
        break;
      case IBV_EVENT_COMM_EST:    // the handshake says so too
      case IBV_EVENT_SQ_DRAINED:  // never asked for
      case IBV_EVENT_WQ_FATAL:    // we have no work queues
        break;
      default:  // a port's state, LID, GIDs, keys or subnet manager, or an event newer than we are
        health.ports_changed = true;
    }
  }
  if (errno == EIO) health.device_failed = true;  // the kernel has removed it
}

void Control::on_queue_error(Adapter& adapter, const ibv_cq* queue) {
  for (const unsigned port : ports_of(adapter)) {
    if (cm_.cm_qp(port) != nullptr && cm_.cm_qp(port)->queue().get() == queue) {
      cm_qps_failed_.set(port);
      return;
    }
  }
  adapter.queues_failed = true;
}

void Control::on_qp_event(ibv_event_type type, verbs::QueuePair& pair) {
  if (type == IBV_EVENT_PATH_MIG) {
    pair.events.path_changed = true;
  } else if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    pair.events.last_receive_reached = true;
    if (pair.events.failure == nullptr) pair.events.failure = "the queue pair is in error";
  } else {
    pair.events.failure = ibv_event_type_str(type);
  }
  // Its failed completion, if it has one, knows the cause better.
  if (pair.events.failure != nullptr) engine_.collect_completions();
  directory_.wake(pair.events.owner);
}

void Control::repair(Adapter& adapter, TimePoint now) {
  Health& health = health_[adapter.index];
  const bool check = now >= health.next_check;
  if (check) health.next_check = now + kCheckInterval;

  const bool failed = health.device_failed || (adapter.completions && adapter.queues_failed);
  if (failed) take_out_of_use(adapter, now);
  if (!adapter.completions && (failed || check)) put_back_in_use(adapter, now);
  if (!adapter.completions) return;

  for (const unsigned port : ports_of(adapter)) {
    if (cm_qps_failed_[port]) cm_.close_cm_qp(port);
    cm_qps_failed_.reset(port);
    connection::CmQp* cm_qp = cm_.cm_qp(port);
    const verbs::Port& state = cm_.ports()[port];
    if (cm_qp == nullptr) {
      // Its number changes, and the streams tell their peers.
      if (cm_.open_cm_qps(adapter.index, engine_.devices()[adapter.index])) {
        directory_.wake_all();
      }
    } else if (cm_qp->needs_restart() && state.address.active) {
      cm_qp->restart(state).ignore();  // on failure it asks for another
    }
    if (check && !state.address.active) health.ports_changed = true;
  }
  if (std::exchange(health.ports_changed, false)) refresh_ports(adapter, now);
}

void Control::refresh_ports(const Adapter& adapter, TimePoint now) {
  const verbs::Device* device =
      adapter.polled != nullptr ? engine_.devices()[adapter.index].get() : nullptr;
  for (const unsigned port : ports_of(adapter)) {
    if (cm_.refresh(port, device)) directory_.wake_all();
  }
  directory_.run(now);
}

// Its streams move to other adapters, or wait, and lose nothing either way.
void Control::take_out_of_use(Adapter& adapter, TimePoint now) {
  const bool device_too = std::exchange(health_[adapter.index].device_failed, false);
  cm_.log.say_limited(
      concat("lost ", device_too ? "adapter " : "a completion or receive queue of ", adapter.name),
      now);
  engine_.suspend(adapter);
  for (const unsigned port : ports_of(adapter)) cm_.strand_qps(port);
  directory_.wake_all();
  refresh_ports(adapter, now);
  engine_.reap_links(now, &adapter);
  if (device_too) {
    for (const unsigned port : ports_of(adapter)) cm_.close_cm_qp(port);
  }
  engine_.close_queues(adapter, device_too);
}

void Control::put_back_in_use(Adapter& adapter, TimePoint now) {
  std::shared_ptr<verbs::Device> device = engine_.devices()[adapter.index];
  if (!device) {
    auto reopened = verbs::Device::open(adapter.name);
    if (!reopened) return;
    device = std::move(*reopened);
  }
  if (!engine_.open_queues(adapter, device)) {
    engine_.close_queues(adapter, false);
    return;
  }
  ++cm_.counters.adapter_resets;
  cm_.log.say_limited(concat("has ", adapter.name, " back"), now);
  health_[adapter.index].ports_changed = true;
}

}  // namespace ibnem::transport
