#include "sim/launcher/values.h"

#include <algorithm>
#include <charconv>

namespace ibnem::sim {
namespace {

[[noreturn]] void reject(std::string_view text, const std::string& expected) {
  throw UsageError("\"" + std::string(text) + "\" is not " + expected);
}

// Reads a number from the front of `text`, and leaves the rest.
template <typename T, typename... Base>
bool take_number(std::string_view& text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  text.remove_prefix(end - text.data());
  return error == std::errc();
}

// -1 for an unknown suffix.
int size_shift(std::string_view suffix) {
  if (suffix.empty()) return 0;
  const std::size_t position = std::string_view("KMGkmg").find(suffix[0]);
  suffix.remove_prefix(1);
  if (position == std::string_view::npos || !(suffix.empty() || suffix == "iB")) return -1;
  return static_cast<int>(position % 3 + 1) * 10;
}

}  // namespace

Words split(std::string_view text, char separator) {
  Words words;
  for (;;) {
    const std::size_t end = text.find(separator);
    words.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return words;
    text.remove_prefix(end + 1);
  }
}

std::string join(const Words& words) {
  std::string text;
  for (const std::string_view word : words) text.append(text.empty() ? "" : ", ").append(word);
  return text;
}

std::uint64_t parse_number(std::string_view text, std::uint64_t lowest, std::uint64_t highest) {
  const bool hexadecimal = text.starts_with("0x");
  std::string_view rest = text.substr(hexadecimal ? 2 : 0);
  std::uint64_t value = 0;
  const int shift = take_number(rest, value, hexadecimal ? 16 : 10) ? size_shift(rest) : -1;
  if (shift < 0 || value > highest >> shift || value << shift < lowest) {
    reject(text, "a whole number from " + std::to_string(lowest) + " to " +
                     std::to_string(highest) + (highest > 0xffff ? ", such as 4096 or 64K" : ""));
  }
  return value << shift;
}

Time parse_time(std::string_view text) {
  constexpr double kLongest = 1e6 * kSecond;
  std::string_view unit = text;
  double value = 0;
  if (take_number(unit, value) && value >= 0) {
    if (value == 0 && unit.empty()) return 0;
    const Time scale = unit == "s" ? kSecond : unit == "ms" ? kMillisecond : kMicrosecond;
    const double time = value * static_cast<double>(scale);
    if ((unit == "s" || unit == "ms" || unit == "us") && time <= kLongest) {
      return static_cast<Time>(time);
    }
  }
  reject(text, "a time of up to 1000000s with its unit, such as 50us, 200ms or 1.5s");
}

double parse_rate(std::string_view text) {
  std::string_view unit = text;
  double value = 0;
  if (take_number(unit, value) && (unit.empty() || unit == "%")) {
    if (unit == "%") value /= 100;
    if (value > 0 && value <= 1) return value;
  }
  reject(text, "a share above 0 and up to 1, such as 0.05 or 5%");
}

std::size_t parse_choice(std::string_view text, const Words& choices, std::string_view what) {
  const auto found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) reject(text, std::string(what) + ". Use one of: " + join(choices));
  return found - choices.begin();
}

}  // namespace ibnem::sim
