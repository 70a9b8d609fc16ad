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

// Connects two queue pairs through `port`, sends a message, reads a buffer, and compares the bytes.
Status try_loopback(const std::shared_ptr<verbs::Device>& device, const verbs::Port& port,
                    const Settings& settings);

}  // namespace ibnem::info
