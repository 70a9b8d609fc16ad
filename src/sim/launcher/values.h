// Reading the values of options. Each function throws UsageError, which names the valid forms.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "sim/fabric/sync.h"

namespace ibnem::sim {

class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using Words = std::vector<std::string_view>;

Words split(std::string_view text, char separator);
std::string join(const Words& words);

// Decimal or hexadecimal, with an optional K, M or G for a power of 1024.
std::uint64_t parse_number(std::string_view text, std::uint64_t lowest, std::uint64_t highest);
Time parse_time(std::string_view text);
double parse_rate(std::string_view text);
// The position of `text` among `choices`. `what` is their name in a message.
std::size_t parse_choice(std::string_view text, const Words& choices, std::string_view what);

}  // namespace ibnem::sim
