#include "transport/registrar.h"

#include <unistd.h>

#include "support/text.h"

namespace ibnem::transport {
namespace {

using Use = memory::RegistrationCache::Use;

constexpr std::size_t kMostCachedRegistrations = 1024;
constexpr std::uint64_t kDefaultCacheBytes = 1 << 30;
// A put or get up to this size is copied through a vbuf faster than it is found in the cache.
constexpr std::size_t kLargestAlwaysStaged = 4096;
// Scattered blocks are registered as one range, unless they fill less than this part of it.
constexpr std::size_t kSparsest = 64;
// Each window is charged at least this part of the limit, which bounds their memory regions.
constexpr std::uint64_t kMostWindows = 4096;

// Registering a window pins all of it, though the program may never have touched it.
std::uint64_t window_limit(const hca::MemoryPlan& plan, int ranks_on_node) {
  const std::uint64_t memory = sysconf(_SC_PHYS_PAGES) * page_size();
  return std::min(memory / 2 / std::max(ranks_on_node, 1),
                  plan.binding_limit / 4 / plan.registrations);
}

}  // namespace

Registrar::Registrar(hca::HcaSet& hcas, const Settings& settings, int ranks_on_node)
    : hcas_(hcas),
      eager_threshold_(settings.eager_threshold),
      window_limit_(window_limit(hcas.plan(), ranks_on_node)),
      windows_(window_limit_) {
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

void Registrar::refresh_devices() {
  if (hcas_.refresh_devices(devices_, generation_)) cache_->clear();
}

void Registrar::add_rkeys(const memory::Registration& registration, unsigned adapters,
                          ibnem_remote_buffer& remote) const {
  unsigned rkeys = 0;
  for (unsigned adapter = 0; adapter < devices_.size() && rkeys < IBNEM_MAX_RKEYS; ++adapter) {
    if ((adapters >> adapter & 1) == 0 || !registration.valid_on(adapter, devices_[adapter].get()))
      continue;
    remote.adapters |= 1U << adapter;
    remote.rkey[rkeys++] = registration.mr(adapter)->rkey;
  }
}

void Registrar::add_mrs(stream::Transfer& transfer) const {
  for (unsigned adapter = 0; transfer.registration && adapter < devices_.size(); ++adapter) {
    transfer.mrs[adapter] = transfer.registration->mr(adapter);
  }
}

std::shared_ptr<memory::Registration> Registrar::acquire(unsigned adapters, const void* buffer,
                                                         std::size_t bytes, Use use) {
  refresh_devices();
  return bytes == 0 ? nullptr : cache_->acquire(buffer, bytes, use, devices_, adapters);
}

std::unique_ptr<ibnem_registration> Registrar::register_source(const stream::BoundStream& stream,
                                                               const void* buffer,
                                                               std::size_t bytes,
                                                               ibnem_remote_buffer& remote) {
  remote = {reinterpret_cast<std::uintptr_t>(buffer), bytes};
  if (!stream.offers_rdma(bytes)) return nullptr;
  const unsigned adapters = stream.adapters;
  auto registration = acquire(adapters, buffer, bytes, Use::kSource);
  if (!registration) return nullptr;
  add_rkeys(*registration, adapters, remote);
  return std::make_unique<ibnem_registration>(ibnem_registration{std::move(registration)});
}

std::unique_ptr<stream::Transfer> Registrar::prepare_get(const stream::BoundStream& stream,
                                                         ibnem_op& op,
                                                         const ibnem_remote_buffer& remote,
                                                         void* buffer, std::size_t bytes) {
  auto registration = remote.adapters != 0 && bytes <= remote.bytes && stream.offers_rdma(bytes)
                          ? acquire(stream.adapters, buffer, bytes, Use::kDestination)
                          : nullptr;
  if (!registration) {
    count_atomically(counters_.copy_fallbacks);
    return nullptr;
  }
  auto get = stream.shared.transfers.take(stream::Transfer::Kind::kRendezvous, op, remote);
  get->to_post.push_back({static_cast<std::byte*>(buffer), remote.address, bytes});
  get->bytes = bytes;
  get->registration = std::move(registration);
  add_mrs(*get);
  return get;
}

std::unique_ptr<stream::Transfer> Registrar::prepare_transfer(const stream::BoundStream& stream,
                                                              ibnem_op& op,
                                                              ibnem_direction direction,
                                                              const ibnem_remote_buffer& remote,
                                                              std::span<const ibnem_block> blocks) {
  using enum stream::Transfer::Kind;
  auto transfer = stream.shared.transfers.take(direction == IBNEM_PUT ? kPut : kGet, op, remote);
  transfer->bytes = 0;
  memory::Range span{UINTPTR_MAX, 0};
  if (blocks.size() > 1) transfer->to_post.reserve(blocks.size());
  for (auto block = blocks.rbegin(); block != blocks.rend(); ++block) {
    const auto start = reinterpret_cast<std::uintptr_t>(block->local);
    span = {std::min(span.start, start), std::max(span.end, start + block->bytes)};
    transfer->bytes += block->bytes;
    transfer->to_post.push_back(
        {reinterpret_cast<std::byte*>(block->local), block->remote, block->bytes});
  }
  if (transfer->bytes > (cache_->keeps_any() ? kLargestAlwaysStaged : eager_threshold_) &&
      transfer->bytes >= span.size() / kSparsest) {
    transfer->registration =
        acquire(stream.adapters, reinterpret_cast<void*>(span.start), span.size(),
                direction == IBNEM_PUT ? Use::kSource : Use::kDestination);
    add_mrs(*transfer);
  }
  return transfer;
}

void Registrar::expose(const stream::BoundStream& stream, ibnem_registration*& window,
                       ibnem_remote_buffer& remote) {
  remote = {remote.address, remote.bytes};
  if (window == nullptr) {
    auto charge = windows_.charge(std::max(remote.bytes, window_limit_ / kMostWindows));
    if (!charge) return;
    auto memory = std::make_shared<memory::Registration>(
        reinterpret_cast<void*>(remote.address), remote.bytes,
        IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
    window = new ibnem_registration{std::move(memory), std::move(charge)};
  }
  refresh_devices();
  const unsigned adapters = stream.adapters;
  window->memory->add(devices_, adapters).ignore();  // the peer copies where it gets no key
  add_rkeys(*window->memory, adapters, remote);
}

void Registrar::add_counts(Counters& sum) {
  for (const Counter& counter : counter_table()) {
    sum.*counter.member +=
        std::atomic_ref(counters_.*counter.member).load(std::memory_order_relaxed);
  }
}

}  // namespace ibnem::transport
