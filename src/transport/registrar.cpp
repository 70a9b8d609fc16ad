#include "transport/registrar.h"

#include "support/text.h"

namespace ibnem::transport {
namespace {

using Use = memory::RegistrationCache::Use;

constexpr std::size_t kMostCachedRegistrations = 1024;
constexpr std::uint64_t kDefaultCacheBytes = 1 << 30;

}  // namespace

Registrar::Registrar(hca::HcaSet& hcas, const Settings& settings) : hcas_(hcas) {
  hcas.refresh_devices(devices_, generation_);
  memory::RegistrationCache::Limits limits{kMostCachedRegistrations, settings.regcache_size};
  if (limits.bytes == kAuto) {
    // The pools may take half of the limit, and the driver needs some for its queues.
    limits.bytes =
        std::min(kDefaultCacheBytes, hcas.plan().binding_limit / 4 / hcas.plan().registrations);
  }
  for (const auto& device : devices_) {
    limits.entries = std::min<std::size_t>(limits.entries, device->limits().max_mr / 2 + 1);
  }
  auto monitor = limits.bytes != 0 ? memory::UnmapMonitor::shared() : Error{"REGCACHE_SIZE is 0"};
  cache_.emplace(monitor ? *monitor : nullptr, limits, counters_);
  cache_state_ = monitor ? concat("on, up to ", format_bytes(limits.bytes))
                         : concat("off, because ", monitor.error().message);
  // This copy would keep an adapter open that fails before the first large message.
  devices_.clear();
  generation_ = 0;
}

std::shared_ptr<memory::Registration> Registrar::acquire(unsigned adapters, const void* buffer,
                                                         std::size_t bytes, Use use) {
  if (hcas_.refresh_devices(devices_, generation_)) cache_->clear();
  return bytes == 0 ? nullptr : cache_->acquire(buffer, bytes, use, devices_, adapters);
}

std::unique_ptr<ibnem_registration> Registrar::register_source(const stream::BoundStream& stream,
                                                               const void* buffer,
                                                               std::size_t bytes,
                                                               ibnem_remote_buffer& remote) {
  remote = {reinterpret_cast<std::uintptr_t>(buffer), bytes};
  const unsigned adapters = stream.adapters;
  auto registration = acquire(adapters, buffer, bytes, Use::kSource);
  if (!registration) return nullptr;
  unsigned rkeys = 0;
  for (unsigned adapter = 0; adapter < devices_.size() && rkeys < IBNEM_MAX_RKEYS; ++adapter) {
    if ((adapters >> adapter & 1) == 0 || !registration->valid_on(adapter, devices_[adapter].get()))
      continue;
    remote.adapters |= 1U << adapter;
    remote.rkey[rkeys++] = registration->mr(adapter)->rkey;
  }
  return std::make_unique<ibnem_registration>(ibnem_registration{std::move(registration)});
}

std::unique_ptr<stream::Get> Registrar::prepare_get(const stream::BoundStream& stream, ibnem_op& op,
                                                    const ibnem_remote_buffer& remote, void* buffer,
                                                    std::size_t bytes) {
  auto registration = remote.adapters != 0 && bytes <= remote.bytes
                          ? acquire(stream.adapters, buffer, bytes, Use::kDestination)
                          : nullptr;
  if (!registration) {
    count_atomically(counters_.copy_fallbacks);
    return nullptr;
  }
  auto get = std::make_unique<stream::Get>(stream::Get{
      {}, &op, static_cast<std::byte*>(buffer), bytes, remote, std::move(registration)});
  for (unsigned adapter = 0; adapter < devices_.size(); ++adapter) {
    get->mrs[adapter] = get->registration->mr(adapter);
  }
  return get;
}

void Registrar::add_counts(Counters& sum) {
  for (const Counter& counter : counter_table()) {
    sum.*counter.member +=
        std::atomic_ref(counters_.*counter.member).load(std::memory_order_relaxed);
  }
}

}  // namespace ibnem::transport
