// How ibnem-info --live reaches the ranks of its node: each listens on an abstract Unix socket,
// which leaves no file behind. Such a socket has no permissions, so both ends check who the other
// is.
#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

#include "support/system.h"

namespace ibnem {

class LiveSocket {
 public:
  static Result<LiveSocket> open();

  // Sends a report to each caller that is this user or root, and never blocks. Returns false if
  // callers are left that it cannot take now.
  bool answer(const std::function<std::string()>& report) const;
  [[nodiscard]] int fd() const { return fd_.get(); }

 private:
  explicit LiveSocket(UniqueFd fd) : fd_(std::move(fd)) {}
  UniqueFd fd_;
};

struct LiveAnswer {
  pid_t pid;
  std::string report;  // empty if none came in time
};

// Asks all of this user's ranks at once, or as root everybody's.
std::vector<LiveAnswer> ask_live_ranks(Duration patience);

}  // namespace ibnem
