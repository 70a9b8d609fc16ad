// Other software's variables that stand for one of our settings.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace ibnem {

struct Alias {
  const char* name;
  const char* setting;
  // Rewrites a value in our spelling. What it cannot rewrite must not be valid for the setting.
  std::string (*translate)(std::string_view value) = nullptr;
  // The valid forms, where they are not the setting's.
  const char* forms = nullptr;
};

std::span<const Alias> alias_table();

}  // namespace ibnem
