#include "support/log.h"

#include <cstdio>

#include "support/text.h"

namespace ibnem {

Log::Log(int rank, std::string_view host) : who_(concat("rank ", rank, " on ", host)) {}

void Log::say(std::string_view what) const {
  // One write, so that the lines of different ranks do not mingle.
  std::fputs(concat("ibnem: ", who_, " ", what, "\n").c_str(), stderr);
}

void Log::say_limited(std::string_view what, TimePoint now) {
  if (now >= period_ends_) {
    period_ends_ = now + kPeriod;
    written_ = 0;
  }
  if (written_ == kBurst) {
    ++withheld_;
    return;
  }
  ++written_;
  say(withheld_ == 0 ? std::string(what) : concat(what, " (", withheld_, " such lines withheld)"));
  withheld_ = 0;
}

}  // namespace ibnem
