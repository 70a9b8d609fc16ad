// ibv_modify_qp: the legal transitions, the attributes that each takes, and their ranges.
#include "sim/adapter/firmware.h"
#include "sim/adapter/membership.h"
#include "sim/adapter/transfer.h"

namespace ibnem::sim {
namespace {

struct Masks {
  int required;
  int optional;
};

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  Masks reliable;
  Masks datagram;
};

constexpr int kBinding = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kResponder = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kRetries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
constexpr int kLive =
    IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
constexpr Masks kReliableToRts{0, IBV_QP_CUR_STATE | kLive};
constexpr Masks kDatagramToRts{0, IBV_QP_CUR_STATE | IBV_QP_QKEY};
constexpr Masks kDrain{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};

// Besides these, any state may go to RESET, and any but RESET to ERR, with no attributes.
constexpr std::array<Transition, 9> kTransitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, {kBinding | IBV_QP_ACCESS_FLAGS, 0}, {kBinding | IBV_QP_QKEY, 0}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0, kBinding | IBV_QP_ACCESS_FLAGS}, {0, kBinding | IBV_QP_QKEY}},
    {IBV_QPS_INIT,
     IBV_QPS_RTR,
     {kResponder, IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_RTR,
     IBV_QPS_RTS,
     {kRetries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC, kReliableToRts.optional},
     {IBV_QP_SQ_PSN, kDatagramToRts.optional}},
    {IBV_QPS_RTS, IBV_QPS_RTS, kReliableToRts, kDatagramToRts},
    {IBV_QPS_RTS, IBV_QPS_SQD, kDrain, kDrain},
    {IBV_QPS_SQD, IBV_QPS_RTS, kReliableToRts, kDatagramToRts},
    {IBV_QPS_SQD,
     IBV_QPS_SQD,
     {0, kBinding | kRetries | kLive | IBV_QP_AV | IBV_QP_MAX_QP_RD_ATOMIC |
             IBV_QP_MAX_DEST_RD_ATOMIC},
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    {IBV_QPS_SQE, IBV_QPS_RTS, {}, kDatagramToRts},
}};

bool is_legal(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET) return mask == 0;
  if (to == IBV_QPS_ERR) return mask == 0 && from != IBV_QPS_RESET;
  for (const Transition& transition : kTransitions) {
    if (transition.from != from || transition.to != to) continue;
    const Masks& masks = type == IBV_QPT_RC ? transition.reliable : transition.datagram;
    return (mask & ~masks.optional) == masks.required;
  }
  return false;
}

// One call's attributes, applied to a copy so that a refused call changes nothing.
class Change {
 public:
  Change(const QueuePair& qp, const ibv_qp_attr& attr, int mask)
      : qp_(qp), attr_(attr), mask_(mask), connection_(qp.connection) {}

  // Returns an errno value.
  int prepare() {
    if (!set_numbers() || !migration_is_legal()) return EINVAL;
    if (const int error = set_primary()) return error;
    return has(IBV_QP_ALT_PATH) ? set_alternate() : 0;
  }

  void commit(Qp& qp) const {
    QueuePair& shared = *qp.shared;
    shared.connection = connection_;
    if (has(IBV_QP_RQ_PSN)) shared.expected_psn = attr_.rq_psn & kPsnMask;
    if (has(IBV_QP_SQ_PSN)) qp.next_psn = attr_.sq_psn & kPsnMask;
    if (has(IBV_QP_TIMEOUT)) shared.adapter->usage.ack_timeouts.add(attr_.timeout);
    if (has(IBV_QP_ALT_PATH)) {
      shared.alternate_loaded = true;
      shared.migration_refused = false;
    }
    if (has(IBV_QP_PATH_MIG_STATE) && attr_.path_mig_state == IBV_MIG_REARM) {
      shared.migration = IBV_MIG_REARM;
    } else if (has(IBV_QP_PATH_MIG_STATE) && shared.migration == IBV_MIG_ARMED) {
      shared.switch_to_alternate();
    }
    const ibv_port_attr& port = shared.adapter->port(shared.primary().address.port_num)->attr;
    qp.max_message = qp.qp_type == IBV_QPT_UD ? mtu_bytes(port.active_mtu) : port.max_msg_sz;
  }

 private:
  [[nodiscard]] bool has(ibv_qp_attr_mask bit) const { return (mask_ & bit) != 0; }

  template <typename T>
  bool set(ibv_qp_attr_mask bit, T& field, T value, std::int64_t lowest, std::int64_t highest) {
    if (has(bit)) field = value;
    return !has(bit) || (value >= lowest && value <= highest);
  }

