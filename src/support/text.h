#pragma once

#include <concepts>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <vector>

namespace ibnem {

inline void append(std::string& text, std::string_view part) {
  text += part;
}
void append(std::string& text, std::integral auto number) {
  text += std::to_string(number);
}

// Joins strings and integers.
std::string concat(const auto&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

std::string_view trim(std::string_view text);
// The trimmed, non-empty pieces between separators.
std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string lower_case(std::string_view text);
// "0x8001".
std::string format_hex(std::uint64_t number);
// "64 KiB", in the largest unit that divides the size.
std::string format_bytes(std::uint64_t bytes);
// "0x0002c90300a1b2c3", as InfiniBand's tools write it.
std::string format_guid(std::uint64_t guid);
// In a format of strftime's.
std::string format_utc(std::time_t time, const char* format);
// With a question mark for each control character, so that it cannot steer a terminal.
std::string printable(std::string_view text);
std::string describe_errno(int code);

}  // namespace ibnem
