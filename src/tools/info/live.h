// ibnem-info --live: what this user's running ranks on this node are doing.
#pragma once

#include "support/clock.h"

namespace ibnem::info {

// Prints one report, or with a `refresh` one after each such time, until it is interrupted.
void show_live(bool json, Duration refresh);

}  // namespace ibnem::info
