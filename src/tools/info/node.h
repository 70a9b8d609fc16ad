// What ibnem-info finds on this node.
#pragma once

#include <optional>

#include "support/configuration.h"
#include "verbs/selection.h"

namespace ibnem::info {

// Named facts, in the order in which they are shown.
struct Fact {
  const char* name;
  std::variant<std::uint64_t, std::string> value;
};
using Facts = std::vector<Fact>;

struct PortReport {
  std::string name;
  Facts facts;
  std::vector<Facts> gids;
  std::vector<Facts> keys;
};

struct AdapterReport {
  std::string name;
  Facts facts;
  Facts limits;
  std::vector<PortReport> ports;
};

struct Node {
  // Looks as a job's first rank on this node would.
  static Node survey();

  Configuration configuration;
  std::uint64_t locked_limit;  // after raising it as a rank does
  std::vector<AdapterReport> adapters;
  verbs::Selection selection;  // empty if there is a failure
  std::optional<Error> failure;
  std::string migration;
  std::string cache;
  std::vector<std::string> remarks;  // on the environment

  // Everything that would stop a job, in sentences that lack their subject.
  [[nodiscard]] std::vector<std::string> errors() const;
};

std::string describe_locked_limit(std::uint64_t limit);

void print_text(const Node& node);
void print_json(const Node& node);

}  // namespace ibnem::info
