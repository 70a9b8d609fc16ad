#pragma once

#include <cstdint>
#include <memory>
#include <vector>

namespace ibnem {

// Owns objects under small numbers, which can travel in packets and work requests where a pointer
// could not be validated. T has a member `slot`.
template <typename T>
class SlotTable {
 public:
  T& insert(std::unique_ptr<T> item) {
    if (vacant_.empty()) {
      vacant_.push_back(items_.size());
      items_.emplace_back();
    }
    const std::uint32_t slot = vacant_.back();
    vacant_.pop_back();
    item->slot = slot;
    items_[slot] = std::move(item);
    return *items_[slot];
  }

  void erase(std::uint32_t slot) {
    vacant_.push_back(slot);
    items_[slot].reset();
  }

  [[nodiscard]] T* find(std::uint32_t slot) const {
    return slot < items_.size() ? items_[slot].get() : nullptr;
  }
  [[nodiscard]] std::size_t size() const { return items_.size() - vacant_.size(); }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::size_t slot = 0; slot < items_.size(); ++slot) {
      if (items_[slot]) visit(*items_[slot]);
    }
  }

 private:
  std::vector<std::unique_ptr<T>> items_;
  std::vector<std::uint32_t> vacant_;
};

}  // namespace ibnem
