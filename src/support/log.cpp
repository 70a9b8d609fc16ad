#include "support/log.h"

#include <syslog.h>

#include <algorithm>
#include <cstdio>

#include "support/system.h"
#include "support/text.h"

namespace ibnem {

Log::Log(const Member& member, bool to_syslog)
    : who_(concat("rank ", member.rank, " on ", member.host)),
      job_(member.job),
      to_syslog_(to_syslog) {}

void Log::say(std::string_view what, std::uint64_t guid) const {
  const std::uint64_t now = wall_milliseconds();
  const std::size_t first_line = std::min(what.find('\n'), what.size());
  const std::string text = concat("ibnem: ", who_, " ", what.substr(0, first_line), " [",
                                  format_utc(static_cast<std::time_t>(now / 1000), "%FT%T."),
                                  concat(1000 + now % 1000).substr(1), "Z job ", job_,
                                  guid != 0 ? concat(" guid ", format_guid(guid)) : "", "]",
                                  what.substr(first_line), "\n");
  // One write, so that the lines of different ranks do not mingle.
  std::fputs(text.c_str(), stderr);
  // The name and the options of openlog are the application's to set.
  if (to_syslog_) syslog(LOG_USER | LOG_WARNING, "%s", text.c_str());
}

void Log::say_limited(std::string_view what, TimePoint now, std::uint64_t guid) {
  if (now >= period_ends_) {
    period_ends_ = now + kPeriod;
    written_ = 0;
  }
  if (written_ == kBurst) {
    ++withheld_;
    return;
  }
  ++written_;
  say(withheld_ == 0 ? std::string(what) : concat(what, " (", withheld_, " such lines withheld)"),
      guid);
  withheld_ = 0;
}

}  // namespace ibnem
