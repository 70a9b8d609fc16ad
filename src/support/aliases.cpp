#include "support/aliases.h"

#include <array>

#include "support/text.h"

namespace ibnem {
namespace {

// MVAPICH2 separates adapters with colons, where we name a port.
std::string adapters(std::string_view value) {
  std::string list(value);
  for (std::size_t at = 0; at + 1 < list.size(); ++at) {
    if (list[at] == ':' && (list[at + 1] < '0' || list[at + 1] > '9')) list[at] = ',';
  }
  return list;
}

std::string mtu(std::string_view value) {
  constexpr std::string_view kPrefix = "ibv_mtu_";
  return std::string(value.substr(lower_case(value).starts_with(kPrefix) ? kPrefix.size() : 0));
}

std::string detail_level(std::string_view value) {
  return std::string(value == "2" || value == "3" ? "on" : value);
}

constexpr auto kAliases = std::to_array<Alias>({
    {"MV2_IBA_HCA", "DEVICES", adapters},
    {"MV2_NUM_HCAS", "MAX_ADAPTERS"},
    {"MV2_NUM_PORTS", "MAX_PORTS"},
    {"MV2_NUM_QP_PER_PORT", "QPS_PER_PORT"},
    {"MV2_DEFAULT_PORT", "PORT"},
    {"MV2_DEFAULT_GID_INDEX", "GID_INDEX"},
    {"MV2_DEFAULT_PKEY", "PKEY"},
    {"MV2_DEFAULT_MTU", "MTU", mtu,
     "IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048 or IBV_MTU_4096"},
    {"MV2_DEFAULT_SERVICE_LEVEL", "SERVICE_LEVEL"},
    {"MV2_DEFAULT_TIME_OUT", "ACK_TIMEOUT"},
    {"MV2_DEFAULT_RETRY_COUNT", "RETRY_COUNT"},
    {"MV2_SRQ_SIZE", "SRQ_SIZE"},
    {"MV2_SRQ_LIMIT", "SRQ_LIMIT"},
    {"MV2_SRQ_MAX_SIZE", "SRQ_MAX_SIZE"},
    {"MV2_VBUF_TOTAL_SIZE", "VBUF_SIZE"},
    {"MV2_IBA_EAGER_THRESHOLD", "EAGER_THRESHOLD"},
    {"MV2_USE_APM", "APM"},
    {"MV2_USE_BLOCKING", "IDLE_SLEEP"},
    {"MV2_SHOW_ENV_INFO", "VERBOSE", detail_level, "0, 1, 2 or 3"},
    {"MPIR_CVAR_DEBUG_SUMMARY", "VERBOSE"},
});

}  // namespace

std::span<const Alias> alias_table() {
  return kAliases;
}

}  // namespace ibnem
