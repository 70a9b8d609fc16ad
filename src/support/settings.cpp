#include "support/settings.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "support/text.h"

namespace ibnem {
namespace {

std::optional<bool> parse_switch(std::string_view text) {
  for (const char* word : {"1", "on", "yes", "true", "y"}) {
    if (text == word) return true;
  }
  for (const char* word : {"0", "off", "no", "false", "n"}) {
    if (text == word) return false;
  }
  return {};
}

std::optional<unsigned> unit_shift(std::string_view unit) {
  if (unit.empty() || unit == "b") return 0;
  const auto power = std::string_view("kmgt").find(unit.front());
  unit.remove_prefix(1);
  if (power == std::string_view::npos || !(unit.empty() || unit == "b" || unit == "ib")) return {};
  return 10 * (power + 1);
}

std::optional<std::uint64_t> parse_number(std::string_view text, const Setting::Number& number) {
  const bool hexadecimal = text.starts_with("0x");
  if (hexadecimal) text.remove_prefix(2);
  std::uint64_t value = 0;
  const auto [end, status] =
      std::from_chars(text.data(), text.data() + text.size(), value, hexadecimal ? 16 : 10);
  if (status != std::errc()) return {};
  const auto unit = trim(text.substr(end - text.data()));
  const auto shift = unit_shift(unit);
  if (!shift || (!unit.empty() && !number.bytes) || value > (number.most >> *shift)) return {};
  value <<= *shift;
  if (value < number.least) return {};
  return value;
}

bool takes_auto(const Setting& setting) {
  return std::string_view(setting.default_text) == "auto";
}

}  // namespace

// UCX waits a second, and NCCL longer, since a congested fabric can hold a packet for that long.
std::uint8_t ack_timeout_of(const Settings& settings) {
  if (settings.ack_timeout != kAuto) return settings.ack_timeout;
  constexpr std::uint8_t kLeast = 14;
  const std::uint64_t most_ns = settings.recovery_timeout * 1'000'000'000 / 4;
  std::uint8_t power = 18;
  while (power > kLeast && (4096ULL << power) * (settings.retry_count + 1) > most_ns) --power;
  return power;
}

std::string Setting::valid_forms() const {
  if (std::holds_alternative<std::string Settings::*>(target)) return "text";
  if (std::holds_alternative<bool Settings::*>(target)) return "on or off";
  if (const auto* choice = std::get_if<Choice>(&target)) {
    const auto words = split(choice->words, ',');
    return concat(join({words.begin(), words.end() - 1}, ", "), " or ", words.back());
  }
  const auto& number = std::get<Number>(target);
  return concat(number.bytes ? concat("a size from ", format_bytes(number.least), " to ",
                                      format_bytes(number.most))
                             : concat("a whole number from ", number.least, " to ", number.most),
                takes_auto(*this) ? ", or auto" : "");
}

bool Setting::assign(Settings& settings, std::string_view text) const {
  if (const auto* member = std::get_if<std::string Settings::*>(&target)) {
    settings.** member = text;
    return true;
  }
  const std::string word = lower_case(text);
  if (const auto* member = std::get_if<bool Settings::*>(&target)) {
    const auto value = parse_switch(word);
    if (value) settings.** member = *value;
    return value.has_value();
  }
  if (const auto* choice = std::get_if<Choice>(&target)) {
    const auto words = split(choice->words, ',');
    const auto found = std::find(words.begin(), words.end(), word);
    if (found != words.end()) settings.*choice->member = found - words.begin();
    return found != words.end();
  }
  const auto& number = std::get<Number>(target);
  const auto value = word == "auto" && takes_auto(*this) ? kAuto : parse_number(word, number);
  if (value) settings.*number.member = *value;
  return value.has_value();
}

std::string Setting::text_of(const Settings& settings) const {
  if (const auto* member = std::get_if<std::string Settings::*>(&target)) return settings.**member;
  if (const auto* member = std::get_if<bool Settings::*>(&target)) {
    return settings.**member ? "on" : "off";
  }
  if (const auto* choice = std::get_if<Choice>(&target)) {
    return std::string(split(choice->words, ',')[settings.*choice->member]);
  }
  const auto& number = std::get<Number>(target);
  const std::uint64_t value = settings.*number.member;
  if (value == kAuto) return "auto";
  if (number.member == &Settings::pkey) return format_hex(value);
  return number.bytes ? format_bytes(value) : concat(value);
}

}  // namespace ibnem
