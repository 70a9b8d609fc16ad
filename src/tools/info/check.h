// ibnem-info --check: whether a job could run on this node.
#pragma once

#include "tools/info/node.h"

namespace ibnem::info {

struct Finding {
  enum Verdict { kOk, kWarning, kFailed } verdict;
  std::string subject;
  std::string text;  // with the remedy, unless all is well
};

std::vector<Finding> check(const Node& node);
bool healthy(const std::vector<Finding>& findings);

void print_text(const std::vector<Finding>& findings);
void print_json(const std::vector<Finding>& findings);

// Opens an endpoint as a rank does, and closes it.
Status try_start(const Settings& settings, const verbs::Selection& selection);

struct LoopbackReport {
  bool cache_hit;
};
// Opens an endpoint on this port alone, which connects to itself, sends, and reads by RDMA.
Result<LoopbackReport> try_loopback(const Settings& settings, const verbs::Port& port);

}  // namespace ibnem::info
