#include "support/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <optional>

#include "support/text.h"

namespace ibnem {
namespace {

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lowered;
}

std::optional<bool> parse_switch(std::string_view text) {
  for (const char* word : {"1", "on", "yes", "true"}) {
    if (text == word) return true;
  }
  for (const char* word : {"0", "off", "no", "false"}) {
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

bool assign(Settings& settings, const Setting& setting, std::string_view text) {
  if (const auto* member = std::get_if<std::string Settings::*>(&setting.target)) {
    settings.** member = text;
    return true;
  }
  const std::string word = lower_case(text);
  if (const auto* member = std::get_if<bool Settings::*>(&setting.target)) {
    const auto value = parse_switch(word);
    if (value) settings.** member = *value;
    return value.has_value();
  }
  const auto& number = std::get<Setting::Number>(setting.target);
  const auto value = word == "auto" && takes_auto(setting) ? kAuto : parse_number(word, number);
  if (value) settings.*number.member = *value;
  return value.has_value();
}

}  // namespace

std::string Setting::valid_forms() const {
  if (std::holds_alternative<std::string Settings::*>(target)) return "text";
  if (std::holds_alternative<bool Settings::*>(target)) return "on or off";
  const auto& number = std::get<Number>(target);
  return concat(number.bytes ? concat("a size from ", format_bytes(number.least), " to ",
                                      format_bytes(number.most))
                             : concat("a whole number from ", number.least, " to ", number.most),
                takes_auto(*this) ? ", or auto" : "");
}

Result<Settings> read_settings(const VariableLookup& lookup) {
  Settings settings{};
  for (const Setting& setting : setting_table()) {
    const std::string variable = concat(kSettingPrefix, setting.name);
    const char* given = lookup(variable.c_str());
    std::string_view text = trim(given != nullptr ? given : "");
    if (text.empty()) text = setting.default_text;
    if (!assign(settings, setting, text)) {
      return Error{
          concat("cannot use ", variable, "=", text, ": it must be ", setting.valid_forms(), ".")};
    }
  }
  settings.srq_size = std::min(settings.srq_size, settings.srq_max_size);
  if (settings.srq_limit == kAuto) {
    settings.srq_limit = std::max<std::uint64_t>(1, settings.srq_size / 4);
  }
  if (settings.srq_limit >= settings.srq_size) {
    return Error{concat("cannot use ", kSettingPrefix, "SRQ_LIMIT=", settings.srq_limit,
                        ": it must be below SRQ_SIZE and SRQ_MAX_SIZE, which allow ",
                        settings.srq_size, " receives.")};
  }
  return settings;
}

}  // namespace ibnem
