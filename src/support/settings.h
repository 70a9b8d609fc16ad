#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "support/result.h"

namespace ibnem {

inline constexpr std::string_view kSettingPrefix = "MPIR_CVAR_NEMESIS_IB_";
// The value of a numeric setting that reads "auto".
inline constexpr std::uint64_t kAuto = UINT64_MAX;

// setting_table() gives each member's default, range and meaning.
struct Settings {
  std::string devices;
  std::uint64_t port;
  std::uint64_t max_adapters;
  std::uint64_t max_ports;
  bool nearest_first;
  std::uint64_t gid_index;
  std::uint64_t pkey;
  std::uint64_t mtu;  // an ibv_mtu, or 0 for the port's own
  std::uint64_t service_level;
  std::uint64_t traffic_class;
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
  bool progress;
  std::uint64_t pinned_max;
  std::uint64_t regcache_size;
  bool relaxed_ordering;
  std::uint64_t rc_max;
  std::uint64_t qps_per_port;
  bool apm;
  std::uint64_t apm_test_interval;
  std::uint64_t reconnect_test_interval;
  std::uint64_t ack_timeout;
  std::uint64_t retry_count;
  std::uint64_t recovery_timeout;
  std::string stats_dir;
  std::uint64_t stats_interval;
  bool syslog;
  std::uint64_t min_gigabits;
  bool verbose;
  std::string site_file;

  // Where each row of the table got its value: "environment", "MV2_SRQ_SIZE" or "FILE:LINE".
  // Empty for a default.
  std::vector<std::string> origins;
};

// ACK_TIMEOUT, with auto worked out.
std::uint8_t ack_timeout_of(const Settings& settings);

struct Setting {
  struct Number {
    std::uint64_t Settings::*member;
    std::uint64_t least;
    std::uint64_t most;
    bool bytes = false;  // takes a unit such as K or MiB
  };
  struct Choice {
    std::uint64_t Settings::*member;  // the word's position
    const char* words;                // separated by commas
  };
  const char* name;
  std::variant<Number, Choice, bool Settings::*, std::string Settings::*> target;
  const char* default_text;
  const char* help;

  [[nodiscard]] std::string valid_forms() const;
  // Returns false, and changes nothing, if `text` has none of the valid forms.
  bool assign(Settings& settings, std::string_view text) const;
  // The value, in a form that assign takes.
  [[nodiscard]] std::string text_of(const Settings& settings) const;
};

std::span<const Setting> setting_table();

}  // namespace ibnem
