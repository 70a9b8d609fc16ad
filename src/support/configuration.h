#pragma once

#include <optional>

#include "support/settings.h"
#include "support/site_file.h"

namespace ibnem {

// The settings in force, and what was wrong with those given. The environment overrides the site
// file, and within each our own names override aliases.
class Configuration {
 public:
  // From this process's environment and the site file.
  static Configuration load();
  explicit Configuration(const std::vector<Assignment>& environment = {},
                         const SiteFile& file = {});

  [[nodiscard]] bool from_alias(std::string_view setting) const;
  // If `setting` has its value from an alias, ignores that alias with a warning.
  void reject_alias(std::string_view setting, std::string_view why);

  // A setting with a bad value has its default here.
  [[nodiscard]] const Settings& settings() const { return settings_; }
  // No job may start with any of these.
  [[nodiscard]] std::vector<std::string> errors() const;
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }
  // MVAPICH's variables that are set, and mean nothing to ibnem.
  [[nodiscard]] const std::vector<std::string>& unused() const { return unused_; }

 private:
  struct Candidate {
    const Setting* setting;
    Assignment given;
    std::string text;  // in our spelling
    bool alias;
  };

  void take_own(const Assignment& given);
  void take_foreign(const Assignment& given);
  [[nodiscard]] const Candidate* in_force(std::string_view setting) const;
  bool drop_alias(std::string_view setting, std::string_view why);
  void assign_all();
  void resolve();

  std::vector<Candidate> candidates_;  // the strongest first
  Settings settings_{};
  std::optional<Error> unreadable_;
  std::vector<std::string> bad_values_;
  std::vector<std::string> warnings_;
  std::vector<std::string> unused_;
};

inline Settings default_settings() {
  return Configuration().settings();
}

}  // namespace ibnem
