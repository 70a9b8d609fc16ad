#pragma once

#include <utility>

namespace ibnem {

// A queue threaded through its elements, so that it never allocates. It does not own them.
template <typename T, T* T::*Next = &T::next>
class Fifo {
 public:
  [[nodiscard]] bool empty() const { return head_ == nullptr; }
  [[nodiscard]] T* front() const { return head_; }

  void push(T* item) {
    item->*Next = nullptr;
    (head_ != nullptr ? tail_->*Next : head_) = item;
    tail_ = item;
  }

  // Returns null when the queue is empty.
  T* pop() {
    T* item = head_;
    if (item != nullptr) head_ = item->*Next;
    return item;
  }

  Fifo take_all() { return std::exchange(*this, Fifo()); }

  // Takes time in proportion to the queue's length.
  void remove(const T* unwanted) {
    Fifo all = take_all();
    while (T* item = all.pop()) {
      if (item != unwanted) push(item);
    }
  }

  struct Iterator {
    T* operator*() const { return at; }
    void operator++() { at = at->*Next; }
    bool operator==(const Iterator&) const = default;

    T* at;
  };
  [[nodiscard]] Iterator begin() const { return {head_}; }
  [[nodiscard]] Iterator end() const { return {nullptr}; }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
};

// An element's place in a WorkList.
template <typename T>
struct WorkHook {
  [[nodiscard]] bool listed() const { return next != nullptr; }

  T* next = nullptr;  // the last element names itself
};

// A queue of elements that await some work, in which each stands at most once.
template <typename T, WorkHook<T> T::*Hook>
class WorkList {
 public:
  [[nodiscard]] bool empty() const { return head_ == nullptr; }
  [[nodiscard]] T* front() const { return head_; }
  [[nodiscard]] unsigned size() const { return size_; }

  void add(T& item) {
    if ((item.*Hook).listed()) return;
    (item.*Hook).next = &item;
    (head_ != nullptr ? (tail_->*Hook).next : head_) = &item;
    tail_ = &item;
    ++size_;
  }

  // Returns null when the list is empty.
  T* pop() {
    T* item = head_;
    if (item == nullptr) return nullptr;
    T* next = std::exchange((item->*Hook).next, nullptr);
    head_ = next != item ? next : nullptr;
    --size_;
    return item;
  }

  // Takes time in proportion to the list's length.
  void remove(T& item) {
    if (!(item.*Hook).listed()) return;
    for (unsigned left = size_; left > 0; --left) {
      if (T* next = pop(); next != &item) add(*next);
    }
  }

 private:
  T* head_ = nullptr;
  T* tail_ = nullptr;
  unsigned size_ = 0;
};

}  // namespace ibnem
