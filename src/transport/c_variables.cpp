#include <ibnem/variables.h>

#include <climits>
#include <cstdio>

#include "support/configuration.h"
#include "support/text.h"
#include "transport/endpoint.h"

namespace {

using ibnem::Setting;
using ibnem::Settings;

// Nothing if some of the setting's values are no int.
std::optional<int> as_int(const Setting& setting, const Settings& settings) {
  if (const auto* member = std::get_if<bool Settings::*>(&setting.target)) {
    return settings.**member ? 1 : 0;
  }
  const auto* number = std::get_if<Setting::Number>(&setting.target);
  if (number == nullptr || number->most > INT_MAX) return {};
  const std::uint64_t value = settings.*number->member;
  return value == ibnem::kAuto ? -1 : static_cast<int>(value);
}

}  // namespace

void ibnem_each_setting(const ibnem_endpoint* endpoint,
                        void (*show)(const ibnem_setting_info* setting)) try {
  const Settings settings =
      endpoint != nullptr ? static_cast<const ibnem::transport::Endpoint*>(endpoint)->settings()
                          : ibnem::Configuration::load().settings();
  for (const Setting& setting : ibnem::setting_table()) {
    const std::string name = ibnem::concat(ibnem::kSettingPrefix, setting.name);
    const std::string text = setting.text_of(settings);
    const auto number = as_int(setting, settings);
    const ibnem_setting_info info{name.c_str(), setting.help, number ? nullptr : text.c_str(),
                                  number.value_or(0)};
    show(&info);
  }
} catch (const std::exception& failure) {
  std::fprintf(stderr, "ibnem: cannot list its settings for MPI_T: %s\n", failure.what());
}

void ibnem_each_counter(void (*show)(const ibnem_counter_info* counter)) {
  for (const ibnem::Counter& counter : ibnem::counter_table()) {
    const ibnem_counter_info info{counter.name, counter.help,
                                  counter.kind == ibnem::Counter::kLevel ? 1 : 0};
    show(&info);
  }
}
