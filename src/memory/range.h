#pragma once

#include <cstddef>
#include <cstdint>
#include <map>

namespace ibnem::memory {

struct Range {
  std::uintptr_t start;
  std::uintptr_t end;

  [[nodiscard]] std::size_t size() const { return end - start; }
  [[nodiscard]] bool contains(Range other) const {
    return start <= other.start && other.end <= end;
  }
  [[nodiscard]] bool overlaps(Range other) const { return start < other.end && other.start < end; }
  bool operator==(const Range&) const = default;
};

// A set of addresses. Neighbours stay apart, so that its pieces can stand for mappings.
class RangeSet {
 public:
  void add(Range range) {
    remove(range);
    ends_[range.start] = range.end;
  }

  void remove(Range range) {
    for (auto after = ends_.lower_bound(range.end);
         after != ends_.begin() && std::prev(after)->second > range.start;) {
      const auto [start, end] = *std::prev(after);
      ends_.erase(std::prev(after));
      if (end > range.end) after = ends_.emplace_hint(after, range.end, end);
      if (start < range.start) ends_.emplace_hint(after, start, range.start);
    }
  }

  [[nodiscard]] bool contains(Range range) const {
    auto piece = ends_.upper_bound(range.start);
    if (piece == ends_.begin()) return false;
    for (--piece; piece != ends_.end() && piece->first <= range.start; ++piece) {
      if (piece->second >= range.end) return true;
      range.start = piece->second;
    }
    return false;
  }

  [[nodiscard]] std::size_t pieces() const { return ends_.size(); }

 private:
  std::map<std::uintptr_t, std::uintptr_t> ends_;  // by start
};

}  // namespace ibnem::memory
