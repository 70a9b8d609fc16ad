// The control verbs that take time. Call these with no lock held, or a sleeping thread would stop
// the adapter's data path too.
#pragma once

#include "sim/fabric/topology.h"

namespace ibnem::sim {

// Waits for the commands that any process has queued on the adapter, and then for its own.
void run_command(Adapter& adapter);
// Waits as long as the kernel does before it gives `error`, a result of load_address().
void await_resolution(Adapter& adapter, int error);

}  // namespace ibnem::sim
