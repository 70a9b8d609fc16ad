#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "support/result.h"

namespace ibnem {

inline constexpr std::string_view kSettingPrefix = "MPIR_CVAR_NEMESIS_IB_";
// The value of a numeric setting that reads "auto".
inline constexpr std::uint64_t kAuto = UINT64_MAX;

// setting_table() gives each member's default, range and meaning.
struct Settings {
  std::string devices;
  std::uint64_t gid_index;
  std::uint64_t pkey;
  std::uint64_t service_level;
  std::uint64_t srq_size;
  std::uint64_t srq_limit;
  std::uint64_t srq_max_size;
  std::uint64_t vbuf_size;
  std::uint64_t eager_threshold;
  std::uint64_t credits;
  bool coalesce;
  std::uint64_t unexpected_max_size;
  std::uint64_t unexpected_max_count;
  bool idle_sleep;
  std::uint64_t pinned_max;
  std::uint64_t regcache_size;
  std::uint64_t qps_per_port;
  bool apm;
  std::uint64_t apm_test_interval;
  std::uint64_t ack_timeout;
  std::uint64_t retry_count;
  std::uint64_t recovery_timeout;
  std::string stats_dir;
  bool verbose;
};

struct Setting {
  struct Number {
    std::uint64_t Settings::*member;
    std::uint64_t least;
    std::uint64_t most;
    bool bytes = false;  // takes a unit such as K or MiB
  };
  const char* name;
  std::variant<Number, bool Settings::*, std::string Settings::*> target;
  const char* default_text;
  const char* help;

  [[nodiscard]] std::string valid_forms() const;
};

std::span<const Setting> setting_table();

// Returns the text of a variable, given its full name, or null where it is not set.
using VariableLookup = std::function<const char*(const char*)>;
Result<Settings> read_settings(const VariableLookup& lookup);

}  // namespace ibnem
