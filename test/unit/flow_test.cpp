#include <deque>
#include <numeric>
#include <set>
#include <vector>

#include "flow/async_pace.h"
#include "flow/backoff.h"
#include "flow/burst.h"
#include "flow/credit_window.h"
#include "flow/fill_level.h"
#include "flow/idleness.h"
#include "flow/send_queue_entries.h"
#include "flow/stripe.h"
#include "property.h"

namespace ibnem::flow {
namespace {

using Verdict = ReceiveWindow::Verdict;

// With acknowledgements sent only when due and never by a timer, and across the counters' wrap.
TEST(CreditWindow, NeverOverrunsAndNeverSticks) {
  for_all_seeds([](std::mt19937& random) {
    const std::uint32_t size = 1 + random() % 9;
    const std::uint32_t first = UINT32_MAX - random() % 50;
    SendWindow out(first);
    ReceiveWindow in(first);
    out.set_size(size);
    in.set_size(size);
    std::deque<std::uint32_t> packets;
    std::deque<std::pair<std::uint32_t, std::uint32_t>> acks;
    std::uint32_t sent = 0;
    std::uint32_t acked = 0;
    while (sent < 200) {
      const bool backlog = in.received() != in.consumed();
      ASSERT_TRUE(out.has_credit() || !packets.empty() || backlog || in.ack_due() || !acks.empty());
      const unsigned move = random() % 5;
      if (move == 0 && out.has_credit()) {
        packets.push_back(out.take());
        ++sent;
      } else if (move == 1 && !packets.empty()) {
        ASSERT_EQ(in.accept(packets.front()), Verdict::kAccept);
        packets.pop_front();
      } else if (move == 2 && backlog) {
        in.consume(1);
      } else if (move == 3 && in.ack_due()) {
        acks.emplace_back(in.received(), in.consumed());
        in.mark_told();
      } else if (move == 4 && !acks.empty()) {
        ASSERT_TRUE(out.plausible(acks.front().first, acks.front().second));
        acked += out.update(acks.front().first, acks.front().second);
        acks.pop_front();
      }
      ASSERT_LE(sent - acked, size);
    }
  });
}

TEST(CreditWindow, TellsRepeatsFromGapsAndOverruns) {
  ReceiveWindow in;
  in.set_size(2);
  EXPECT_EQ(in.accept(1), Verdict::kViolation);
  EXPECT_EQ(in.accept(0), Verdict::kAccept);
  EXPECT_EQ(in.accept(0), Verdict::kRepeat);
  EXPECT_EQ(in.accept(1), Verdict::kAccept);
  EXPECT_EQ(in.accept(2), Verdict::kViolation);
}

TEST(CreditWindow, IgnoresOldCountersAndRejectsImpossibleOnes) {
  SendWindow out;
  out.set_size(2);
  out.take();
  out.take();
  EXPECT_FALSE(out.plausible(3, 0));
  EXPECT_FALSE(out.plausible(1, 2));
  EXPECT_EQ(out.update(2, 0), 2U);
  EXPECT_FALSE(out.has_credit()) << "an acknowledgement is not a credit";
  EXPECT_EQ(out.update(2, 1), 0U);
  EXPECT_EQ(out.update(1, 0), 0U);
  EXPECT_TRUE(out.has_credit());
}

TEST(FillLevel, DoublesToCapacityAndDecaysToTheFirstLevel) {
  FillLevel fill(16, 4, 50);
  TimePoint now = TimePoint() + 1h;
  for (const unsigned expected : {32, 50, 50}) {
    fill.on_limit_event(now);
    EXPECT_EQ(fill.level(), expected);
  }
  fill.on_tick(now + FillLevel::kQuiet / 2);
  fill.hold(now += FillLevel::kQuiet);
  fill.on_tick(now);
  EXPECT_EQ(fill.deficit(10), 40U);
  for (const unsigned expected : {25, 16, 16}) {
    fill.on_tick(now += FillLevel::kQuiet);
    EXPECT_EQ(fill.level(), expected);
  }
  EXPECT_EQ(fill.deficit(40), 0U);
}

TEST(FillLevel, RepostsBeforeTheLimitWhichIsBelowCapacity) {
  for_all_seeds([](std::mt19937& random) {
    const std::uint32_t first = 2 + random() % 200;
    const FillLevel fill(first, 1 + random() % (first - 1), 2 + random() % 200);
    EXPECT_LT(fill.limit(), fill.level());
    EXPECT_LE(fill.level(), fill.capacity());
    EXPECT_TRUE(fill.repost_due(fill.limit()));
    EXPECT_FALSE(fill.repost_due(fill.level()));
  });
}

TEST(Backoff, DoublesWithJitterUpToItsCap) {
  Random random;
  Backoff backoff;
  std::set<TimePoint> at_cap;
  for (Duration nominal = Backoff::kFirst; backoff.attempts() < 100;
       nominal = std::min(2 * nominal, Backoff::kCap)) {
    backoff.schedule(TimePoint(), random);
    EXPECT_TRUE(backoff.due() >= TimePoint(nominal * 3 / 4));
    EXPECT_TRUE(backoff.due() <= TimePoint(nominal * 5 / 4));
    if (nominal == Backoff::kCap) at_cap.insert(backoff.due());
  }
  EXPECT_GT(at_cap.size(), 50U);
}

// Once all signaled requests have completed, every pair can post again.
TEST(SendQueueEntries, UnsignaledRequestsNeverExhaustTheBudget) {
  for_all_seeds([](std::mt19937& random) {
    CqBudget budget{static_cast<std::uint32_t>(2 + random() % 64)};
    {
      std::deque<SendQueueEntries> pairs;
      for (int i = 0; i < 20; ++i) pairs.emplace_back(1 + random() % 40, budget);
      for (int round = 0; round < 500; ++round) {
        SendQueueEntries& slots = pairs[random() % pairs.size()];
        ASSERT_TRUE(slots.has_room());
        std::uint32_t signaled = slots.serial() - 100;
        for (unsigned burst = random() % 50; burst > 0 && slots.has_room(); --burst) {
          if (slots.take(false)) signaled = slots.serial();
          ASSERT_LE(budget.used, budget.size);
        }
        slots.complete(signaled);
        ASSERT_FALSE(slots.awaits_completion());
      }
    }
    EXPECT_EQ(budget.used, 0U);
  });
}

TEST(SendQueueEntries, StuckPairsLeaveRoomForOneThatIsNot) {
  CqBudget budget{64};
  std::deque<SendQueueEntries> stuck;
  for (int i = 0; i < 16; ++i) {
    for (SendQueueEntries& pair = stuck.emplace_back(32, budget); pair.has_room();)
      pair.take(false);
  }
  EXPECT_TRUE(SendQueueEntries(32, budget).has_room());
}

TEST(Burst, EndsAtAPollOrAPause) {
  const TimePoint start{1s};
  Burst burst;
  ASSERT_TRUE(burst.begins(1));
  ASSERT_FALSE(burst.begins(1));
  EXPECT_EQ(burst.extend(start), 0U);
  EXPECT_EQ(burst.extend(start + 1us), 1U);
  EXPECT_EQ(burst.extend(start + 2us), 2U);
  EXPECT_EQ(burst.extend(start + 1ms), 0U);
  ASSERT_TRUE(burst.begins(2));
  EXPECT_EQ(burst.extend(start + 1ms), 0U);
}

TEST(FlushTimer, RunsOnlyWhileItPays) {
  FlushTimer timer;
  EXPECT_FALSE(timer.admits(FlushTimer::kWorthwhile - 1));
  EXPECT_TRUE(timer.admits(FlushTimer::kWorthwhile));
  timer.start(TimePoint{});
  EXPECT_FALSE(timer.admits(0));
  EXPECT_TRUE(timer.admits(1));
  std::uint64_t coalesced = 0;
  for (int period = 0; period < 100; ++period) timer.on_period(timer.due(), coalesced += 50);
  for (unsigned period = 0; period < FlushTimer::kLinger; ++period) {
    ASSERT_TRUE(timer.running());
    timer.on_period(timer.due(), ++coalesced);
  }
  EXPECT_FALSE(timer.running());
}

TEST(Stripe, EqualPortsGetEqualPieces) {
  EXPECT_EQ(stripe_bytes(kLeastStriped, 0.5, false), kLeastStriped / 2);
  EXPECT_EQ(stripe_bytes(4 << 20, 0.25, false), 1 << 20);
}

TEST(Stripe, LeavesWholeWhatIsSmallOrAmongOthers) {
  EXPECT_EQ(stripe_bytes(kLeastStriped - 1, 0.5, false), kLeastStriped - 1);
  EXPECT_GE(stripe_bytes(1 << 20, 0.5, true), 1 << 20);
}

TEST(Stripe, APieceForEachPortCoversTheTransferAndLittleMore) {
  for_all_seeds([](std::mt19937& random) {
    const std::size_t bytes = kLeastStriped + random() % (64 << 20);
    std::vector<double> speeds(1 + random() % 4);
    for (double& speed : speeds) speed = 25.0 * static_cast<double>(1 + random() % 16);
    const double total = std::accumulate(speeds.begin(), speeds.end(), 0.0);
    std::size_t covered = 0;
    for (const double speed : speeds) covered += stripe_bytes(bytes, speed / total, false);
    ASSERT_GE(covered, bytes);
    ASSERT_LE(covered, bytes + 4096 * speeds.size());
  });
}

TEST(Idleness, SpinsThenYieldsThenSleeps) {
  const TimePoint start{1s};
  Idleness idleness(false);
  for (int wait = 0; wait < 2; ++wait) {
    const TimePoint began = start + wait * 10s;
    ASSERT_TRUE(idleness.spins());
    while (idleness.spins()) continue;
    EXPECT_FALSE(idleness.sleepy());
    EXPECT_EQ(idleness.rest(began, false), Duration{});
    EXPECT_EQ(idleness.rest(began + 19ms, false), Duration{});
    EXPECT_EQ(idleness.rest(began + 20ms, false), Idleness::kFirstSleep);
    EXPECT_EQ(idleness.rest(began + 5s, false), Idleness::kLongestSleep);
    EXPECT_LT(idleness.rest(began + 50ms, true), 250us);
    EXPECT_EQ(idleness.rest(began + 5s, true), Idleness::kLongestDeafSleep);
    idleness.reset();
  }
}

TEST(Idleness, IsCrowdedWhileOthersTakeItsCore) {
  Idleness idleness(false);
  const auto spins_after = [&](int yields, bool taken) {
    while (yields-- > 0) idleness.on_yield(taken);
    int spins = 0;
    for (idleness.reset(); idleness.spins();) ++spins;
    return spins;
  };
  EXPECT_EQ(spins_after(3, true), 4000) << "a service thread runs now and then";
  EXPECT_EQ(spins_after(1000, true), 4);
  EXPECT_EQ(spins_after(3, false), 4);
  EXPECT_EQ(spins_after(20, false), 4000);
}

TEST(Idleness, YieldsSeldomWhileNobodyTakesItsCore) {
  const TimePoint start{1s};
  Idleness idleness(false);
  const auto polls_until_rest = [&] {
    unsigned polls = 0;
    while (idleness.spins()) ++polls;
    return polls;
  };
  polls_until_rest();
  idleness.rest(start, false);
  idleness.on_yield(false);
  EXPECT_EQ(polls_until_rest(), Idleness::kPollsBetweenYields);
  idleness.on_yield(true);
  EXPECT_EQ(polls_until_rest(), 0);
  idleness.on_yield(false);
  polls_until_rest();
  EXPECT_NE(idleness.rest(start + 20ms, false), Duration{}) << "those polls do not put off sleep";
  EXPECT_EQ(polls_until_rest(), 0);
}

TEST(Idleness, WorkBetweenPollsPutsOffSleep) {
  Idleness idleness(true);
  while (idleness.spins()) continue;
  idleness.rest(TimePoint{1s}, false);
  idleness.stay_awake();
  EXPECT_EQ(idleness.rest(TimePoint{2s}, false), Duration{});
  EXPECT_NE(idleness.rest(TimePoint{3s}, false), Duration{});
}

TEST(AsyncPace, LooksEverMoreSeldomAtAnApplicationThatStaysInMpi) {
  AsyncPace pace(false);
  Duration last{};
  for (int look = 0; look < 10; ++look) {
    const AsyncPace::Plan plan = pace.next(AsyncPace::Found::kInsideMpi, true);
    EXPECT_TRUE(plan.events == AsyncPace::Events::kNone && plan.timer >= last);
    last = plan.timer.value_or(0ms);
  }
  EXPECT_EQ(last, AsyncPace::kLongestTick);
  EXPECT_LT(pace.next(AsyncPace::Found::kJustLeft, true).timer, last);
}

TEST(AsyncPace, NeedsNoTimerWhereEventsWillDo) {
  AsyncPace pace(false);
  const AsyncPace::Plan inside = pace.next(AsyncPace::Found::kInsideMpi, false);
  EXPECT_TRUE(inside.events == AsyncPace::Events::kSolicited && !inside.timer);
  const AsyncPace::Plan away = pace.next(AsyncPace::Found::kAway, true);
  EXPECT_TRUE(away.events == AsyncPace::Events::kAll && !away.timer);
  EXPECT_EQ(pace.tick(), AsyncPace::kShortestTick);
}

TEST(AsyncPace, BesideSharedMemoryItNapsLongerUntilItFindsWork) {
  AsyncPace pace(true);
  for (int look = 0; look < 1000; ++look) pace.next(AsyncPace::Found::kAway, false);
  EXPECT_EQ(pace.next(AsyncPace::Found::kAway, false).timer, AsyncPace::kLongestNap);
  EXPECT_EQ(pace.next(AsyncPace::Found::kWork, false).timer, AsyncPace::kShortestTick);
}

}  // namespace
}  // namespace ibnem::flow
