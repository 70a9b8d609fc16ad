// What the service threads do for the data path: resize the pools and the SRQs, return credits on
// a timer, and stand in for an application that has stopped polling.
#include "transport/engine.h"

namespace ibnem::transport {
namespace {

constexpr Duration kSweepInterval = 500ms;
constexpr Duration kPauseAfterFailedGrowth = 100ms;

}  // namespace

Status Engine::register_pool(memory::VbufPool& pool, unsigned adapter,
                             const std::shared_ptr<verbs::Device>& device) {
  for (const auto& slab : pool.slabs()) {
    memory::Registration& registration = slab->pages->registration();
    if (registration.valid_on(adapter, device.get())) continue;
    // With no device, this only lets go of the old one.
    auto pin = device ? registration.make_mr(device) : memory::Registration::Mr{};
    if (!pin) return pin.error();
    Lock lock(mutex_);
    const auto old = registration.exchange(adapter, std::move(*pin));
    lock.unlock();
  }
  return {};
}

Status Engine::open_queues(Adapter& adapter, const std::shared_ptr<verbs::Device>& device) {
  if (auto status = register_pool(send_pool_, adapter.index, device); !status) return status;
  if (auto status = register_pool(adapter.receives.pool, adapter.index, device); !status)
    return status;
  auto completions = verbs::CompletionQueue::create(
      device, static_cast<int>(adapter.budget.size + adapter.receives.level.capacity()));
  if (!completions) return completions.error();
  auto receives = adapter.receives.make_queue(*device);
  if (!receives) return receives.error();

  Lock lock(mutex_);
  if (devices_[adapter.index] != device) {
    devices_[adapter.index] = device;
    ++devices_generation_;
  }
  adapter.completions = std::move(*completions);
  adapter.receives.replace_queue(std::move(*receives));
  adapter.polled = adapter.completions->get();
  adapter.queues_failed = false;
  adapter.limit_armed = false;
  lock.unlock();
  // A smaller SRQ will do until memory can be had, and an empty one will not.
  Status status = replenish(adapter);
  return adapter.receives.pool.size() == 0 ? status : Status{};
}

void Engine::suspend(Adapter& adapter) {
  const Lock lock(mutex_);
  adapter.polled = nullptr;
}

void Engine::close_queues(Adapter& adapter, bool device_too) {
  std::shared_ptr<verbs::Device> device;
  Lock lock(mutex_);
  adapter.polled = nullptr;
  const auto completions = std::move(adapter.completions);
  const auto receives = adapter.receives.replace_queue(nullptr);
  if (device_too) {
    device = std::move(devices_[adapter.index]);
    ++devices_generation_;
  }
  lock.unlock();
  if (device_too) {
    register_pool(send_pool_, adapter.index, nullptr).ignore();
    register_pool(adapter.receives.pool, adapter.index, nullptr).ignore();
  }
}

std::uint64_t Engine::pinned_bytes() const {
  std::uint64_t bytes = plan_.cm_bytes + send_pool_.pinned_bytes();
  for (const auto& adapter : adapters_) bytes += adapter->receives.pool.pinned_bytes();
  return bytes;
}

Status Engine::grow(memory::VbufPool& pool, const verbs::Devices& devices) {
  auto slab = pool.make_slab(devices);
  if (!slab) return slab.error();
  const Lock lock(mutex_);
  pool.add(std::move(*slab));
  counters_.pinned_bytes_peak = std::max(counters_.pinned_bytes_peak, pinned_bytes());
  return {};
}

Status Engine::grow_send_pool(TimePoint now) {
  if (now < growth_paused_until_) return {};
  Lock lock(mutex_);
  if (!std::exchange(wants_growth_, false)) return {};
  // By half each time, so that a large burst needs few steps.
  for (std::size_t left = 1 + send_pool_.slabs().size() / 2; left > 0; --left) {
    if (!send_pool_.can_grow()) break;
    lock.unlock();
    if (auto status = grow(send_pool_, devices_); !status) {
      growth_paused_until_ = now + kPauseAfterFailedGrowth;
      return status;
    }
    lock.lock();
    retry_blocked(Actor::kService);
  }
  return {};
}

// Posts the deficit, re-arms the limit, and counts again: what arrived before the arming raises
// no event.
Status Engine::replenish(Adapter& adapter) {
  SharedReceiveQueue& receives = adapter.receives;
  verbs::Devices own(devices_.size());
  own[adapter.index] = devices_[adapter.index];
  Status status;
  Lock lock(mutex_);
  counters_.srq_fill_peak =
      std::max<std::uint64_t>(counters_.srq_fill_peak, receives.level.level());
  drain_all(adapter);
  refill(adapter);
  while (status && receives.short_of_buffers() && receives.pool.can_grow()) {
    lock.unlock();
    status = grow(receives.pool, own);
    lock.lock();
    refill(adapter);
  }
  if (adapter.limit_armed || receives.posted() < receives.level.limit()) return status;
  lock.unlock();
  adapter.limit_armed = static_cast<bool>(receives.arm());  // else the next tick tries again
  lock.lock();
  drain_all(adapter);
  refill(adapter);
  return status;
}

void Engine::on_limit_event(Adapter& adapter, TimePoint now) {
  Lock lock(mutex_);
  if (adapter.polled == nullptr) return;
  ++counters_.srq_limit_events;
  adapter.limit_armed = false;
  adapter.receives.level.on_limit_event(now);
  lock.unlock();
  replenish(adapter).ignore();
}

void Engine::watch_completions(Adapter& adapter) {
  if (!adapter.completions->arm()) adapter.queues_failed = true;
  const Lock lock(mutex_);
  drain_all(adapter);
}

void Engine::on_completion_event(Adapter& adapter) {
  adapter.completions->clear_events();
  Lock lock(mutex_);
  const bool away = polls_ == polls_at_tick_;
  if (asleep_) woken_.notify_one();
  lock.unlock();
  if (away) watch_completions(adapter);
}

void Engine::collect_completions() {
  const Lock lock(mutex_);
  for (const auto& adapter : adapters_) drain_all(*adapter);
}

void Engine::tick(TimePoint now) {
  Lock lock(mutex_);
  const bool away = polls_ == std::exchange(polls_at_tick_, polls_);
  for (const auto& adapter : adapters_) {
    if (adapter->polled == nullptr) continue;
    if (away) {
      lock.unlock();
      watch_completions(*adapter);
      lock.lock();
    }
    SharedReceiveQueue& receives = adapter->receives;
    receives.level.on_tick(now);
    const bool starved = receives.posted() < receives.level.limit() ||
                         (receives.short_of_buffers() && receives.pool.can_grow() && !away);
    if (starved || !adapter->limit_armed) {
      lock.unlock();
      replenish(*adapter).ignore();
      lock.lock();
    }
  }
  while (Stream* stream = ack_pending_.pop()) {
    if (!stream->in.owes()) continue;
    stream->in.request_ack();
    progress(*stream, Actor::kService);
  }
  retry_blocked(Actor::kService);
  lock.unlock();
  if (now < next_sweep_) return;
  next_sweep_ = now + kSweepInterval;
  sweep_pools();
}

void Engine::sweep_pools() {
  std::vector<std::vector<std::unique_ptr<memory::Slab>>> idle;  // destroyed after the unlock
  idle.reserve(1 + adapters_.size());
  const Lock lock(mutex_);
  idle.push_back(send_pool_.sweep(low_water_ + 1));
  for (const auto& adapter : adapters_) {
    idle.push_back(adapter->receives.pool.sweep(adapter->receives.level.level()));
  }
}

}  // namespace ibnem::transport
