#include "hca/hca_set.h"

#include "wire/control.h"

namespace ibnem::hca {
namespace {

constexpr int kReadDepth = 16;

}  // namespace

HcaSet::HcaSet(verbs::Devices devices, const Settings& settings, const MemoryPlan& plan,
               unsigned rank_on_node, int ranks_on_node, DataMutex& mutex, SendPool& send_pool,
               const std::vector<EventFd>& services)
    : plan_(plan),
      tuning_{settings.relaxed_ordering, rank_on_node, ranks_on_node,
              std::make_shared<verbs::PinBudget>(plan.binding_limit)},
      mutex_(mutex),
      send_pool_(send_pool),
      devices_(std::move(devices)) {
  for (unsigned index = 0; index < devices_.size(); ++index) {
    devices_[index]->tuning = tuning_;
    hcas_.push_back(
        std::make_unique<Hca>(index, devices_[index], settings, plan, mutex, services[index]));
  }
}

Result<RcQp*> HcaSet::create_qp(unsigned adapter, Purpose purpose) {
  Hca& hca = *hcas_[adapter];
  if (hca.state() == Hca::State::kStandby) {
    if (auto status = open(hca); !status) return status.error();
  }
  return hca.create_qp(purpose);
}

void HcaSet::retire(RcQp& qp, bool was_connected) {
  hcas_[qp.route.adapter]->retire(qp, was_connected);
}

Result<SegmentQp*> HcaSet::segment_qp(const verbs::Port& port) {
  Hca& hca = *hcas_[port.address.adapter];
  if (hca.state() == Hca::State::kStandby) {
    if (auto status = open(hca); !status) return status.error();
  }
  auto qp = hca.segment_qp(port);
  const DataGuard guard(mutex_);
  peak_ = std::max(peak_, pinned_bytes());
  return qp;
}

wire::Terms HcaSet::terms(const verbs::Port& port) const {
  const ibv_device_attr& limits = hcas_[port.address.adapter]->device()->limits();
  const int depth = std::min({kReadDepth, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom});
  return {std::min(plan_.receive.vbuf_size, port.max_message), port.max_message, plan_.window,
          static_cast<std::uint8_t>(depth), wire::kAllFeatures};
}

Status HcaSet::register_pools(Hca& hca) {
  // Only a holder of the control lock adds or removes a slab, so these stay.
  std::vector<memory::Slab*> slabs;
  {
    const DataGuard guard(mutex_);
    for (const memory::VbufPool* pool : {&send_pool_.vbufs(), &hca.srq.pool}) {
      for (const auto& slab : pool->slabs()) slabs.push_back(slab.get());
    }
  }
  for (memory::Slab* slab : slabs) {
    memory::Registration& registration = slab->pages->registration();
    if (registration.valid_on(hca.index(), hca.device().get())) continue;
    auto mr = hca.device() ? registration.make_mr(hca.device()) : memory::Registration::Mr{};
    if (!mr) return mr.error();
    registration.replace(hca.index(), std::move(*mr));
    const DataGuard guard(mutex_);
    slab->copy_lkeys();
  }
  return {};
}

Status HcaSet::open(Hca& hca) {
  if (auto status = register_pools(hca); !status) return status;
  if (auto status = hca.open_queues(); !status) return status;
  // A smaller SRQ will do until memory can be had, and an empty one will not.
  Status status = fill_srq(hca);
  {
    const DataGuard guard(mutex_);
    if (hca.srq.pool.size() != 0) return {};
  }
  hca.close_queues();
  hca.stand_by();
  return status;
}

Status HcaSet::fill_srq(Hca& hca) {
  Status status;
  const DataGuard guard(mutex_);
  hca.refill();
  while (status && srq_wants_growth(hca)) {
    {
      const DataUnlock unlock(mutex_);
      status = grow_receive_pool(hca);
    }
    hca.refill();
  }
  if (!hca.srq_needs_arming()) return status;
  const DataUnlock unlock(mutex_);
  const Status armed = hca.arm_srq_limit();
  return status ? armed : status;
}

// The adapters share the receiving half of the cap. A posted receive cannot be taken back, so one
// slab is kept for each that has none yet, or traffic could not fail over to it.
bool HcaSet::srq_wants_growth(const Hca& hca) const {
  if (!hca.polling() || !hca.srq.wants_growth()) return false;
  std::size_t promised = 0;
  for (const auto& other : hcas_)
    promised += std::max<std::size_t>(other->srq.pool.slabs().size(), 1);
  return hca.srq.pool.slabs().empty() || promised < plan_.receive.max_slabs;
}

void HcaSet::replace_device(Hca& hca, std::shared_ptr<verbs::Device> device) {
  if (device) device->tuning = tuning_;
  hca.replace_device(device);
  {
    const DataGuard guard(mutex_);
    std::swap(devices_[hca.index()], device);  // closing the old one must wait for the unlock
    ++generation_;
  }
  if (!hca.device()) register_pools(hca).ignore();  // deregistering cannot fail
}

bool HcaSet::refresh_devices(verbs::Devices& copy, unsigned& generation) {
  if (generation == generation_) return false;
  const verbs::Devices old = std::move(copy);  // closing an adapter must wait for the unlock
  const DataGuard guard(mutex_);
  copy = devices_;
  generation = generation_;
  return true;
}

Status HcaSet::grow_send_pool() {
  verbs::Devices devices;
  for (const auto& hca : hcas_) {
    devices.push_back(hca->state() == Hca::State::kOpen ? hca->device() : nullptr);
  }
  auto slab = memory::Slab::create(plan_.send, devices);
  if (!slab) return slab.error();
  const DataGuard guard(mutex_);
  send_pool_.add(std::move(*slab));
  peak_ = std::max(peak_, pinned_bytes());
  return {};
}

Status HcaSet::grow_receive_pool(Hca& hca) {
  verbs::Devices own(size());
  own[hca.index()] = hca.device();
  auto slab = memory::Slab::create(plan_.receive, own);
  if (!slab) return slab.error();
  const DataGuard guard(mutex_);
  hca.srq.pool.add(std::move(*slab));
  peak_ = std::max(peak_, pinned_bytes());
  return {};
}

void HcaSet::sweep_pools(TimePoint now) {
  std::vector<std::vector<std::unique_ptr<memory::Slab>>> idle;  // destroyed after the unlock
  idle.reserve(1 + size());
  const DataGuard guard(mutex_);
  idle.push_back(send_pool_.sweep());
  for (const auto& hca : hcas_) {
    hca->srq.level.on_tick(now);
    idle.push_back(hca->srq.pool.sweep(hca->srq.level.level()));
  }
}

bool HcaSet::could_shrink() const {
  for (const auto& hca : hcas_) {
    const Srq& srq = hca->srq;
    if (srq.level.raised() || srq.pool.could_shrink(srq.level.level())) return true;
  }
  return send_pool_.could_shrink();
}

std::uint64_t HcaSet::pinned_bytes() const {
  std::uint64_t bytes = plan_.cm_bytes + send_pool_.vbufs().pinned_bytes();
  for (const auto& hca : hcas_) {
    bytes += hca->srq.pool.pinned_bytes();
    for (const auto& qp : hca->segment_qps) {
      if (qp->state() != SegmentQp::State::kClosed) bytes += SegmentQp::pinned_bytes();
    }
  }
  return bytes;
}

}  // namespace ibnem::hca
