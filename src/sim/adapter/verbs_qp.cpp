// Creating, querying and destroying queue pairs, and posting receives to them.
#include <algorithm>

#include "sim/adapter/firmware.h"
#include "sim/adapter/membership.h"
#include "sim/adapter/queue_sizes.h"
#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

int check_request(const ibv_pd& pd, const ibv_qp_init_attr& init) {
  const bool has_ud = !device_of(pd.context).adapter->driver.lacks_ud;
  if (init.qp_type != IBV_QPT_RC && (init.qp_type != IBV_QPT_UD || !has_ud)) return EOPNOTSUPP;
  if (init.send_cq == nullptr || init.recv_cq == nullptr || init.send_cq->context != pd.context ||
      init.recv_cq->context != pd.context ||
      (init.srq != nullptr && init.srq->context != pd.context)) {
    return EINVAL;
  }
  if (static_cast<Cq*>(init.send_cq)->shared->broken ||
      static_cast<Cq*>(init.recv_cq)->shared->broken ||
      (init.srq != nullptr && static_cast<Srq*>(init.srq)->shared->broken)) {
    return EINVAL;
  }
  return 0;
}

bool capacities_fit(const Adapter& adapter, const ibv_qp_init_attr& init) {
  const auto max_wr = static_cast<std::uint32_t>(adapter.attr.max_qp_wr);
  const auto max_sge = static_cast<std::uint32_t>(adapter.attr.max_sge);
  const ibv_qp_cap& cap = init.cap;
  const bool sends_fit = cap.max_send_wr <= max_wr && cap.max_send_sge <= max_sge &&
                         cap.max_inline_data <= adapter.max_inline_data;
  const bool receives_fit = cap.max_recv_wr <= max_wr && cap.max_recv_sge <= max_sge;
  return sends_fit && (receives_fit || init.srq != nullptr);
}

bool datagrams_may_be_held() {
  const std::span<Fault> faults = fabric->configured_faults();
  return std::any_of(faults.begin(), faults.end(),
                     [](const Fault& fault) { return fault.plan.kind == FaultKind::kUdDelay; });
}

void clear_attributes(QueuePair& qp) {
  qp.state = IBV_QPS_RESET;
  qp.migration = IBV_MIG_MIGRATED;
  qp.active_path = 0;
  qp.alternate_loaded = qp.migration_unconfirmed = qp.migration_refused = false;
  qp.established = qp.receiving = false;
  qp.connection = {};
  qp.expected_psn = 0;
  qp.sends_freed = 0;
  ++qp.revision;
}

bool create_shared_part(Qp& qp) {
  Context& context = *device_of(qp.context).shared;
  const Guard control(fabric->control);
  ReceiveQueue* receives =
      qp.srq != nullptr
          ? static_cast<Srq*>(qp.srq)->shared
          : create_receive_queue(context, qp.pd->handle, qp.cap.max_recv_wr, qp.cap.max_recv_sge);
  qp.shared = receives != nullptr ? create_queue_pair(context) : nullptr;
  if (qp.shared == nullptr) {
    if (receives != nullptr && qp.srq == nullptr) release(*receives);
    return false;
  }
  QueuePair& shared = *qp.shared;
  const Guard guard(shared.lock);
  shared.send_cq = static_cast<Cq*>(qp.send_cq)->shared;
  shared.recv_cq = static_cast<Cq*>(qp.recv_cq)->shared;
  shared.receives = receives;
  shared.handle = handle_of(&qp);
  shared.pd = qp.pd->handle;
  shared.type = qp.qp_type;
  shared.uses_srq = qp.srq != nullptr;
  clear_attributes(shared);
  qp.qp_num = shared.number;
  qp.handle = shared.index;
  return true;
}

void discard_from(ibv_cq* verbs_cq, QueuePair& qp) {
  Cq& cq = *static_cast<Cq*>(verbs_cq);
  // mlx5 takes the CQ's lock for this.
  const Occupant occupant(cq.context, cq.polling);
  discard_completions(*cq.shared, qp);
}

void count_user(Qp& qp, int change) {
  static_cast<Pd*>(qp.pd)->users += change;
  static_cast<Cq*>(qp.send_cq)->users += change;
  static_cast<Cq*>(qp.recv_cq)->users += change;
  if (qp.srq != nullptr) static_cast<Srq*>(qp.srq)->users += change;
}

