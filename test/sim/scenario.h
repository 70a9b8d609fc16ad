// Lets a test choose its own fabric.
#pragma once

#include <map>
#include <string>

#include "verbs/node.h"

namespace verbs_test {

// Numbers that the report must hold, by their JSON keys.
using Counts = std::map<std::string, std::uint64_t>;

// Runs the current test again under "$IBNEM_SIM OPTIONS", checks its report, and returns true. In
// that second run it returns false, so a test begins: if (rerun_under(...)) return;
bool rerun_under(const std::string& options, const Counts& expected = {});

// Both of these return an errno value. The alternate joins the same port of each node, and uses the
// same path bits at both ends.
int load_alternate(const Node& node, const Node& peer, int port, std::uint8_t path_bits = 0);
int set_migration_state(const Node& node, ibv_mig_state state);

ibv_mig_state migration_state(const Node& node);
// Sends one small message and takes its receive. Returns the sender's status.
ibv_wc_status exchange(const Node& from, const Node& to);

}  // namespace verbs_test
