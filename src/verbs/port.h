#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "support/settings.h"
#include "verbs/device.h"

namespace ibnem::verbs {

// The bit of a partition key that gives full membership.
inline constexpr std::uint16_t kFullMember = 0x8000;

static_assert(wire::kMtu256 == IBV_MTU_256 && wire::kMtu4096 == IBV_MTU_4096);

// One of this process's ports, as last queried.
struct Port {
  std::string name;  // "mlx5_0:1"
  wire::PortAddress address;
  std::uint32_t max_message = 0;
  std::uint16_t manager_lid = 0;
  std::uint16_t pkey_index = 0;
  std::uint8_t number = 0;
  std::uint8_t gid_index = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  std::string trouble;  // why it is not active
};

Port query_port(const Device& device, std::uint8_t number, const Settings& settings);
std::string describe(const Port& port);
// False if the ports may well be on networks that are not joined.
bool same_network(const Port& a, const Port& b);

// The address vector from `local` to `remote`. Path bits choose among a port's LIDs.
ibv_ah_attr address_vector(const Port& local, std::uint8_t local_bits,
                           const wire::PortAddress& remote, std::uint8_t remote_bits);

// Lower is better.
int gid_rank(const ibv_gid_entry& entry);
// Chooses by value, since a key's index differs between nodes. `wanted` may be kAuto.
std::optional<std::uint16_t> choose_pkey_index(std::span<const std::uint16_t> table,
                                               std::uint64_t wanted);

}  // namespace ibnem::verbs
