#include "transport/hca_watcher.h"

#include "support/text.h"

namespace ibnem::transport {
namespace {

using State = hca::Hca::State;

// A port or adapter that has died is looked at ever more seldom, in case it comes back with no
// event.
constexpr Duration kFirstCheck = 250ms;
constexpr Duration kLongestCheck = 2s;

}  // namespace

HcaWatcher::HcaWatcher(hca::Hca& hca, const Parts& parts)
    : hca_(hca), parts_(parts), link_log_(parts.cm.log) {
  for (unsigned port = 0; port < parts.cm.ports().size(); ++port) {
    if (parts.cm.ports()[port].address.adapter == hca.index()) ports_.push_back(port);
  }
}

Status HcaWatcher::open() {
  for (const unsigned port : ports_) {
    if (!parts_.cm.ports()[port].address.active) continue;
    was_active_.set(port);
    if (auto status = open_cm_qp(port); !status) return status;
  }
  return {};
}

Status HcaWatcher::open_cm_qp(unsigned port) {
  Status status = parts_.channel.open(port, hca_.device(), parts_.cm.ports()[port]);
  if (status) parts_.cm.set_cm_qpn(port, parts_.channel.qp(port)->number());
  return status;
}

void HcaWatcher::add_sources(Wait& wait) const {
  if (hca_.device()) wait.add(hca_.device()->context()->async_fd);
  if (hca_.cq() != nullptr) wait.add(hca_.cq()->fd());
  for (const unsigned port : ports_) {
    if (const hca::UdQp* qp = parts_.channel.qp(port)) wait.add(qp->cq().fd());
  }
}

TimePoint HcaWatcher::serve(const Wait& woken, TimePoint now) {
  if (hca_.device() && woken.fired(hca_.device()->context()->async_fd)) read_events(now);
  if (hca_.cq() != nullptr && woken.fired(hca_.cq()->fd())) {
    parts_.housekeeping.on_completion_event(hca_);
  }
  repair(now);
  for (const unsigned port : ports_) {
    const hca::UdQp* qp = parts_.channel.qp(port);
    if (qp != nullptr && woken.fired(qp->cq().fd())) receive_datagrams(port, now);
  }
  if (!ailing()) {
    check_interval_ = {};
    next_check_ = kNever;
  } else if (next_check_ == kNever) {
    check_interval_ = std::clamp(2 * check_interval_, kFirstCheck, kLongestCheck);
    next_check_ = now + check_interval_;
  }
  return next_check_;
}

void HcaWatcher::receive_datagrams(unsigned port, TimePoint now) {
  for (const auto& datagram : parts_.channel.receive(port)) {
    if (datagram) {
      parts_.directory.receive(*datagram, now);
    } else {
      ++parts_.cm.counters.handshakes_refused;
    }
  }
}

void HcaWatcher::read_events(TimePoint now) {
  ibv_async_event event{};
  while (ibv_get_async_event(hca_.device()->context(), &event) == 0) {
    // What it names stays valid: objects are destroyed only under the lock that we hold.
    ibv_ack_async_event(&event);
    ++parts_.cm.counters.async_events;
    switch (event.event_type) {
      case IBV_EVENT_SRQ_LIMIT_REACHED:
        parts_.housekeeping.on_limit_event(hca_, now);
        break;
      case IBV_EVENT_SRQ_ERR:
        hca_.fail_queues();
        break;
      case IBV_EVENT_CQ_ERR:
        on_cq_error(event.element.cq);
        break;
      case IBV_EVENT_DEVICE_FATAL:
        device_failed_ = true;
        return;
      case IBV_EVENT_QP_FATAL:
      case IBV_EVENT_QP_REQ_ERR:
      case IBV_EVENT_QP_ACCESS_ERR:
      case IBV_EVENT_QP_LAST_WQE_REACHED:
      case IBV_EVENT_PATH_MIG:
      case IBV_EVENT_PATH_MIG_ERR:
        on_qp_event(event.event_type, verbs::QueuePair::of(*event.element.qp));
        break;
      case IBV_EVENT_PORT_ERR:
      case IBV_EVENT_PORT_ACTIVE:
        on_link_event(event.element.port_num, event.event_type == IBV_EVENT_PORT_ERR, now);
        break;
      case IBV_EVENT_COMM_EST:    // the handshake says so too
      case IBV_EVENT_SQ_DRAINED:  // never asked for
      case IBV_EVENT_WQ_FATAL:    // we have no work queues
        break;
      default:  // a port's LID, GIDs, pkeys or subnet manager, or an event newer than we are
        ports_changed_ = true;
    }
  }
  if (errno == EIO) device_failed_ = true;  // the kernel has removed it
}

// Flaps are counted by their events: a query may come too late for one, and once traffic has left a
// port it causes no more faults. Some drivers raise an event twice.
void HcaWatcher::on_link_event(int number, bool down, TimePoint now) {
  ports_changed_ = true;
  for (const unsigned port : ports_) {
    const verbs::Port& state = parts_.cm.ports()[port];
    if (state.number != number || link_down_[port] == down) continue;
    link_down_[port] = down;
    if (down) ++parts_.cm.troubles[port].flaps;
    if (hca_.device()->tuning.rank_on_node != 0) continue;
    link_log_.say_limited(concat("saw the link of ", state.name, down ? " go down" : " come up"),
                          now, state.guid);
  }
}

void HcaWatcher::on_cq_error(const ibv_cq* cq) {
  for (const unsigned port : ports_) {
    const hca::UdQp* qp = parts_.channel.qp(port);
    if (qp == nullptr || qp->cq().get() != cq) continue;
    cm_cq_failed_.set(port);
    return;
  }
  hca_.fail_queues();
}

void HcaWatcher::on_qp_event(ibv_event_type type, verbs::QueuePair& qp) {
  if (type == IBV_EVENT_PATH_MIG) {
    qp.events.path_changed = true;
  } else if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
    qp.events.last_receive_reached = true;
    if (qp.events.failure == nullptr) qp.events.failure = "the queue pair is in error";
  } else {
    qp.events.failure = ibv_event_type_str(type);
  }
  // Its failed completion, if it has one, knows the cause better.
  if (qp.events.failure != nullptr) parts_.housekeeping.drain(hca_);
  parts_.directory.wake(qp.events.owner);
}

