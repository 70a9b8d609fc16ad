#include "support/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <system_error>

namespace ibnem {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const auto first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  while (!text.empty()) {
    const auto end = std::min(text.find(separator), text.size());
    if (const auto piece = trim(text.substr(0, end)); !piece.empty()) pieces.push_back(piece);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) text += concat(text.empty() ? "" : separator, part);
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  // Not tolower, which follows the application's locale.
  for (char& c : lowered) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lowered;
}

std::string format_hex(std::uint64_t number) {
  std::array<char, 17> digits{};
  std::to_chars(digits.begin(), digits.end(), number, 16);
  return concat("0x", digits.data());
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kUnits{" B", " KiB", " MiB", " GiB", " TiB"};
  std::size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return concat(bytes, kUnits[unit]);
}

std::string describe_errno(int code) {
  return std::generic_category().message(code);
}

}  // namespace ibnem
