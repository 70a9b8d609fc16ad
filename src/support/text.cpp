#include "support/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cinttypes>
#include <cstdio>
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

std::string format_guid(std::uint64_t guid) {
  std::array<char, 19> text{};
  std::snprintf(text.data(), text.size(), "0x%016" PRIx64, guid);
  return text.data();
}

std::string format_utc(std::time_t time, const char* format) {
  std::tm parts{};
  std::array<char, 64> text{};
  if (gmtime_r(&time, &parts) == nullptr) return "?";
  return {text.data(), std::strftime(text.data(), text.size(), format, &parts)};
}

std::string printable(std::string_view text) {
  std::string safe(text);
  for (std::size_t at = 0; at < safe.size(); ++at) {
    const auto byte = static_cast<unsigned char>(safe[at]);
    if (byte < 0x20 || byte == 0x7f) safe[at] = '?';
    // U+0080 to U+009F are controls too.
    if (byte == 0xc2 && (safe[at + 1] & 0xe0) == 0x80) safe.replace(at, 2, "?");
  }
  return safe;
}

std::string describe_errno(int code) {
  return std::generic_category().message(code);
}

}  // namespace ibnem
