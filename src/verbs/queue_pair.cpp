#include "verbs/queue_pair.h"

#include <algorithm>

#include "support/text.h"

namespace ibnem::verbs {
namespace {

// Receiver-not-ready is back-pressure: wait 0.64 ms, and retry for ever.
constexpr std::uint8_t kRnrTimer = 12;
constexpr std::uint8_t kRnrRetryForever = 7;

}  // namespace

class DeviceQp final : public QueuePair {
 public:
  explicit DeviceQp(std::shared_ptr<Device> device) : device_(std::move(device)) {
    ++device_->queue_pairs_;
  }
  ~DeviceQp() override {
    QpHandle(get()).reset();
    --device_->queue_pairs_;
  }
  Status open(ibv_qp_init_attr wanted);

  Status start_datagrams(const Port& port) override;
  Status connect(const Port& port, const RcParameters& parameters) override;
  Status move_to_error() override;
  Status load_alternate(const Port& port, const ibv_ah_attr& vector,
                        std::uint8_t ack_timeout) override;
  Status force_migration() override;
  Result<MigrationState> query_migration() override;

 private:
  ibv_qp* create_raw(ibv_qp_init_attr& attributes) const;
  Status modify(ibv_qp_attr& attributes, int mask, const char* what);

  std::shared_ptr<Device> device_;
};

Result<std::unique_ptr<QueuePair>> QueuePair::create(std::shared_ptr<Device> device,
                                                     ibv_qp_init_attr wanted) {
  if (device->spare_queue_pairs() <= 0) {
    return Error{concat("all ", device->qp_share(), " queue pairs that this rank may have of ",
                        device->name(), " are in use")};
  }
  auto qp = std::make_unique<DeviceQp>(std::move(device));
  if (auto status = qp->open(wanted); !status) return status.error();
  return std::unique_ptr<QueuePair>(std::move(qp));
}

// mlx5 sizes each entry of an RC send queue for the largest opcode, unless it is told which ones
// are used. That halves the queue, and ibv_post_send still works on it.
ibv_qp* DeviceQp::create_raw(ibv_qp_init_attr& attributes) const {
  errno = 0;  // bnxt_re refuses without setting it
  if (attributes.qp_type == IBV_QPT_RC) {
    ibv_qp_init_attr_ex extended{attributes.qp_context, attributes.send_cq, attributes.recv_cq,
                                 attributes.srq,        attributes.cap,     attributes.qp_type,
                                 attributes.sq_sig_all};
    extended.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    extended.pd = device_->domain();
    extended.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                              IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE;
    ibv_qp* raw = ibv_create_qp_ex(device_->context(), &extended);
    if (raw != nullptr) attributes.cap = extended.cap;
    if (raw != nullptr || errno == ENOMEM) return raw;
    errno = 0;
  }
  return ibv_create_qp(device_->domain(), &attributes);
}

// No verb reports the inline limit, and drivers differ in how they refuse, so it is found by
// trying.
Status DeviceQp::open(ibv_qp_init_attr wanted) {
  wanted.qp_context = static_cast<QueuePair*>(this);
  for (const std::uint32_t limit : {UINT32_MAX, 128U, 96U, 64U, 32U, 0U}) {
    if (limit != UINT32_MAX && limit >= wanted.cap.max_inline_data) continue;
    ibv_qp_init_attr granted = wanted;
    granted.cap.max_inline_data = std::min(limit, wanted.cap.max_inline_data);
    if (ibv_qp* raw = create_raw(granted)) {
      adopt(raw, std::min<std::uint32_t>(granted.cap.max_inline_data, UINT16_MAX));
      return {};
    }
    if (errno == ENOMEM) break;
  }
  if (errno == 0) return Error{"ibv_create_qp failed, and the driver gave no reason"};
  return last_error("ibv_create_qp");
}

Status DeviceQp::modify(ibv_qp_attr& attributes, int mask, const char* what) {
  return check(ibv_modify_qp(get(), &attributes, mask), what);
}

Status DeviceQp::start_datagrams(const Port& port) {
  ibv_qp_attr attributes{};
  attributes.pkey_index = port.pkey_index;
  attributes.port_num = port.number;
  attributes.qkey = kQkey;
  const std::array<std::pair<ibv_qp_state, int>, 4> steps{{
      {IBV_QPS_RESET, 0},
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
      {IBV_QPS_RTR, 0},
      {IBV_QPS_RTS, IBV_QP_SQ_PSN},
  }};
  for (const auto& [state, mask] : steps) {
    // irdma turns a move to RESET into one to ERROR, so a new QP is spared it.
    if (state == IBV_QPS_RESET && get()->state == IBV_QPS_RESET) continue;
    attributes.qp_state = state;
    if (auto status = modify(attributes, IBV_QP_STATE | mask, "starting a UD queue pair");
        !status) {
      return status;
    }
  }
  return {};
}

Status DeviceQp::connect(const Port& port, const RcParameters& parameters) {
  ibv_qp_attr attributes{};
  attributes.pkey_index = port.pkey_index;
  attributes.port_num = port.number;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  attributes.ah_attr = parameters.vector;
  attributes.path_mtu = static_cast<ibv_mtu>(parameters.mtu);
  attributes.dest_qp_num = parameters.remote_qpn;
  attributes.rq_psn = parameters.remote_psn;
  attributes.max_dest_rd_atomic = parameters.read_depth;
  attributes.min_rnr_timer = kRnrTimer;
  attributes.sq_psn = parameters.local_psn;
  attributes.timeout = parameters.ack_timeout;
  attributes.retry_cnt = parameters.retry_count;
  attributes.rnr_retry = kRnrRetryForever;
  attributes.max_rd_atomic = parameters.read_depth;
  const std::array<std::pair<ibv_qp_state, int>, 3> steps{{
      {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
      {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
      {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC},
  }};
  for (const auto& [state, mask] : steps) {
    attributes.qp_state = state;
    if (auto status = modify(attributes, IBV_QP_STATE | mask, "connecting a queue pair"); !status) {
      return status;
    }
  }
  return {};
}

Status DeviceQp::move_to_error() {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  return modify(attributes, IBV_QP_STATE, "stopping a queue pair");
}

Status DeviceQp::load_alternate(const Port& port, const ibv_ah_attr& vector,
                                std::uint8_t ack_timeout) {
  auto before = query_migration();
  if (!before) return before.error();
  // Only a migrated QP can be asked to re-arm. An armed one just takes the new path.
  const int mask =
      IBV_QP_ALT_PATH | (before->state == IBV_MIG_MIGRATED ? IBV_QP_PATH_MIG_STATE : 0);
  ibv_qp_attr attributes{};
  attributes.alt_ah_attr = vector;
  attributes.alt_port_num = port.number;
  attributes.alt_pkey_index = port.pkey_index;
  attributes.alt_timeout = ack_timeout;
  attributes.path_mig_state = IBV_MIG_REARM;
  return modify(attributes, mask, "loading an alternate path");
}

Status DeviceQp::force_migration() {
  ibv_qp_attr attributes{};
  attributes.path_mig_state = IBV_MIG_MIGRATED;
  return modify(attributes, IBV_QP_PATH_MIG_STATE, "forcing a migration");
}

Result<QueuePair::MigrationState> DeviceQp::query_migration() {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  const int mask = IBV_QP_AV | IBV_QP_PATH_MIG_STATE;
  if (auto status = check(ibv_query_qp(get(), &attributes, mask, &unused), "ibv_query_qp");
      !status) {
    return status.error();
  }
  return MigrationState{attributes.path_mig_state, attributes.ah_attr};
}

}  // namespace ibnem::verbs
