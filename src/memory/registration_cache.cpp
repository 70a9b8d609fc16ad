#include "memory/registration_cache.h"

#include <unistd.h>

#include <algorithm>

namespace ibnem::memory {
namespace {

std::uintptr_t end_of_heap() {
  return PinnedPages::round_up(reinterpret_cast<std::uintptr_t>(sbrk(0)));
}

// A limit on locked memory, on regions or of a cgroup. Any other cause lies in the buffer.
bool is_shortage(const Error& error) {
  return error.code == ENOMEM || error.code == EAGAIN || error.code == ENOSPC;
}

}  // namespace

RegistrationCache::RegistrationCache(std::shared_ptr<UnmapMonitor> monitor, Limits limits,
                                     Counters& counters)
    : monitor_(std::move(monitor)),
      limits_(limits),
      counters_(counters),
      watched_({find_mappings, file_image_at, end_of_heap,
                [watcher = monitor_.get()](Range range) { return watcher->watch(range); }}) {}

std::shared_ptr<Registration> RegistrationCache::acquire(const void* buffer, std::size_t bytes,
                                                         Use use, const verbs::Devices& devices,
                                                         unsigned adapters) {
  const auto address = reinterpret_cast<std::uintptr_t>(buffer);
  const Range pages{address & -page_size(), PinnedPages::round_up(address + bytes)};
  const bool trusted = monitor_ && apply_releases();
  if (auto found = trusted ? find(pages, use) : nullptr) {
    count_atomically(counters_.regcache_hits);
    if (!add_or_evict(*found, devices, adapters)) found.reset();
    return found;
  }
  count_atomically(counters_.regcache_misses);

  // Watch first: a release between registering and watching would go unseen.
  const bool keep = trusted && pages.size() <= limits_.bytes && watched_.cover(pages);
  auto registration = std::make_shared<Registration>(
      reinterpret_cast<void*>(pages.start), pages.size(),
      use == Use::kSource ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE);
  if (!add_or_evict(*registration, devices, adapters)) return nullptr;
  if (keep) insert({use, pages, registration});
  return registration;
}

bool RegistrationCache::add_or_evict(Registration& registration, const verbs::Devices& devices,
                                     unsigned adapters) {
  for (Status status; !(status = registration.add(devices, adapters));) {
    if (!is_shortage(status.error()) || registration.bytes() >= hopeless_bytes_) return false;
    if (entries_.empty()) {
      hopeless_bytes_ = registration.bytes();
      return false;
    }
    for (auto evict = (entries_.size() + 1) / 2; evict > 0; --evict) erase(entries_.begin());
  }
  if (registration.bytes() >= hopeless_bytes_) hopeless_bytes_ = SIZE_MAX;
  return true;
}

void RegistrationCache::clear() {
  while (!entries_.empty()) erase(entries_.begin());
}

bool RegistrationCache::apply_releases() {
  std::vector<UnmapMonitor::Release> released;
  const bool settled = monitor_->collect(cursor_, released);
  for (const auto& [gone, unmapped] : released) {
    if (unmapped) watched_.on_unmapped(gone);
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
