// A format is written once, as a function that hands each field to a Writer or to a Reader.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "wire/packet.h"

namespace ibnem::wire {

class Writer {
 public:
  void operator()(const auto&... fields) { (put(fields), ...); }
  void flags(const auto&... bits) {
    std::uint8_t byte = 0;
    unsigned position = 0;
    ((byte |= static_cast<unsigned>(bits) << position++), ...);
    put(byte);
  }
  // Precedes the elements of a string or vector.
  void count(const auto& sequence, std::size_t /*most*/) {
    put(static_cast<std::uint8_t>(sequence.size()));
  }
  void append(std::span<const std::byte> more) {
    bytes_.insert(bytes_.end(), more.begin(), more.end());
  }
  void truncate(std::size_t size) { bytes_.resize(size); }
  [[nodiscard]] const std::vector<std::byte>& bytes() const { return bytes_; }

 private:
  void put(const auto& field) {
    for (const std::byte byte : std::as_bytes(std::span(&field, 1))) bytes_.push_back(byte);
  }

  std::vector<std::byte> bytes_;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  void operator()(auto&... fields) { (get(fields), ...); }
  void flags(auto&... bits) {
    std::uint8_t byte = 0;
    get(byte);
    unsigned position = 0;
    ((bits = ((byte >> position++) & 1) != 0), ...);
  }
  void count(auto& sequence, std::size_t most) {
    std::uint8_t size = 0;
    get(size);
    good_ = good_ && size <= most;
    sequence.resize(good_ ? size : 0);
  }
  // Returns whether all is still well.
  bool require(bool condition) { return good_ = good_ && condition; }
  [[nodiscard]] bool good() const { return good_; }

 private:
  template <typename T>
  void get(T& field) {
    static_assert(std::has_unique_object_representations_v<T> && !std::is_same_v<T, bool>);
    good_ = good_ && rest_.size() >= sizeof field;
    if (!good_) return;
    std::memcpy(&field, rest_.data(), sizeof field);
    rest_ = rest_.subspan(sizeof field);
  }

  std::span<const std::byte> rest_;
  bool good_ = true;
};

}  // namespace ibnem::wire
