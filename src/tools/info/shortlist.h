#pragma once

#include <algorithm>
#include <vector>

namespace ibnem::info {

// The least of however many items, in bounded memory.
template <typename T>
class Shortlist {
 public:
  static constexpr std::size_t kMost = 10000;

  void add(T item) {
    items_.push_back(std::move(item));
    if (items_.size() == 2 * kMost) settle();
  }
  // In order.
  const std::vector<T>& settle() {
    std::sort(items_.begin(), items_.end());
    if (items_.size() > kMost) {
      omitted_ += items_.size() - kMost;
      items_.erase(items_.begin() + kMost, items_.end());
    }
    return items_;
  }
  [[nodiscard]] std::size_t omitted() const { return omitted_; }

 private:
  std::vector<T> items_;
  std::size_t omitted_ = 0;
};

}  // namespace ibnem::info
