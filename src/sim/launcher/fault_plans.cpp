// Turns each --fault into plans.
#include <algorithm>

#include "sim/fabric/fabric.h"
#include "sim/launcher/launcher.h"

namespace ibnem::sim {
namespace {

// In the order of FaultKind, and then the mix.
constexpr std::array<std::string_view, 18> kKinds{
    "port-down",  "path-down",    "qp-error", "hca-fatal", "hca-remove", "gid-move",
    "lid-change", "pkey-change",  "cq-error", "srq-error", "ack-loss",   "late-write",
    "ud-drop",    "ud-duplicate", "ud-delay", "reg-fail",  "delay",      "chaos"};
constexpr std::size_t kChaos = kKinds.size() - 1;
static_assert(kChaos == static_cast<std::size_t>(FaultKind::kDelay) + 1);

constexpr std::uint64_t kMostOperations = std::uint64_t{1} << 60;

Time parse_span(std::string_view text) {
  const Time span = parse_time(text);
  if (span == 0) throw UsageError("\"for\" and \"every\" need a time above 0");
  return span;
}

void parse_period(std::string_view text, FaultPlan& plan) {
  try {
    if (text.ends_with("ops")) {
      plan.period_operations = parse_number(text.substr(0, text.size() - 3), 1, kMostOperations);
    } else {
      plan.period = parse_span(text);
    }
  } catch (const UsageError& error) {
    throw UsageError(std::string(error.what()) +
                     ". \"every\" takes a time, or a count as in 500ops");
  }
}

void parse_key(std::string_view text, FaultPlan& plan) {
  const Words keys{"host", "hca", "port", "at", "for", "every", "rate", "after", "times"};
  const std::size_t equals = text.find('=');
  const std::string_view key = keys[parse_choice(text.substr(0, equals), keys, "a key of a fault")];
  if (equals == text.npos) throw UsageError("the form is KIND[:KEY=VALUE,...]");
  const std::string_view value = text.substr(equals + 1);
  if (key == "host") plan.scope.host = parse_number(value, 0, fabric->hosts - 1);
  if (key == "hca") plan.scope.hca = parse_number(value, 0, fabric->hcas_per_host - 1);
  if (key == "port") plan.scope.port = parse_number(value, 1, kMaxPorts);
  if (key == "at") plan.at = parse_time(value);
  if (key == "for") plan.duration = parse_span(value);
  if (key == "every") parse_period(value, plan);
  if (key == "rate") plan.rate = parse_rate(value);
  if (key == "after") plan.after = parse_number(value, 0, kMostOperations);
  if (key == "times") plan.times = parse_number(value, 1, kMostOperations);
}

template <typename Predicate>
bool any_port(const Scope& scope, Predicate fits) {
  for (Adapter& adapter : fabric->all_adapters()) {
    for (const Port& port : adapter.fitted_ports()) {
      if (adapter.present && scope.covers(adapter, port.number) && fits(port)) return true;
    }
  }
  return false;
}

bool suits_link_layer(const FaultPlan& plan) {
  return any_port(plan.scope, [&](const Port& port) {
    if (plan.kind == FaultKind::kGidMove) return port.roce();
    return !port.roce() ||
           (plan.kind != FaultKind::kLidChange && plan.kind != FaultKind::kPkeyChange);
  });
}

void add(const FaultPlan& plan) {
  if (fabric->fault_count == kMaxFaults) {
    throw UsageError("a fabric takes at most 128 faults, and chaos counts as up to 12");
  }
  fabric->faults[fabric->fault_count++].plan = plan;
}

// A series with no stated start begins one period in, and anything else at once.
void settle_start(FaultPlan& plan) {
  if (plan.at != kNever || plan.after != kNoCount) return;
  if (plan.period_operations != kNoCount) {
    plan.after = plan.period_operations;
  } else {
    plan.at = plan.period != kNever ? plan.period : 0;
  }
}

void add_single(FaultPlan plan) {
  const bool scheduled = plan.at != kNever || plan.after != kNoCount || plan.period != kNever ||
                         plan.period_operations != kNoCount;
  const bool lasting = plan.kind == FaultKind::kQpError || plan.kind == FaultKind::kCqError ||
                       plan.kind == FaultKind::kSrqError;
  if (lasting && plan.duration != kNever) {
    throw UsageError("an object in error stays so. Leave out \"for\"");
  }
  if (plan.duration != kNever && plan.period <= plan.duration) {
    throw UsageError("\"for\" must be shorter than \"every\"");
  }
  if (!suits_link_layer(plan)) {
    throw UsageError(
        "gid-move needs a RoCE port, and lid-change and pkey-change an InfiniBand one");
  }
  if (!hits_operations(plan.kind) && plan.rate > 0) {
    if (scheduled) {
      throw UsageError("for this kind, \"rate\" excludes \"at\", \"after\" and \"every\"");
    }
    return add(plan);
  }
  const bool repeats = plan.period != kNever || plan.period_operations != kNoCount;
  const bool steady = !scheduled || (plan.kind == FaultKind::kDelay && !repeats);
  if (hits_operations(plan.kind) && plan.rate == 0 && steady) plan.rate = 1;
  settle_start(plan);
  add(plan);
}

// Everything that leaves the adapter, its CQs and its SRQs usable.
void add_chaos(FaultPlan plan) {
  using enum FaultKind;
  if (plan.period_operations != kNoCount || plan.times != kNoCount) {
    throw UsageError("chaos takes a time for \"every\", and no \"times\"");
  }
  const Time gap = plan.period != kNever ? plan.period : 50 * kMillisecond;
  const double rate = plan.rate > 0 ? plan.rate : 0.05;
  plan.erratic = true;
  plan.lifetime = plan.duration;
  plan.duration = plan.period = kNever;
  settle_start(plan);
  const auto add_part = [&](FaultKind kind, Time period, double share) {
    plan.kind = kind;
    plan.period = period;
    plan.rate = share;
    if (suits_link_layer(plan)) add(plan);
  };
  for (const FaultKind kind : {kUdDrop, kUdDuplicate, kUdDelay, kRegFail}) {
    add_part(kind, kNever, rate);
  }
  add_part(kDelay, kNever, std::min(1.0, 5 * rate));
  add_part(kQpError, 3 * gap, 0);
  for (const FaultKind kind : {kPortDown, kPathDown, kAckLoss}) add_part(kind, 6 * gap, 0);
  for (const FaultKind kind : {kGidMove, kLidChange, kPkeyChange}) add_part(kind, 12 * gap, 0);
}

void add_fault(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::size_t kind =
      parse_choice(text.substr(0, colon), {kKinds.begin(), kKinds.end()}, "a kind of fault");
  FaultPlan plan{};
  if (colon != text.npos) {
    for (const auto key : split(text.substr(colon + 1), ',')) parse_key(key, plan);
  }
  if (plan.at != kNever && (plan.after != kNoCount || plan.period_operations != kNoCount)) {
    throw UsageError("\"at\" does not go with a count of operations. Use \"after\" alone");
  }
  if (!any_port(plan.scope, [](const Port&) { return true; })) {
    throw UsageError(
        "no such port. Adapters count from 0 and ports from 1, within --hcas and --ports");
  }
  if (kind == kChaos) return add_chaos(plan);
  plan.kind = static_cast<FaultKind>(kind);
  add_single(plan);
}

}  // namespace

std::string fault_names() {
  return join({kKinds.begin(), kKinds.end()});
}

std::string_view name_of_fault(std::size_t index) {
  return kKinds.at(static_cast<std::size_t>(fabric->faults.at(index).plan.kind));
}

void plan_faults(const Options& options) {
  for (const std::string& text : options.faults) {
    try {
      add_fault(text);
    } catch (const UsageError& error) {
      throw UsageError("--fault " + text + ": " + error.what());
    }
  }
}

}  // namespace ibnem::sim
