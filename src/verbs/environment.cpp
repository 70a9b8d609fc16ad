#include "verbs/environment.h"

#include <cstdlib>
#include <string_view>

#include "support/text.h"

namespace ibnem::verbs {

// setenv fails only for want of memory, and the job can still run then.
std::vector<std::string> prepare_environment() {
  // Without it, each object of an adapter that the kernel has removed fails to be destroyed.
  setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);

  // With it, mlx5 drops its locks, and aborts when a service thread meets another thread inside.
  const char* const name = "MLX5_SINGLE_THREADED";
  const char* value = std::getenv(name);
  if (value == nullptr || std::string_view(value) != "1") return {};
  setenv(name, "0", 1);
  return {concat("switches ", name, " off, because ibnem calls the driver from several threads. ",
                 "Unset it to silence this.")};
}

}  // namespace ibnem::verbs
