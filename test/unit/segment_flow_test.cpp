#include "flow/congestion.h"
#include "flow/pair_places.h"
#include "flow/scoreboard.h"
#include "property.h"
#include "support/configuration.h"
#include "support/timer_wheel.h"

namespace ibnem::flow {
namespace {

Scoreboard with_sent(std::uint32_t first, unsigned count) {
  Scoreboard board;
  board.reset(first);
  while (count-- > 0) board.on_sent();
  return board;
}

TEST(Scoreboard, TakesASegmentForLostOnlyWhenThreeLaterOnesHaveCome) {
  Scoreboard board = with_sent(UINT32_MAX, 6);
  EXPECT_FALSE(board.on_ack(0, 0b110, false).loss);
  EXPECT_EQ(board.in_flight(), 3U);
  EXPECT_TRUE(board.on_ack(0, 0b1110, false).loss);
  EXPECT_EQ(board.resend(), 0U);
  EXPECT_FALSE(board.on_ack(0, 0b11110, false).loss) << "the copy left after all of those";
  EXPECT_EQ(board.on_ack(5, 0, false).arrived, 1U);
  EXPECT_TRUE(board.empty());
}

TEST(Scoreboard, AnAnswerCondemnsOnlyWhatLeftBeforeItsProbe) {
  Scoreboard board = with_sent(0, 2);
  board.on_probe();
  board.on_sent();
  EXPECT_TRUE(board.on_ack(1, 0, true).loss);
  EXPECT_EQ(board.resend(), 1U);
  EXPECT_FALSE(board.has_lost());
}

TEST(Scoreboard, CountsEachArrivalOnceInAnyOrderOfAcknowledgements) {
  for_all_seeds([](std::mt19937& random) {
    const std::uint32_t first = UINT32_MAX - random() % 40;
    Scoreboard board = with_sent(first, Scoreboard::kSize);
    std::vector<std::pair<std::uint32_t, std::uint32_t>> acks;
    for (std::uint64_t have = 0; have != UINT32_MAX;) {
      have |= std::uint64_t{1} << random() % Scoreboard::kSize;
      acks.emplace_back(first + std::countr_one(have), have >> std::countr_one(have));
    }
    std::shuffle(acks.begin(), acks.end(), random);
    std::uint32_t arrived = 0;
    for (const auto& [expected, early] : acks) {
      arrived += board.on_ack(expected, early, random() % 4 == 0).arrived;
      ASSERT_LE(board.in_flight(), Scoreboard::kSize - arrived);
    }
    EXPECT_TRUE(arrived == Scoreboard::kSize && board.empty() && !board.has_lost());
  });
}

TEST(CongestionWindow, DoublesUntilALossThenHalvesAndGrowsByOne) {
  CongestionWindow window;
  for (const std::uint32_t size : {8, 16, 32, 32}) {
    window.on_arrivals(window.size());
    EXPECT_EQ(window.size(), size);
  }
  window.on_loss();
  window.on_arrivals(16);
  EXPECT_EQ(window.size(), 17U);
  window.on_grant(fair_grant(128, 16));
  EXPECT_EQ(window.size(), 6U);
  for (int loss = 0; loss < 3; ++loss) window.on_loss();
  EXPECT_EQ(window.size(), 1U);
}

TEST(ActiveSenders, CountOnceAPeriodAndAreForgottenSlowly) {
  ActiveSenders senders;
  TimePoint now = TimePoint() + 1h;
  EXPECT_EQ(senders.count(now), 0U);
  for (int sender = 0; sender < 64; ++sender) senders.add(senders.add(0));
  EXPECT_EQ(senders.count(now), 64U);
  EXPECT_EQ(senders.count(now += 1min), 64U) << "the receiver has computed";
  EXPECT_EQ(senders.count(now += ActiveSenders::kPeriod), 48U);
  for (int period = 0; period < 11; ++period) senders.count(now += ActiveSenders::kPeriod);
  EXPECT_LE(senders.count(now), 1U);
}

TEST(RoundTrip, FollowsItsSamples) {
  RoundTrip trip;
  trip.on_sample(3us);
  EXPECT_EQ(trip.timeout(), 200us);
  for (int sample = 0; sample < 60; ++sample) trip.on_sample(40ms);
  EXPECT_TRUE(trip.timeout() > 39ms && trip.timeout() < 42ms);
}

TEST(Heat, HalvesInTwoSecondsHoweverOftenItIsSampled) {
  const TimePoint start = TimePoint() + 1h;
  for (const int samples : {1, 20}) {
    Heat heat;
    heat.sample(0, start);
    EXPECT_NEAR(heat.sample(8000, start + 1ms), 8000, 5);
    std::uint32_t last = 0;
    for (int i = 1; i <= samples; ++i) last = heat.sample(8000, start + 1ms + 2000ms * i / samples);
    EXPECT_NEAR(last, 4000, 10);
  }
}

TEST(PairPlaces, FollowTheNodesRanksTheAdapterAndTheSetting) {
  Settings settings = default_settings();
  EXPECT_EQ(PairPlaces::capacity_for(settings, 60000, 1), 512U);
  EXPECT_EQ(PairPlaces::capacity_for(settings, 1000, 128), 32U);
  EXPECT_EQ(PairPlaces::capacity_for(settings, -1, 1), 0U);
  EXPECT_FALSE(PairPlaces::is_small(settings, 17));
  settings.rc_max = 1000;
  EXPECT_EQ(PairPlaces::capacity_for(settings, 900, 128), 900U);
  EXPECT_TRUE(PairPlaces::is_small(settings, 1000));
}

TEST(TimerWheel, FiresEachTimerOnceAndNeverEarly) {
  for_all_seeds([](std::mt19937& random) {
    TimerWheel wheel;
    TimePoint now = TimePoint() + 1h;
    std::map<std::uint32_t, TimePoint> due;
    for (std::uint32_t id = 0; id < 100 || !wheel.empty(); ++id) {
      const Duration delay = 1us * (random() % 500000);
      if (id < 100) due[id] = now + delay;
      if (id < 100) wheel.schedule(id, now, delay);
      now += random() % 50 == 0 ? Duration(1h) : 1us * (random() % 20000);
      for (const TimerWheel::Expired& expired : wheel.expire(now)) {
        for (const std::uint32_t fired : expired.ids) {
          ASSERT_LE(due.at(fired), now);
          due.erase(fired);
        }
      }
      for (const auto& [waiting, time] : due) {
        ASSERT_GT(time + TimerWheel::kTick, now);
        ASSERT_LE(wheel.next(now + 1s), time + TimerWheel::kTick);
      }
    }
    EXPECT_TRUE(due.empty());
  });
}

}  // namespace
}  // namespace ibnem::flow