ibv_qp* create(ibv_pd* pd, ibv_qp_init_attr* init, std::uint64_t send_ops) {
  OpenDevice& device = device_of(pd->context);
  Adapter& adapter = *device.adapter;
  if (const int error = check_request(*pd, *init)) return fail_null(error);
  if (!capacities_fit(adapter, *init)) {
    return adapter.driver.refuses_silently ? nullptr : fail_null(EINVAL);
  }
  Charge charge(pd->context, kQps);
  Owned<Qp> qp = charge ? make<Qp>() : nullptr;
  if (qp == nullptr) return nullptr;
  qp->context = pd->context;
  qp->qp_context = init->qp_context;
  qp->pd = pd;
  qp->send_cq = init->send_cq;
  qp->recv_cq = init->recv_cq;
  qp->srq = init->srq;
  qp->qp_type = init->qp_type;
  qp->signal_all = init->sq_sig_all != 0;
  qp->due = kNever;
  qp->cap = init->cap;
  qp->cap.max_send_sge = std::max(qp->cap.max_send_sge, 1U);
  if (qp->srq != nullptr) qp->cap.max_recv_wr = qp->cap.max_recv_sge = 0;
  if (qp->qp_type == IBV_QPT_UD && datagrams_may_be_held()) {
    qp->held = make<HeldDatagrams>();
    if (qp->held == nullptr) return nullptr;
  }
  qp->send_ops = send_ops;
  const std::uint64_t send_bytes = send_queue_bytes(qp->qp_type, send_ops, qp->cap);
  if (!qp->memory.reserve(device, send_bytes + receive_queue_bytes(qp->cap))) return nullptr;
  run_command(adapter);
  if (!qp->waiting.allocate(qp->cap) || (send_ops != 0 && !offer_builders(*qp)) ||
      !create_shared_part(*qp)) {
    return fail_null(ENOMEM);
  }
  ++(qp->qp_type == IBV_QPT_RC ? adapter.usage.rc_pairs : adapter.usage.ud_pairs);
  if (qp->qp_type == IBV_QPT_RC) adapter.usage.largest_send_queue_bytes.note(send_bytes);
  init->cap = qp->cap;
  count_user(*qp, 1);
  charge.keep();
  const Guard guard(device.lists);
  device.qps.add(*qp);
  return qp.release();
}

void describe_paths(const QueuePair& qp, int mask, ibv_qp_attr& attr) {
  const Path& primary = qp.primary();
  if ((mask & IBV_QP_AV) != 0) attr.ah_attr = primary.address;
  if ((mask & IBV_QP_PORT) != 0) attr.port_num = primary.address.port_num;
  if ((mask & IBV_QP_PKEY_INDEX) != 0) attr.pkey_index = primary.pkey_index;
  if ((mask & IBV_QP_TIMEOUT) != 0) attr.timeout = primary.timeout;
  if ((mask & IBV_QP_PATH_MIG_STATE) != 0) attr.path_mig_state = qp.migration;
  if ((mask & IBV_QP_ALT_PATH) != 0 && qp.alternate_loaded) {
    const Path& alternate = qp.alternate();
    attr.alt_ah_attr = alternate.address;
    attr.alt_port_num = alternate.address.port_num;
    attr.alt_pkey_index = alternate.pkey_index;
    attr.alt_timeout = alternate.timeout;
  }
}

void describe_connection(const Connection& connection, int mask, ibv_qp_attr& attr) {
  if ((mask & IBV_QP_PATH_MTU) != 0) attr.path_mtu = connection.mtu;
  if ((mask & IBV_QP_DEST_QPN) != 0) attr.dest_qp_num = connection.dest_qp;
  if ((mask & IBV_QP_QKEY) != 0) attr.qkey = connection.qkey;
  if ((mask & IBV_QP_ACCESS_FLAGS) != 0) attr.qp_access_flags = connection.access;
  if ((mask & IBV_QP_MIN_RNR_TIMER) != 0) attr.min_rnr_timer = connection.min_rnr_timer;
  if ((mask & IBV_QP_RETRY_CNT) != 0) attr.retry_cnt = connection.retry_cnt;
  if ((mask & IBV_QP_RNR_RETRY) != 0) attr.rnr_retry = connection.rnr_retry;
  if ((mask & IBV_QP_MAX_QP_RD_ATOMIC) != 0) attr.max_rd_atomic = connection.max_rd_atomic;
  if ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) != 0) {
    attr.max_dest_rd_atomic = connection.max_dest_rd_atomic;
  }
}

}  // namespace

