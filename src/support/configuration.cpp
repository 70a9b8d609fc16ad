#include "support/configuration.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "support/aliases.h"
#include "support/build.h"
#include "support/text.h"

namespace ibnem {
namespace {

bool same_name(std::string_view a, std::string_view b) {
  return lower_case(a) == lower_case(b);
}

const Setting* find_setting(std::string_view name) {
  for (const Setting& setting : setting_table()) {
    if (same_name(setting.name, name)) return &setting;
  }
  return nullptr;
}

const Alias* find_alias(std::string_view name) {
  for (const Alias& alias : alias_table()) {
    if (name == alias.name) return &alias;
  }
  return nullptr;
}

bool is_foreign(const Assignment& given) {
  return given.name.starts_with("MV2_") || given.name.starts_with("MVP_") ||
         find_alias(given.name) != nullptr;
}

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t best =
          std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == b[i - 1] ? 0 : 2)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

// `name` is in lower case, and lacks the prefix.
const char* nearest_name(std::string_view name) {
  const auto distance = [name](const Setting& setting) {
    const std::string other = lower_case(setting.name);
    return 1000 * edit_distance(name, other) / (name.size() + other.size());
  };
  const auto table = setting_table();
  return std::min_element(
             table.begin(), table.end(),
             [&](const Setting& a, const Setting& b) { return distance(a) < distance(b); })
      ->name;
}

// What follows the prefix, however that is misspelt, in lower case; or nothing.
std::optional<std::string> after_prefix(std::string_view name) {
  constexpr std::string_view kEnd = "_ib_";
  const std::string lowered = lower_case(name);
  const auto end = lowered.find(kEnd);
  if (end == std::string::npos ||
      !(lowered.starts_with("mpir_") || lowered.starts_with("mpich_"))) {
    return {};
  }
  return lowered.substr(end + kEnd.size());
}

std::string quoted(const Assignment& given) {
  return concat(given.name, "=", given.value,
                given.place.empty() ? "" : concat(" (", given.place, ")"));
}

std::vector<Assignment> read_environment() {
  std::vector<Assignment> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals == std::string_view::npos) continue;
    variables.push_back(
        {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))});
  }
  return variables;
}

}  // namespace

Configuration Configuration::load() {
  const char* named = std::getenv(concat(kSettingPrefix, "SITE_FILE").c_str());
  std::string path(trim(named != nullptr ? named : ""));
  if (path.empty() && access(default_site_file(), F_OK) == 0) path = default_site_file();
  auto file = path.empty() ? SiteFile{} : read_site_file(path);
  Configuration configuration(read_environment(), file ? *file : SiteFile{});
  if (!file) {
    configuration.unreadable_ = Error{concat(
        file.error().message, " Mend that, or name another in ", kSettingPrefix, "SITE_FILE.")};
  }
  return configuration;
}

Configuration::Configuration(const std::vector<Assignment>& environment, const SiteFile& file)
    : warnings_(file.warnings) {
  // As in a shell, a file's later line wins.
  const std::vector<Assignment> lines(file.assignments.rbegin(), file.assignments.rend());
  for (const auto* source : {&environment, &lines}) {
    for (const Assignment& given : *source) {
      if (!is_foreign(given)) take_own(given);
    }
    for (const Assignment& given : *source) {
      if (is_foreign(given)) take_foreign(given);
    }
  }
  resolve();
}

void Configuration::take_own(const Assignment& given) {
  // A file is all ours, so there the prefix may be left out and case does not matter.
  const bool from_file = !given.place.empty();
  const auto rest = after_prefix(given.name);
  if (!rest && !from_file) return;
  const std::string name = rest.value_or(lower_case(given.name));
  const Setting* setting = find_setting(name);
  const std::string proper = concat(kSettingPrefix, setting != nullptr ? setting->name : "");
  const auto ignore = [&](const auto&... why) {
    warnings_.push_back(concat("ignores ", quoted(given), ": ", why..., "."));
  };
  const std::string text(trim(given.value));
  if (setting == nullptr || (rest && !same_name(given.name, proper)) ||
      (!from_file && given.name != proper)) {
    ignore("ibnem has no such setting. The nearest is ", kSettingPrefix, nearest_name(name));
  } else if (from_file && same_name(name, "SITE_FILE")) {
    ignore("only the environment can name the site file");
  } else if (Settings trial{};
             in_force(setting->name) != nullptr && !text.empty() && !setting->assign(trial, text)) {
    // A user cannot mend the site file, but can override it.
    ignore("it must be ", setting->valid_forms());
  } else {
    candidates_.push_back({setting, given, text.empty() ? setting->default_text : text, false});
  }
}

