// What a job says at its start.
#pragma once

#include "verbs/port.h"

namespace ibnem::transport {

// Reads the environment and the site file. Only rank 0 reports what it has to ignore.
Result<Settings> settle_settings(int rank);

// "on", or "off, because ...".
std::string describe_migration(const Settings& settings, const std::vector<verbs::Port>& ports);

}  // namespace ibnem::transport
