#include "memory/registration_cache.h"

#include <algorithm>

namespace ibnem::memory {

std::shared_ptr<Registration> RegistrationCache::acquire(const void* buffer, std::size_t bytes,
                                                         Use use, const verbs::Devices& devices,
                                                         unsigned adapters) {
  const auto address = reinterpret_cast<std::uintptr_t>(buffer);
  const Range pages{address / page_size() * page_size(), PinnedPages::round_up(address + bytes)};
  const bool trusted = monitor_ && apply_releases();
  if (auto found = trusted ? find(pages, use) : nullptr) {
    count_atomically(counters_.regcache_hits);
    return add_or_evict(*found, devices, adapters) ? found : nullptr;
  }
  count_atomically(counters_.regcache_misses);

  // Watch first: a release between registering and watching would go unseen.
  const bool keep = trusted && pages.size() <= limits_.bytes && watch(pages);
  auto registration = std::make_shared<Registration>(
      reinterpret_cast<void*>(pages.start), pages.size(),
      use == Use::kSource ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE);
  if (!add_or_evict(*registration, devices, adapters)) return nullptr;
  if (keep) insert({use, pages, registration});
  return registration;
}

bool RegistrationCache::add_or_evict(Registration& registration, const verbs::Devices& devices,
                                     unsigned adapters) {
  while (!registration.add(devices, adapters)) {
    if (entries_.empty()) return false;
    for (auto evict = (entries_.size() + 1) / 2; evict > 0; --evict) erase(entries_.begin());
  }
  return true;
}

void RegistrationCache::clear() {
  while (!entries_.empty()) erase(entries_.begin());
}

bool RegistrationCache::apply_releases() {
  std::vector<Range> released;
  const bool settled = monitor_->collect(cursor_, released);
  for (const Range gone : released) {
    std::erase_if(watched_, [&](Range watched) { return watched.overlaps(gone); });
    for (Index& by_start : indexes_) {
      const auto after = by_start.lower_bound(gone.end);
      while (after != by_start.begin() && std::prev(after)->second->range.overlaps(gone)) {
        erase(std::prev(after)->second);
        count_atomically(counters_.regcache_invalidations);
      }
    }
  }
  return settled;
}

std::shared_ptr<Registration> RegistrationCache::find(Range range, Use use) {
  const auto after = index(use).upper_bound(range.start);
  if (after == index(use).begin()) return nullptr;
  const auto entry = std::prev(after)->second;
  if (!entry->range.contains(range)) return nullptr;
  entries_.splice(entries_.end(), entries_, entry);
  return entry->registration;
}

bool RegistrationCache::watch(Range range) {
  if (std::any_of(watched_.begin(), watched_.end(), [&](Range w) { return w.contains(range); })) {
    return true;
  }
  const auto mappings = monitor_->watch(range);
  if (!mappings) return false;
  if (watched_.size() == limits_.entries) watched_.clear();
  watched_.push_back(*mappings);
  return true;
}

void RegistrationCache::insert(Entry entry) {
  Index& by_start = index(entry.use);
  for (auto inner = by_start.lower_bound(entry.range.start);
       inner != by_start.end() && entry.range.contains(inner->second->range);) {
    erase((inner++)->second);
  }
  bytes_ += entry.range.size();
  const std::uintptr_t start = entry.range.start;
  by_start[start] = entries_.insert(entries_.end(), std::move(entry));
  while (entries_.size() > limits_.entries || bytes_ > limits_.bytes) erase(entries_.begin());
}

void RegistrationCache::erase(Entries::iterator entry) {
  bytes_ -= entry->range.size();
  index(entry->use).erase(entry->range.start);
  entries_.erase(entry);
}

}  // namespace ibnem::memory
