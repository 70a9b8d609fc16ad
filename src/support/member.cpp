#include "support/member.h"

#include <unistd.h>

#include <cstdlib>

#include "support/system.h"
#include "support/text.h"

namespace ibnem {
namespace {

std::string first_variable(std::initializer_list<const char*> names, std::string fallback) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return printable(value);
  }
  return fallback;
}

std::string as_file_name(std::string name) {
  for (char& letter : name) {
    if (letter == '/') letter = '_';
  }
  if (name.starts_with('.')) name.front() = '_';
  return name;
}

}  // namespace

// The user's name is not looked up, since every rank would ask the site's directory for it.
Member Member::of_this_process(int rank, int size, std::uint64_t group) {
  return {rank,
          size,
          group,
          host_name(),
          first_variable({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID"},
                         format_hex(group >> 24).substr(2)),
          first_variable({"USER", "LOGNAME"}, concat(getuid()))};
}

std::string expand_folder(std::string_view pattern, const Member& member, std::time_t now) {
  std::string folder;
  while (!pattern.empty()) {
    const std::string_view next = pattern.substr(0, 2);
    std::size_t taken = 2;
    if (next == "%j") {
      folder += as_file_name(member.job);
    } else if (next == "%u") {
      folder += as_file_name(member.user);
    } else if (next == "%d") {
      folder += format_utc(now, "%F");
    } else {
      folder += pattern.front();
      taken = next == "%%" ? 2 : 1;
    }
    pattern.remove_prefix(taken);
  }
  return folder;
}

}  // namespace ibnem
