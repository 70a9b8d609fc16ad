#pragma once

#include <array>
#include <memory>

namespace ibnem {

// Keeps some objects that are out of use, so that most new ones need no allocation. They come back
// as they were left.
template <typename T>
class Recycler {
 public:
  std::unique_ptr<T> take() {
    std::unique_ptr<T> item = kept_ != 0 ? std::move(items_[--kept_]) : std::make_unique<T>();
    ++in_use_;
    return item;
  }
  void put_back(std::unique_ptr<T> item) {
    --in_use_;
    if (kept_ < items_.size()) items_[kept_++].swap(item);
  }
  [[nodiscard]] std::size_t in_use() const { return in_use_; }

 private:
  std::array<std::unique_ptr<T>, 32> items_;
  std::size_t kept_ = 0;
  std::size_t in_use_ = 0;
};

}  // namespace ibnem
