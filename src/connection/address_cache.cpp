#include "connection/address_cache.h"

#include <climits>
#include <cstring>

namespace ibnem::connection {
namespace {

constexpr std::size_t kMostEntries = 4096;
// For each address. The senders of the rest retry.
constexpr std::size_t kMostWaiting = 32;
// Threads, each of which may be blocked for a second.
constexpr unsigned kMostSpeculating = 192;
// A RoCE handle holds a MAC address, which a failover may change.
constexpr Duration kHandleLasts = 60s;
// A failure is remembered for so long, doubled for each in a row, up to 4 s.
constexpr Duration kFailureLasts = 125ms;
constexpr unsigned kMostDoublings = 5;
// A neighbour that is there resolves in less.
constexpr Duration kLongestSuccess = 50ms;
constexpr unsigned kNoGroup = wire::kMaxAdapters;

AddressCache::Handle create_handle(AddressCache::Request request) {
  ibv_ah* const raw = ibv_create_ah(request.device->domain(), &request.vector);
  if (raw == nullptr) return nullptr;
  return {raw, [device = request.device](ibv_ah* handle) { verbs::AddressHandle(handle).reset(); }};
}

}  // namespace

AddressCache::Key AddressCache::key_of(const Request& request) {
  const ibv_ah_attr& vector = request.vector;
  Key key{request.port, {}, vector.grh.sgid_index};
  std::memcpy(std::get<1>(key).data(), vector.grh.dgid.raw, sizeof vector.grh.dgid.raw);
  return key;
}

AddressCache::Handle AddressCache::find(const Request& request) const {
  if (!request.may_block) return create_handle(request);
  const auto found = entries_.find(key_of(request));
  return found != entries_.end() ? found->second->handle : nullptr;
}

void AddressCache::with_handle(const Request& request, std::function<void(const Handle&)> use) {
  if (!request.may_block) {
    if (const Handle handle = create_handle(request)) use(handle);
    return;
  }
  const Key key = key_of(request);
  if (entries_.size() >= kMostEntries && !entries_.contains(key)) {
    std::erase_if(entries_, [](const auto& one) { return one.second->waiting.empty(); });
  }
  std::shared_ptr<Entry>& slot = entries_[key];
  if (!slot) slot = std::make_shared<Entry>(Entry{request});
  const std::shared_ptr<Entry> entry = slot;

  const TimePoint now = Clock::now();
  if (now >= entry->resolve_after && entry->resolving_since == kNever) {
    resolve(entry, request.speculative || entry->failures > 0);
  }
  if (entry->handle) return use(entry->handle);
  if (now < entry->resolve_after) return;
  if (entry->waiting.size() == kMostWaiting) entry->waiting.erase(entry->waiting.begin());
  entry->waiting.push_back(std::move(use));
}

void AddressCache::resolve(const std::shared_ptr<Entry>& entry, bool speculative) {
  if (speculative && speculating_ >= kMostSpeculating) {
    if (!std::exchange(entry->deferred, true)) deferred_.push_back(entry);
    return;
  }
  const TimePoint began = Clock::now();
  entry->deferred = false;
  entry->resolving_since = began;
  speculating_ += speculative ? 1 : 0;
  const auto result = std::make_shared<Handle>();
  calls_.start([result, request = entry->request] { *result = create_handle(request); },
               [this, result, speculative, began, weak = std::weak_ptr(entry)] {
                 // The entry may be forgotten, or a later resolution may have overtaken this one.
                 const std::shared_ptr<Entry> live = weak.lock();
                 if (live && live->resolving_since == began) settle(*live, std::move(*result));
                 speculating_ -= speculative ? 1 : 0;
                 resolve_deferred();
               },
               kNoGroup);
}

void AddressCache::settle(Entry& entry, Handle handle) {
  entry.resolving_since = kNever;
  entry.handle = std::move(handle);
  const auto waiting = std::exchange(entry.waiting, {});
  if (!entry.handle) {
    entry.resolve_after =
        Clock::now() + kFailureLasts * (1U << std::min(entry.failures++, kMostDoublings));
    return;
  }
  entry.failures = 0;
  entry.resolve_after = Clock::now() + kHandleLasts;
  for (const auto& use : waiting) use(entry.handle);
}

void AddressCache::resolve_deferred() {
  for (; !deferred_.empty() && speculating_ < kMostSpeculating; deferred_.pop_front()) {
    const std::shared_ptr<Entry> entry = deferred_.front().lock();
    if (entry && entry->deferred) resolve(entry, true);
  }
}

void AddressCache::revive(unsigned port, const wire::Gid& gid) {
  const auto end = entries_.upper_bound({port, gid.bytes, UINT_MAX});
  for (auto at = entries_.lower_bound({port, gid.bytes, 0}); at != end; ++at) {
    Entry& entry = *at->second;
    if (entry.handle) continue;
    entry.failures = 0;
    entry.resolve_after = {};
    if (entry.resolving_since < Clock::now() - kLongestSuccess) entry.resolving_since = kNever;
  }
}

void AddressCache::forget(unsigned port) {
  std::erase_if(entries_, [port](const auto& one) { return std::get<0>(one.first) == port; });
}

}  // namespace ibnem::connection