  bool set_numbers() {
    constexpr int kAccessFlags = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                 IBV_ACCESS_MW_BIND;
    const ibv_device_attr& limits = qp_.adapter->attr;
    Connection& to = connection_;
    return set(IBV_QP_PATH_MTU, to.mtu, attr_.path_mtu, IBV_MTU_256, IBV_MTU_4096) &&
           set(IBV_QP_DEST_QPN, to.dest_qp, attr_.dest_qp_num, 0, 0xffffff) &&
           set(IBV_QP_QKEY, to.qkey, attr_.qkey, 0, 0x7fffffff) &&
           set(IBV_QP_ACCESS_FLAGS, to.access, attr_.qp_access_flags, 0, kAccessFlags) &&
           set(IBV_QP_MIN_RNR_TIMER, to.min_rnr_timer, attr_.min_rnr_timer, 0, 31) &&
           set(IBV_QP_RETRY_CNT, to.retry_cnt, attr_.retry_cnt, 0, 7) &&
           set(IBV_QP_RNR_RETRY, to.rnr_retry, attr_.rnr_retry, 0, 7) &&
           set(IBV_QP_MAX_QP_RD_ATOMIC, to.max_rd_atomic, attr_.max_rd_atomic, 0,
               limits.max_qp_init_rd_atom) &&
           set(IBV_QP_MAX_DEST_RD_ATOMIC, to.max_dest_rd_atomic, attr_.max_dest_rd_atomic, 0,
               limits.max_qp_rd_atom);
  }

  // Only the adapter arms a pair, and only an armed pair can be made to migrate.
  [[nodiscard]] bool migration_is_legal() const {
    if (!has(IBV_QP_PATH_MIG_STATE)) return true;
    if (attr_.path_mig_state == IBV_MIG_REARM) return has(IBV_QP_ALT_PATH) || qp_.alternate_loaded;
    return attr_.path_mig_state == IBV_MIG_MIGRATED && qp_.migration != IBV_MIG_REARM;
  }

  int set_primary() {
    Path& path = connection_.paths[qp_.active_path];
    if (has(IBV_QP_PORT)) path.address.port_num = attr_.port_num;
    const Port* port = qp_.adapter->port(path.address.port_num);
    if (port == nullptr || !set(IBV_QP_TIMEOUT, path.timeout, attr_.timeout, 0, 31) ||
        !set(IBV_QP_PKEY_INDEX, path.pkey_index, attr_.pkey_index, 0,
             port->attr.pkey_tbl_len - 1) ||
        (has(IBV_QP_PATH_MTU) && attr_.path_mtu > port->attr.max_mtu)) {
      return EINVAL;
    }
    if (!has(IBV_QP_AV)) return 0;
    if (attr_.ah_attr.port_num != port->number) return EINVAL;
    return load_address(*qp_.adapter, attr_.ah_attr, path);
  }

  int set_alternate() {
    Adapter& adapter = *qp_.adapter;
    const Port* port = adapter.port(attr_.alt_port_num);
    if (port == nullptr || port->roce() || adapter.port(qp_.primary().address.port_num)->roce() ||
        (adapter.attr.device_cap_flags & IBV_DEVICE_AUTO_PATH_MIG) == 0 ||
        attr_.alt_ah_attr.port_num != attr_.alt_port_num || attr_.alt_timeout > 31 ||
        attr_.alt_pkey_index >= port->attr.pkey_tbl_len) {
      return EINVAL;
    }
    Path& path = connection_.paths[qp_.active_path ^ 1U];
    path.pkey_index = attr_.alt_pkey_index;
    path.timeout = attr_.alt_timeout;
    return load_address(adapter, attr_.alt_ah_attr, path);
  }

  const QueuePair& qp_;
  const ibv_qp_attr& attr_;
  int mask_;
  Connection connection_;
};

bool lacks_reset(const Qp& qp) {
  return qp.shared->adapter->driver.lacks_reset;
}

int change_state(Qp& qp, const ibv_qp_attr& attr, int mask) {
  QueuePair& shared = *qp.shared;
  const Guard guard(shared.lock);
  const ibv_qp_state from = shared.state;
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attr.qp_state : from;
  if (!is_legal(qp.qp_type, from, to, mask)) return EINVAL;
  if ((mask & IBV_QP_CUR_STATE) != 0 && attr.cur_qp_state != from) return EINVAL;
  if (to == IBV_QPS_ERR || (to == IBV_QPS_RESET && from != to && lacks_reset(qp))) shared.fail();
  if (to == IBV_QPS_ERR || to == IBV_QPS_RESET) return 0;
  Change change(shared, attr, mask);
  if (const int error = change.prepare()) return error;
  change.commit(qp);
  if (from == IBV_QPS_RESET) shared.bond_turn = shared.owner->next_bond_member++;
  shared.state = to;
  ++shared.revision;
  if ((mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0) qp.announce_drain = attr.en_sqd_async_notify != 0;
  return 0;
}

int modify(Qp& qp, const ibv_qp_attr& attr, int mask) {
  const Guard guard(qp.send_lock);
  if (const int error = change_state(qp, attr, mask)) return error;
  if ((mask & IBV_QP_STATE) == 0) return 0;
  qp.state = attr.qp_state;
  if (qp.state == IBV_QPS_RESET && !lacks_reset(qp)) reset(qp);
  resume(qp);
  return 0;
}

}  // namespace

IBNEM_SIM_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask) {
  if (has_failed(qp->context)) return errno;
  Adapter& adapter = *device_of(qp->context).adapter;
  run_command(adapter);
  const int error = modify(*static_cast<Qp*>(qp), *attr, mask);
  await_resolution(adapter, error);
  return error != 0 ? fail_with(error) : 0;
}

}  // namespace ibnem::sim
