#pragma once

#include <string>
#include <vector>

namespace ibnem::verbs {

// Sets the variables of libibverbs and its providers that ibnem depends on. Call it before the
// first verb. Returns what the user should be told.
std::vector<std::string> prepare_environment();

}  // namespace ibnem::verbs
