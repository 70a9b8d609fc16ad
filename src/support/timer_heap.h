#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "support/clock.h"

namespace ibnem {

// What a TimerHeap keeps in each of its elements.
struct Timer {
  TimePoint due = kNever;
  std::uint32_t place = 0;  // in the heap, unless it is never due
};

// Elements by their deadline, which can be moved. It costs a pointer each, and does not own them.
// T has a member `timer`.
template <typename T>
class TimerHeap {
 public:
  [[nodiscard]] TimePoint next() const { return heap_.empty() ? kNever : due(0); }
  // The heap must not be empty.
  [[nodiscard]] T& first() const { return *heap_.front(); }

  // kNever takes the element out.
  void schedule(T& item, TimePoint when) {
    if (item.timer.due == kNever) {
      if (when == kNever) return;
      item.timer.place = heap_.size();
      heap_.push_back(&item);
    }
    item.timer.due = when;
    const std::size_t place = item.timer.place;
    if (when == kNever) {
      swap(place, heap_.size() - 1);
      heap_.pop_back();
    }
    if (place < heap_.size()) sink(rise(place));
  }

 private:
  [[nodiscard]] TimePoint due(std::size_t place) const { return heap_[place]->timer.due; }

  void swap(std::size_t a, std::size_t b) {
    std::swap(heap_[a], heap_[b]);
    heap_[a]->timer.place = a;
    heap_[b]->timer.place = b;
  }

  std::size_t rise(std::size_t place) {
    for (; place > 0 && due(place) < due((place - 1) / 2); place = (place - 1) / 2) {
      swap(place, (place - 1) / 2);
    }
    return place;
  }

  void sink(std::size_t place) {
    for (std::size_t child = 2 * place + 1; child < heap_.size(); child = 2 * place + 1) {
      if (child + 1 < heap_.size() && due(child + 1) < due(child)) ++child;
      if (due(place) <= due(child)) return;
      swap(std::exchange(place, child), child);
    }
  }

  std::vector<T*> heap_;
};

}  // namespace ibnem
