// The few files of sysfs that say what no verb of rdma-core 44 says: a port's speed above NDR, the
// network interface of a GID, and the members of a bond.
#pragma once

#include <array>

namespace ibnem::sim {

using FileText = std::array<char, 96>;

// False if `path` is no such file of this process's host.
bool read_simulated_file(const char* path, FileText& text);

}  // namespace ibnem::sim
