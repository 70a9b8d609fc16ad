#include "tools/info/check.h"

#include <algorithm>

#include "hca/memory_plan.h"
#include "support/text.h"
#include "tools/info/link_health.h"

namespace ibnem::info {
namespace {

// Below this, messages of ordinary size cannot be registered.
constexpr std::uint64_t kAmpleLockedMemory = 1 << 30;

Finding check_locked_memory(const Node& node) {
  const char* const subject = "locked memory";
  const verbs::Selection& selection = node.selection;
  auto plan = hca::MemoryPlan::make(node.configuration.settings(), node.locked_limit, selection);
  if (!plan) return {Finding::kFailed, subject, concat("a rank ", plan.error().message)};
  const std::uint64_t bytes = std::min(plan->cap, kAmpleLockedMemory);
  // The adapter has the last word: its own limits and a cgroup's are not in the rlimit.
  if (const auto pages = memory::PinnedPages::create(bytes, {selection.devices.front()}); !pages) {
    return {Finding::kFailed, subject, concat("a rank ", pages.error().message)};
  }
  const std::string facts = concat("the limit is ", describe_locked_limit(node.locked_limit),
                                   ", and ", format_bytes(bytes), " of buffers were pinned");
  if (node.locked_limit >= kAmpleLockedMemory) return {Finding::kOk, subject, facts};
  if (plan->binding_limit == UINT64_MAX) {
    return {Finding::kOk, subject,
            concat(facts, ". The limit does not bind this user, so check as one who runs jobs")};
  }
  return {Finding::kWarning, subject,
          concat(facts,
                 ". Large messages will be copied, which is slower. Raise the limit with "
                 "\"ulimit -l unlimited\", or LimitMEMLOCK=infinity for the batch daemon.")};
}

Finding check_port(const Node& node, const verbs::Port& port, bool& cache_hit) {
  const Settings& settings = node.configuration.settings();
  const std::string subject = concat("port ", port.name);
  if (!port.address.active) {
    // Many second ports have no cable. One that was asked for should work.
    return {
        verbs::DeviceFilter(settings.devices).lists_choice() ? Finding::kFailed : Finding::kWarning,
        subject, concat(port.trouble, ". Mend that, or leave the port out with DEVICES.")};
  }
  auto report = try_loopback(settings, port);
  if (!report) {
    return {Finding::kFailed, subject,
            concat("a loopback transfer failed: ", report.error().message,
                   ". Check the port's GID and partition key, and the kernel's log.")};
  }
  cache_hit = cache_hit || report->cache_hit;
  return {Finding::kOk, subject, "a send and an RDMA read arrived intact in loopback"};
}

Finding check_cache(const Node& node, bool has_hit) {
  const char* const subject = "registration cache";
  if (has_hit || node.configuration.settings().regcache_size == 0)
    return {Finding::kOk, subject, node.cache};
  const bool forbidden = node.cache.find("not available") != std::string::npos;
  return {Finding::kWarning, subject,
          concat(node.cache == "on" ? "it kept no buffer of the loopback transfer" : node.cache,
                 ". Large messages will be slower",
                 forbidden ? "; allow the userfaultfd system call." : ".")};
}

}  // namespace

std::vector<Finding> check(const Node& node) {
  std::vector<Finding> findings;
  const auto note = [&findings](Finding::Verdict verdict, const char* subject,
                                const std::string& deed) {
    findings.push_back({verdict, subject, concat("this node ", deed)});
  };
  for (const auto& error : node.configuration.errors()) note(Finding::kFailed, "settings", error);
  for (const auto& text : node.configuration.warnings()) note(Finding::kWarning, "settings", text);
  for (const auto& text : node.remarks) note(Finding::kWarning, "settings", text);
  if (findings.empty()) findings.push_back({Finding::kOk, "settings", "all are valid"});
  if (node.failure) {
    note(Finding::kFailed, "ports", node.failure->message);
    return findings;
  }
  const ErrorWatch errors(node.selection);
  findings.push_back(check_locked_memory(node));
  if (auto status = try_start(node.configuration.settings(), node.selection); !status) {
    findings.push_back({Finding::kFailed, "endpoint", concat("a rank ", status.error().message)});
    return findings;
  }
  bool cache_hit = false;
  for (const verbs::Port& port : node.selection.ports)
    findings.push_back(check_port(node, port, cache_hit));
  for (const auto& warnings : {check_speeds(node), errors.finish()}) {
    findings.insert(findings.end(), warnings.begin(), warnings.end());
  }
  findings.push_back({Finding::kOk, "path migration", node.migration});
  findings.push_back(check_cache(node, cache_hit));
  return findings;
}

bool healthy(const std::vector<Finding>& findings) {
  return std::none_of(findings.begin(), findings.end(),
                      [](const Finding& finding) { return finding.verdict == Finding::kFailed; });
}

}  // namespace ibnem::info
