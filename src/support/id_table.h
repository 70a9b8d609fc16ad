#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "support/locks.h"

namespace ibnem {

// Owns objects under small numbers, which can travel in packets and work requests where a pointer
// could not be validated. T has a member `id`.
template <typename T>
class IdTable {
 public:
  T& insert(std::unique_ptr<T> item) {
    if (vacant_.empty()) {
      vacant_.push_back(items_.size());
      items_.emplace_back();
    }
    const std::uint32_t id = vacant_.back();
    vacant_.pop_back();
    item->id = id;
    items_[id] = std::move(item);
    return *items_[id];
  }

  void erase(std::uint32_t id) {
    vacant_.push_back(id);
    items_[id].reset();
  }

  [[nodiscard]] T* find(std::uint32_t id) const {
    return id < items_.size() ? items_[id].get() : nullptr;
  }
  [[nodiscard]] std::size_t size() const { return items_.size() - vacant_.size(); }

  // The caller holds whatever lock `visit` requires, which the analysis cannot pass through here.
  template <typename Visit>
  void for_each(Visit visit) const IBNEM_UNCHECKED {
    for (std::size_t id = 0; id < items_.size(); ++id) {
      if (items_[id]) visit(*items_[id]);
    }
  }

 private:
  std::vector<std::unique_ptr<T>> items_;
  std::vector<std::uint32_t> vacant_;
};

}  // namespace ibnem
