#include "hca/hca.h"

#include <bit>
#include <cstring>

#include "support/text.h"

namespace ibnem::hca {
namespace {

constexpr std::uint32_t kWantedInline = 220;         // fills mlx5's 256-byte work request
constexpr std::uint32_t kWantedSegmentInline = 188;  // likewise for UD
// Entries that unsignaled requests, bare acknowledgements and probes may hold.
constexpr std::uint32_t kSpareEntries = 16;
constexpr std::uint32_t kRailDepth = RcQp::kMostRdma + kSpareEntries;
// A QP's own receive queue has no limit event, and so is kept fuller from the start.
constexpr std::uint32_t kFullerWithNoSrq = 4;

flow::FillLevel fill_level(const ibv_device_attr& limits, const Settings& settings,
                           const MemoryPlan& plan) {
  const bool has_srq = limits.max_srq != 0;
  const std::uint64_t capacity = std::min<std::uint64_t>(
      {settings.srq_max_size, plan.receive.capacity(),
       static_cast<std::uint64_t>(has_srq ? limits.max_srq_wr : limits.max_qp_wr),
       static_cast<std::uint64_t>(limits.max_cqe / 2)});
  return flow::FillLevel(settings.srq_size * (has_srq ? 1 : kFullerWithNoSrq), settings.srq_limit,
                         std::max<std::uint64_t>(capacity, 2));
}

// The driver pins a send queue for every peer, so it holds a window and no more. Reads share it.
std::uint32_t send_depth(const ibv_device_attr& limits, const MemoryPlan& plan) {
  const std::uint32_t wanted = std::bit_ceil(std::min(plan.window + kSpareEntries, 128U));
  return std::min<std::uint32_t>(wanted, limits.max_qp_wr);
}

// It pins the CQ too, so a small pool, which cannot have many packets in flight, gets a small one.
std::uint32_t send_budget(const ibv_device_attr& limits, const MemoryPlan& plan) {
  return std::min<std::uint32_t>(std::clamp(3 * plan.send.capacity(), 256U, 4096U),
                                 limits.max_cqe / 2);
}

// How many QPs must stay free for uses more pressing than this one.
int qps_to_spare(const verbs::Device& device, Purpose purpose) {
  const int usable = device.qp_share() - device.limits().phys_port_cnt;
  if (purpose == Purpose::kEssential) return 0;
  return purpose == Purpose::kFirst ? std::min(usable / 2, 2) : std::max(usable / 2, 4);
}

}  // namespace

Hca::Hca(unsigned index, std::shared_ptr<verbs::Device> device, const Settings& settings,
         const MemoryPlan& plan, DataMutex& mutex, const EventFd& service)
    : index_(index),
      name_(device->name()),
      has_srq_(device->limits().max_srq != 0),
      send_depth_(send_depth(device->limits(), plan)),
      mutex_(mutex),
      service_(service),
      device_(std::move(device)),
      budget_{send_budget(device_->limits(), plan)},
      srq(index, plan.receive, fill_level(device_->limits(), settings, plan)),
      cq_size_(budget_.size + srq.level.capacity()) {}

void Hca::arm_cq() {
  armed_for_all_ = true;
  if (polled_ != nullptr && ibv_req_notify_cq(polled_, 0) != 0) fail_queues();
}

// The verbs leave open whether this would narrow an earlier request for all completions.
void Hca::arm_cq_for_solicited() {
  if (polled_ != nullptr && !armed_for_all_ && ibv_req_notify_cq(polled_, 1) != 0) fail_queues();
}

void Hca::refill() {
  if (polled_ == nullptr) return;
  if (!srq.refill()) fail_queues();
  posted_peak = std::max(posted_peak, srq.posted());
  level_peak = std::max(level_peak, srq.level.level());
}

void Hca::replace_device(std::shared_ptr<verbs::Device> device) {
  IBNEM_ASSERT(!cq_);
  device_ = std::move(device);
}

Status Hca::open_queues() {
  auto cq = verbs::CompletionQueue::create(device_, static_cast<int>(cq_size_));
  if (!cq) return cq.error();
  // libibverbs copies this onto a longer structure, whose comp_mask lies where our padding does.
  ibv_srq_init_attr attributes;
  std::memset(&attributes, 0, sizeof attributes);
  attributes.attr.max_sge = 1;
  {
    const DataGuard guard(mutex_);
    attributes.attr.max_wr = srq.level.capacity();
  }
  if (has_srq_) srq_handle_.reset(ibv_create_srq(device_->domain(), &attributes));
  if (has_srq_ && !srq_handle_) return verbs::last_error("ibv_create_srq");
  cq_ = std::move(*cq);
  state_ = State::kOpen;
  queues_failed_ = false;
  const DataGuard guard(mutex_);
  srq.replace_queue(srq_handle_.get());
  polled_ = cq_->get();
  arm_cq();
  service_.signal();
  return {};
}

void Hca::suspend() {
  state_ = State::kFailed;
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

void Hca::stand_by() {
  IBNEM_ASSERT(device_ && !cq_);
  state_ = State::kStandby;
}

Status Hca::arm_srq_limit() {
  ibv_srq_attr attributes{};
  {
    const DataGuard guard(mutex_);
    attributes.srq_limit = srq.level.limit();
  }
  Status status =
      verbs::check(ibv_modify_srq(srq_handle_.get(), &attributes, IBV_SRQ_LIMIT), "ibv_modify_srq");
  const DataGuard guard(mutex_);
  srq.limit_armed = static_cast<bool>(status);
  return status;
}

Result<RcQp*> Hca::create_qp(Purpose purpose) {
  if (state_ != State::kOpen) return Error{concat(name_, " has failed")};
  if (device_->spare_queue_pairs() <= qps_to_spare(*device_, purpose)) {
    return Error{
        concat(name_, " has too few of this rank's ", device_->qp_share(), " queue pairs left")};
  }
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = cq_->get();
  wanted.srq = srq_handle_.get();
  const bool rail = purpose == Purpose::kRail;
  const std::uint32_t depth = rail ? std::min(kRailDepth, send_depth_) : send_depth_;
  const std::uint32_t receives = has_srq_ ? 0 : 1;  // none is ever posted
  wanted.cap = {depth, receives, 1, receives, rail ? 0 : kWantedInline};
  wanted.qp_type = IBV_QPT_RC;
  auto created = verbs::QueuePair::create(device_, wanted);
  if (!created) return created.error();
  const DataGuard guard(mutex_);
  RcQp& qp = qps.insert(std::make_unique<RcQp>(std::move(*created), depth, budget_));
  qp.route.adapter = index_;
  return &qp;
}

Result<SegmentQp::Verbs> Hca::create_segment_verbs(const verbs::Port& port, std::uint32_t depth) {
  auto headers = memory::PinnedPages::create(SegmentQp::pinned_bytes(), {device_});
  if (!headers) return headers.error();
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = cq_->get();
  wanted.srq = srq_handle_.get();
  wanted.cap = {depth, 0, 2, has_srq_ ? 0U : 1U, kWantedSegmentInline};
  wanted.qp_type = IBV_QPT_UD;
  if (!has_srq_) {
    const DataGuard guard(mutex_);
    wanted.cap.max_recv_wr = srq.level.capacity();
  }
  auto qp = verbs::QueuePair::create(device_, wanted);
  if (!qp) return qp.error();
  if (auto status = (*qp)->start_datagrams(port); !status) return status.error();
  return SegmentQp::Verbs{{}, std::move(*headers), std::move(*qp)};
}

Result<SegmentQp*> Hca::segment_qp(const verbs::Port& port) {
  if (state_ != State::kOpen) return Error{concat(name_, " has failed")};
  SegmentQp* qp = nullptr;
  {
    const DataGuard guard(mutex_);
    for (const auto& known : segment_qps) {
      if (known->port_number == port.number) qp = known.get();
    }
    if (qp == nullptr) {
      qp = segment_qps.emplace_back(std::make_unique<SegmentQp>(index_, port.number, srq, budget_))
               .get();
    }
    if (qp->state() == SegmentQp::State::kOpen) return qp;
    if (qp->state() != SegmentQp::State::kClosed) {
      return Error{concat("the UD queue pair of ", port.name, " is being replaced"), EAGAIN};
    }
  }
  const auto depth = std::min<std::uint32_t>(SegmentQp::kDepth, device_->limits().max_qp_wr);
  auto created = create_segment_verbs(port, depth);
  if (!created) return created.error();
  const DataGuard guard(mutex_);
  qp->open(std::move(*created), depth);
  if (!has_srq_) srq.post_to(qp->verbs().get());
  refill();
  return qp;
}

void Hca::fail_segment_qp(std::uint8_t port_number) {
  const DataGuard guard(mutex_);
  for (const auto& qp : segment_qps) {
    if (qp->port_number == port_number) qp->fail();
  }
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
