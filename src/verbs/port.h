#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "support/settings.h"
#include "verbs/device.h"

namespace ibnem::verbs {

// The bit of a partition key that gives full membership.
inline constexpr std::uint16_t kFullMember = 0x8000;

// One of this process's ports, as last queried.
struct Port {
  std::string name;  // "mlx5_0:1"
  wire::PortAddress address;
  std::array<std::uint8_t, wire::kMaxGids> gid_indexes{};  // of address.gids, in the port's table
  std::uint64_t guid = 0;  // on RoCE its adapter's, which is made from the MAC address
  std::uint32_t max_message = 0;
  std::uint16_t pkey_index = 0;
  std::uint16_t pkey = 0;
  std::uint8_t number = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
  bool training = false;  // its link, subnet manager or adapter may yet bring it up
  std::string trouble;    // why it is not active
};

Port query_port(const Device& device, std::uint8_t number, const Settings& settings);
std::string describe(const Port& port);
std::string sysfs_folder(const Device& device, const Port& port);
// Differs for all names that differ only in a number below 16.
std::uint8_t label_of(std::string_view port_name);

// The address vector from `local` to `remote`. The bits choose among a port's LIDs on InfiniBand,
// and among its GIDs on RoCE.
ibv_ah_attr address_vector(const Port& local, std::uint8_t local_bits,
                           const wire::PortAddress& remote, std::uint8_t remote_bits);

// Lower is better.
int gid_rank(const ibv_gid_entry& entry);
// Chooses by value, since a key's index differs between nodes. `wanted` may be kAuto.
std::optional<std::uint16_t> choose_pkey_index(std::span<const std::uint16_t> table,
                                               std::uint64_t wanted);

}  // namespace ibnem::verbs