void reset(Qp& qp) {
  QueuePair& shared = *qp.shared;
  const Guard guard(shared.lock);
  discard_from(qp.recv_cq, shared);
  if (shared.send_cq != shared.recv_cq) discard_from(qp.send_cq, shared);
  ReceiveQueue& receives = *shared.receives;
  if (shared.receiving) ++receives.freed;
  while (!shared.uses_srq && receives.take(shared.receive)) ++receives.freed;
  clear_attributes(shared);
  qp.waiting.clear();
  qp.sends_posted = qp.next_psn = 0;
  qp.announce_drain = false;
  qp.link = {};
}

int post_recv(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** bad) {
  QueuePair& shared = *static_cast<Qp*>(qp)->shared;
  if (shared.uses_srq || shared.state == IBV_QPS_RESET) {
    *bad = request;
    return EINVAL;
  }
  const int error = shared.receives->post(request, bad);
  if (shared.state == IBV_QPS_ERR) {
    const Guard guard(shared.lock);
    shared.flush_receives();
  }
  return error;
}

IBNEM_SIM_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* init) {
  return create(pd, init, 0);
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* init) {
  std::uint32_t mask = init->comp_mask;
  if (init->create_flags == 0) mask &= ~IBV_QP_INIT_ATTR_CREATE_FLAGS;
  const std::uint64_t send_ops =
      (mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0 ? init->send_ops_flags : 0;
  if (!device_of(context).adapter->driver.lacks_send_ops) mask &= ~IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  if (mask != IBV_QP_INIT_ATTR_PD || !offers_send_ops(init->qp_type, send_ops)) {
    return fail_null(EOPNOTSUPP);
  }
  return create(init->pd, reinterpret_cast<ibv_qp_init_attr*>(init), send_ops);
}

// Gives only what the mask asks for, which is all that a program may count on.
IBNEM_SIM_EXPORT int ibv_query_qp(ibv_qp* verbs_qp, ibv_qp_attr* attr, int mask,
                                  ibv_qp_init_attr* init) {
  if (has_failed(verbs_qp->context)) return errno;
  Qp& qp = *static_cast<Qp*>(verbs_qp);
  QueuePair& shared = *qp.shared;
  run_command(*shared.adapter);
  if (shared.adapter->query_all_attributes) mask = ~0;
  const Guard as_requester(qp.send_lock);
  const Guard as_responder(shared.lock);
  *attr = {};
  if ((mask & (IBV_QP_STATE | IBV_QP_CUR_STATE)) != 0) {
    qp.state = attr->qp_state = attr->cur_qp_state = shared.state;
    attr->sq_draining = qp.state == IBV_QPS_SQD && !qp.waiting.empty() && qp.waiting[0].started;
  }
  if ((mask & IBV_QP_SQ_PSN) != 0) attr->sq_psn = qp.next_psn;
  if ((mask & IBV_QP_RQ_PSN) != 0) attr->rq_psn = shared.expected_psn;
  if ((mask & IBV_QP_CAP) != 0) attr->cap = qp.cap;
  describe_paths(shared, mask, *attr);
  describe_connection(shared.connection, mask, *attr);
  *init = {qp.qp_context, qp.send_cq, qp.recv_cq, qp.srq, qp.cap, qp.qp_type, qp.signal_all};
  return 0;
}

IBNEM_SIM_EXPORT int ibv_destroy_qp(ibv_qp* verbs_qp) {
  if (cannot_destroy(verbs_qp->context)) return errno;
  const Owned<Qp> qp(static_cast<Qp*>(verbs_qp));
  OpenDevice& device = device_of(qp->context);
  run_command(*device.adapter);
  remove_from_agenda(*qp);
  {
    const Guard guard(qp->send_lock);
    reset(*qp);
  }
  {
    const Guard guard(device.lists);
    device.qps.remove(*qp);
  }
  {
    const Guard guard(fabric->control);
    if (qp->srq == nullptr) release(*qp->shared->receives);
    release(*qp->shared);
    refund(*device.shared, kQps);
  }
  count_user(*qp, -1);
  device.events.queue().withdraw(handle_of(qp.get()));
  await_acknowledgements(qp->mutex, qp->cond, qp->events_completed, qp->events_read);
  return 0;
}

}  // namespace ibnem::sim