// A port that has never been active most likely has no cable, and is left to its events.
bool HcaWatcher::ailing() const {
  if (hca_.state() == State::kFailed || (hca_.state() == State::kOpen && hca_.queues_failed()))
    return true;
  for (const unsigned port : ports_) {
    const hca::UdQp* qp = parts_.channel.qp(port);
    const bool works =
        parts_.cm.ports()[port].address.active && qp != nullptr && !qp->needs_restart();
    if (was_active_[port] && !works) return true;
  }
  return false;
}

void HcaWatcher::repair(TimePoint now) {
  const bool check = now >= next_check_;
  if (check) next_check_ = kNever;

  const bool failed = device_failed_ || (hca_.state() == State::kOpen && hca_.queues_failed());
  if (failed) take_out_of_use(now);
  if (hca_.state() == State::kFailed && (failed || check)) put_back_in_use(now);
  if (hca_.state() == State::kFailed) return;

  if (std::exchange(ports_changed_, false) || check) refresh_ports();
  for (const unsigned port : ports_) {
    if (parts_.cm.ports()[port].address.active) was_active_.set(port);
    if (was_active_[port]) repair_cm_qp(port);
  }
}

void HcaWatcher::repair_cm_qp(unsigned port) {
  if (cm_cq_failed_[port]) parts_.channel.close(port);
  cm_cq_failed_.reset(port);
  hca::UdQp* qp = parts_.channel.qp(port);
  const verbs::Port& state = parts_.cm.ports()[port];
  if (qp != nullptr && (!qp->needs_restart() || !state.address.active || qp->restart(state)))
    return;
  // Some drivers cannot restart a QP. A new one has another number, and the streams tell their
  // peers.
  parts_.channel.close(port);
  if (open_cm_qp(port)) parts_.directory.wake_all();
}

void HcaWatcher::refresh_ports() {
  for (const unsigned port : ports_) {
    const verbs::Port before = parts_.cm.ports()[port];
    const verbs::Port queried =
        hca_.state() != State::kFailed
            ? verbs::query_port(*hca_.device(), before.number, parts_.cm.settings)
            : verbs::Port{.trouble = "its adapter has failed"};
    if (!parts_.cm.update_port(port, queried)) continue;
    parts_.channel.forget_addresses(port);
    hca_.fail_segment_qp(before.number);
    hca::UdQp* qp = parts_.channel.qp(port);
    const verbs::Port& after = parts_.cm.ports()[port];
    if (qp != nullptr && after.pkey_index != before.pkey_index && !qp->restart(after)) {
      repair_cm_qp(port);
    }
    parts_.directory.wake_all();
  }
}

// Its streams move to other adapters, or wait, and lose nothing either way.
void HcaWatcher::take_out_of_use(TimePoint now) {
  const bool device_too = std::exchange(device_failed_, false);
  parts_.cm.log.say_limited(
      concat("lost ", device_too ? "adapter " : "a completion or receive queue of ", hca_.name()),
      now, parts_.cm.ports()[ports_.front()].guid);
  had_queues_ = hca_.state() == State::kOpen;
  hca_.suspend();
  parts_.channel.await_transitions(hca_.index());
  for (const std::uint32_t id : parts_.channel.collect()) parts_.directory.wake(id);
  for (const unsigned port : ports_) parts_.cm.strand_qps(port);
  parts_.directory.wake_all();
  refresh_ports();
  parts_.directory.run(now);
  parts_.housekeeping.reap_qps(hca_, now);
  hca_.close_queues();
  if (!device_too) return;
  for (const unsigned port : ports_) parts_.channel.close(port);
  parts_.hcas.replace_device(hca_, nullptr);
}

void HcaWatcher::put_back_in_use(TimePoint now) {
  if (!hca_.device()) {
    auto reopened = verbs::Device::open(hca_.name());
    if (!reopened) return;
    parts_.hcas.replace_device(hca_, std::move(*reopened));
  }
  hca_.stand_by();
  if (had_queues_ && !parts_.hcas.open(hca_)) {
    hca_.suspend();
    return;
  }
  ++parts_.cm.counters.adapter_resets;
  parts_.cm.log.say_limited(concat("has ", hca_.name(), " back"), now,
                            parts_.cm.ports()[ports_.front()].guid);
  link_down_.reset();
  ports_changed_ = true;
}

}  // namespace ibnem::transport
