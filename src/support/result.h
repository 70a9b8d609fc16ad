#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace ibnem {

// What went wrong and, where there is one, the remedy, in words for the user.
struct Error {
  std::string message;
  int code = 0;  // the errno behind it, where a caller may act on that
};

// Every call that can fail returns a Status, or a Result if it also has a value. Both are true on
// success, and the compiler warns when one is dropped.
class [[nodiscard]] Status {
 public:
  Status() = default;
  Status(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  [[nodiscard]] const Error& error() const { return error_.value(); }
  // Drops it on purpose. The caller says why that is safe.
  void ignore() const {}

 private:
  std::optional<Error> error_;
};

template <typename T>
class [[nodiscard]] Result {
 public:
  Result(T value) : outcome_(std::move(value)) {}
  Result(Error error) : outcome_(std::move(error)) {}

  explicit operator bool() const { return outcome_.index() == 0; }
  T& operator*() { return std::get<0>(outcome_); }
  T* operator->() { return &std::get<0>(outcome_); }
  [[nodiscard]] const Error& error() const { return std::get<1>(outcome_); }

 private:
  std::variant<T, Error> outcome_;
};

}  // namespace ibnem
