// What decides the counter file's place and pace, and the log's copy.
#include <gmock/gmock.h>
#include <syslog.h>

#include <map>

#include "flow/write_pace.h"
#include "support/log.h"
#include "support/write_requests.h"

namespace ibnem {
namespace {

TEST(WritePace, BeginsAtTheIntervalAndDoublesUpToALimit) {
  flow::WritePace pace(10s, 0, 2);
  for (const Duration gap : {10s, 20s, 40s, 80s, 160s, 320s, 320s}) EXPECT_EQ(pace.next(), gap);
}

TEST(WritePace, SpreadsALargeJobsLaterWrites) {
  constexpr int kRanks = 100000;
  std::map<Duration::rep, int> writes;  // by second
  for (int rank = 0; rank < kRanks; ++rank) {
    flow::WritePace pace(10s, rank, kRanks);
    Duration time = pace.next();
    ASSERT_EQ(time, 10s);
    for (int later = 0; later < 3; ++later) ++writes[(time += pace.next()) / 1s];
  }
  for (const auto& [second, count] : writes) ASSERT_LE(count, flow::WritePace::kFilesASecond + 2);
}

TEST(WriteRequests, AreAwaitedUntilAWriteThatBeganLaterOrForASecond) {
  WriteRequests requests(std::move(*EventFd::create()));
  const TimePoint now = TimePoint() + 1h;
  EXPECT_FALSE(requests.awaited(now));
  requests.serve([&] { requests.ask(now); });
  EXPECT_TRUE(requests.awaited(now + 999ms));
  EXPECT_FALSE(requests.awaited(now + 1s));
  requests.serve([] {});
  EXPECT_FALSE(requests.awaited(now));
}

TEST(StatsFolder, NamesTheJobTheUserAndTheDay) {
  const Member member{.job = "../7", .user = "ada"};
  EXPECT_EQ(expand_folder("/s/%u/%d/%j/%%j 5%x%", member, 86400), "/s/ada/1970-01-02/_._7/%j 5%x%");
}

TEST(Log, StampsTheFirstLineAndCopiesItToSyslog) {
  openlog("copy", LOG_PERROR, LOG_USER);
  testing::internal::CaptureStderr();
  Log({.rank = 3, .host = "node17", .job = "77"}, true).say("tests %s\n  its log", 0xabc);
  closelog();
  const std::string line =
      "ibnem: rank 3 on node17 tests %s \\[20[0-9-]{8}T[0-9:]{8}\\.[0-9]{3}Z job 77 "
      "guid 0x0000000000000abc]\n  its log\n";
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              testing::MatchesRegex(line + "copy: " + line));
}

}  // namespace
}  // namespace ibnem
