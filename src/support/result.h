#pragma once

#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace ibnem {

// What went wrong and, where there is one, the remedy, in words for the user.
struct Error {
  std::string message;
};

// The outcome of a call that returns nothing: empty on success.
using Failure = std::optional<Error>;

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
