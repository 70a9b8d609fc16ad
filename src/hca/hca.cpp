#include "hca/hca.h"

#include "support/text.h"

namespace ibnem::hca {
namespace {

constexpr int kSendDepth = 128;
constexpr int kSendBudget = 4096;
constexpr std::uint32_t kWantedInline = 220;  // fills mlx5's 256-byte work request
// Some kernels never say that a QP has taken its last receive.
constexpr Duration kLongestFlush = 200ms;

flow::FillLevel fill_level(const ibv_device_attr& limits, const Settings& settings,
                           const MemoryPlan& plan) {
  const std::uint64_t capacity =
      std::min<std::uint64_t>({settings.srq_max_size, plan.receive.capacity(),
                               static_cast<std::uint64_t>(limits.max_srq_wr),
                               static_cast<std::uint64_t>(limits.max_cqe / 2)});
  return flow::FillLevel(settings.srq_size, settings.srq_limit,
                         std::max<std::uint64_t>(capacity, 2));
}

// How many QPs must stay free for uses more pressing than this one.
int qps_to_spare(const verbs::Device& device, Purpose purpose) {
  const int usable = device.limits().max_qp - device.limits().phys_port_cnt;
  if (purpose == Purpose::kEssential) return 0;
  return purpose == Purpose::kFirst ? std::min(usable / 2, 2) : std::max(usable / 2, 4);
}

}  // namespace

Hca::Hca(unsigned index, std::shared_ptr<verbs::Device> device, const Settings& settings,
         const MemoryPlan& plan, DataMutex& mutex)
    : index_(index),
      name_(device->name()),
      send_depth_(std::min(kSendDepth, device->limits().max_qp_wr)),
      mutex_(mutex),
      device_(std::move(device)),
      budget_{static_cast<std::uint32_t>(std::min(kSendBudget, device_->limits().max_cqe / 2))},
      srq(index, plan.receive, fill_level(device_->limits(), settings, plan)),
      cq_size_(budget_.size + srq.level.capacity()) {}

void Hca::arm_cq() {
  if (polled_ != nullptr && ibv_req_notify_cq(polled_, 0) != 0) fail_queues();
}

void Hca::refill() {
  if (polled_ == nullptr) return;
  if (!srq.refill()) fail_queues();
  posted_peak = std::max(posted_peak, srq.posted());
}

void Hca::replace_device(std::shared_ptr<verbs::Device> device) {
  IBNEM_ASSERT(!cq_);
  device_ = std::move(device);
}

Status Hca::open_queues() {
  auto cq = verbs::CompletionQueue::create(device_, static_cast<int>(cq_size_));
  if (!cq) return cq.error();
  ibv_srq_init_attr attributes{nullptr, {0, 1, 0}};
  {
    const DataGuard guard(mutex_);
    attributes.attr.max_wr = srq.level.capacity();
  }
  srq_handle_.reset(ibv_create_srq(device_->domain(), &attributes));
  if (!srq_handle_) return verbs::last_error("ibv_create_srq");
  cq_ = std::move(*cq);
  in_use_ = true;
  srq_limit_armed = false;
  queues_failed_ = false;
  const DataGuard guard(mutex_);
  srq.replace_queue(srq_handle_.get());
  polled_ = cq_->get();
  return {};
}

void Hca::suspend() {
  in_use_ = false;
  const DataGuard guard(mutex_);
  polled_ = nullptr;
}

void Hca::close_queues() {
  suspend();
  {
    const DataGuard guard(mutex_);
    IBNEM_ASSERT(qps.size() == 0);
    srq.replace_queue(nullptr);
  }
  srq_handle_.reset();
  cq_.reset();
}

void Hca::arm_srq_limit() {
  ibv_srq_attr attributes{};
  {
    const DataGuard guard(mutex_);
    attributes.srq_limit = srq.level.limit();
  }
  srq_limit_armed = ibv_modify_srq(srq_handle_.get(), &attributes, IBV_SRQ_LIMIT) == 0;
}

Result<RcQp*> Hca::create_qp(Purpose purpose) {
  if (!in_use_) return Error{concat(name_, " has failed")};
  if (device_->spare_queue_pairs() <= qps_to_spare(*device_, purpose)) {
    return Error{
        concat(name_, " has too few of its ", device_->limits().max_qp, " queue pairs left")};
  }
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = cq_->get();
  wanted.srq = srq_handle_.get();
  wanted.cap = {send_depth_, 0, 1, 0, kWantedInline};
  wanted.qp_type = IBV_QPT_RC;
  auto created = verbs::QueuePair::create(device_, wanted);
  if (!created) return created.error();
  const DataGuard guard(mutex_);
  RcQp& qp = qps.insert(std::make_unique<RcQp>(std::move(*created), send_depth_, budget_));
  qp.route.adapter = index_;
  return &qp;
}

void Hca::retire(RcQp& qp, bool was_connected) {
  if (was_connected) {
    const bool flushes = static_cast<bool>(qp.verbs().move_to_error());
    retired.push_back({&qp, Clock::now() + (flushes ? kLongestFlush : 0ms)});
    return;
  }
  // It has never had a work request, and no stream lists it.
  qp.destroy_verbs();
  const DataGuard guard(mutex_);
  qps.erase(qp.id);
}

}  // namespace ibnem::hca