void Configuration::take_foreign(const Assignment& given) {
  const Alias* alias = find_alias(given.name);
  const std::string_view value = trim(given.value);
  if (alias == nullptr) unused_.push_back(given.name);
  if (alias == nullptr || value.empty()) return;
  const Setting* setting = find_setting(alias->setting);
  const std::string text = alias->translate != nullptr ? alias->translate(value) : concat(value);
  if (Settings trial{}; setting->assign(trial, text)) {
    candidates_.push_back({setting, given, text, true});
    return;
  }
  warnings_.push_back(concat("ignores ", quoted(given), ": it must be ",
                             alias->forms != nullptr ? alias->forms : setting->valid_forms(), "."));
}

const Configuration::Candidate* Configuration::in_force(std::string_view setting) const {
  for (const Candidate& candidate : candidates_) {
    if (candidate.setting->name == setting) return &candidate;
  }
  return nullptr;
}

bool Configuration::from_alias(std::string_view setting) const {
  const Candidate* candidate = in_force(setting);
  return candidate != nullptr && candidate->alias;
}

bool Configuration::drop_alias(std::string_view setting, std::string_view why) {
  if (!from_alias(setting)) return false;
  const Candidate* candidate = in_force(setting);
  warnings_.push_back(concat("ignores ", quoted(candidate->given), ": ", why, "."));
  candidates_.erase(candidates_.begin() + (candidate - candidates_.data()));
  return true;
}

void Configuration::reject_alias(std::string_view setting, std::string_view why) {
  if (drop_alias(setting, why)) resolve();
}

void Configuration::assign_all() {
  settings_ = {};
  bad_values_.clear();
  for (const Setting& setting : setting_table()) {
    setting.assign(settings_, setting.default_text);
    std::string& origin = settings_.origins.emplace_back();
    const Candidate* candidate = in_force(setting.name);
    if (candidate == nullptr) continue;
    const Assignment& given = candidate->given;
    if (!setting.assign(settings_, candidate->text)) {
      bad_values_.push_back(
          concat("cannot use ", quoted(given), ": it must be ", setting.valid_forms(), "."));
    } else if (candidate->alias) {
      origin = given.place.empty() ? given.name : concat(given.name, " at ", given.place);
    } else {
      origin = given.place.empty() ? "environment" : given.place;
    }
  }
  settings_.srq_size = std::min(settings_.srq_size, settings_.srq_max_size);
  if (settings_.srq_limit == kAuto) {
    settings_.srq_limit = std::max<std::uint64_t>(1, settings_.srq_size / 4);
  }
}

void Configuration::resolve() {
  for (assign_all(); settings_.srq_limit >= settings_.srq_size; assign_all()) {
    const std::string rule = concat("it must be below SRQ_SIZE and SRQ_MAX_SIZE, which allow ",
                                    settings_.srq_size, " receives");
    const std::string converse = concat("it must be above SRQ_LIMIT, ", settings_.srq_limit);
    if (drop_alias("SRQ_LIMIT", rule) ||
        drop_alias(settings_.srq_size == settings_.srq_max_size ? "SRQ_MAX_SIZE" : "SRQ_SIZE",
                   converse)) {
      continue;
    }
    bad_values_.push_back(
        concat("cannot use ", quoted(in_force("SRQ_LIMIT")->given), ": ", rule, "."));
    settings_.srq_limit = 1;
    return;
  }
}

std::vector<std::string> Configuration::errors() const {
  std::vector<std::string> errors = bad_values_;
  if (unreadable_) errors.push_back(unreadable_->message);
  return errors;
}

}  // namespace ibnem
