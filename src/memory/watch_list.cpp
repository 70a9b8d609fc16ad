#include "memory/watch_list.h"

#include <algorithm>
#include <utility>

#include "support/system.h"

namespace ibnem::memory {
namespace {

// glibc reserves a thread's heap in blocks of this size and alignment, and opens them up bit by
// bit.
constexpr std::uintptr_t kArenaBytes = 64 << 20;
// A miss earns about half of this, and a line for each 16 KiB: a small part of what it costs.
constexpr unsigned kMostEarned = 8;

// Nothing unless all are anonymous.
std::optional<Range> anonymous_extent(const Mappings& found) {
  const auto anonymous = [](const Mapping& one) { return one.kind == Mapping::Kind::kAnonymous; };
  if (found.under.empty() || !std::all_of(found.under.begin(), found.under.end(), anonymous)) {
    return {};
  }
  return Range{found.under.front().range.start, found.under.back().range.end};
}

}  // namespace

Mappings WatchList::look_up(Range pages) {
  Mappings found = system_.find_mappings(pages);
  credit_ -= static_cast<std::int64_t>(found.cost);
  return found;
}

bool WatchList::cover(Range pages) {
  if (watched_.contains(pages)) return true;
  // By chance, or in a loop every look might fall on the one buffer that cannot be watched.
  const auto earned = static_cast<std::int64_t>(random_() % kMostEarned + (pages.size() >> 14));
  credit_ = std::min(credit_ + earned, kMostCredit);
  if (credit_ < 0) return false;

  const Mappings found = look_up(pages);
  if (found.under.empty() || found.under.front().kind != Mapping::Kind::kPrivateFile) {
    return watch_anonymous(pages, found);
  }
  // A static array lies or begins in its object's file image, which cannot be watched. A program's
  // stays for good, and a library's goes only with the anonymous pages that follow it.
  const std::optional<FileImage> image = system_.file_image_at(pages.start);
  if (!image) return false;
  if (image->range.contains(pages)) return image->of_program;
  const Range rest{image->range.end, pages.end};
  return watched_.contains(rest) || watch_anonymous(rest, look_up(rest));
}

// Watching a part of a mapping would split it, and the application's mremap of it would fail.
bool WatchList::watch_anonymous(Range pages, const Mappings& found) {
  std::optional<Range> whole = anonymous_extent(found);
  if (!whole || watched_.pieces() >= kMostMappings) return false;
  // A heap must grow from a page that is watched as the new ones will be, or each step becomes a
  // mapping of its own. So a thread's reserve is taken in, and the main heap's last page left out
  // unless a buffer is found there again.
  if (whole->end == system_.heap_end()) {
    if (pages.end < whole->end) {
      whole->end -= page_size();
    } else if (std::exchange(spared_heap_end_, whole->end) != whole->end) {
      return false;
    }
  }
  if (!system_.watch(*whole)) return false;
  if (found.next && found.next->kind == Mapping::Kind::kAnonymous && !found.next->accessible &&
      found.next->range.end % kArenaBytes == 0 && found.next->range.size() < kArenaBytes) {
    system_.watch(found.next->range);
  }
  // Another thread may have unmapped a part meanwhile, and the kernel passes over holes. But the
  // buffer has stayed, and a mapping is watched as a whole or not at all.
  whole = anonymous_extent(look_up(pages));
  if (whole) watched_.add(*whole);
  return whole.has_value();
}

}  // namespace ibnem::memory
