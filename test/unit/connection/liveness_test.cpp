// The policy for giving up, on a clock of the test's own.
#include "connection/liveness.h"

#include "../property.h"

namespace ibnem::connection {
namespace {

using Verdict = Liveness::Verdict;

struct Trial {
  explicit Trial(std::mt19937& source)
      : random(source), timeout(std::chrono::seconds(1 + source() % 100)) {}

  Duration up_to(Duration most) { return most * (random() % 1000) / 1000; }
  // Judges whenever the policy asks to. Returns false, at that time, if the outage times out.
  bool outlasts(Duration span) {
    const TimePoint end = now + span;
    while (liveness.next_verdict(timeout) <= end) {
      now = std::max(now, liveness.next_verdict(timeout));
      if (liveness.judge(now, timeout) == Verdict::kTimedOut) return false;
    }
    now = end;
    return true;
  }

  std::mt19937& random;
  Duration timeout;
  TimePoint now{1h};
  Liveness liveness{now};
};

TEST(Liveness, OutagesThatEndDoNotAddUp) {
  for_all_seeds([](std::mt19937& random) {
    Trial trial(random);
    for (int outage = 0; outage < 100; ++outage) {
      // A silent fault with nothing carried since the last is the one kind that does add up.
      const bool silent = random() % 2 == 0;
      if (silent) trial.liveness.on_progress(trial.now);
      trial.liveness.on_fault(silent, trial.now);
      ASSERT_TRUE(trial.outlasts(trial.up_to(trial.timeout)));
      trial.liveness.on_connected(trial.now);
      ASSERT_TRUE(trial.outlasts(trial.up_to(3 * trial.timeout)));
    }
  });
}

TEST(Liveness, ASilentPeerTimesOutExactlyAtTheTimeout) {
  for_all_seeds([](std::mt19937& random) {
    Trial trial(random);
    const TimePoint began = trial.now;
    trial.liveness.on_fault(random() % 2 == 0, began);
    EXPECT_FALSE(trial.outlasts(2 * trial.timeout));
    EXPECT_EQ(trial.now - began, trial.timeout);
  });
}

TEST(Liveness, ALastTryGetsItsTimeHoweverLateItIsMade) {
  for_all_seeds([](std::mt19937& random) {
    Trial trial(random);
    trial.liveness.begin_outage(trial.now);
    trial.now += trial.timeout + trial.up_to(5 * trial.timeout);
    EXPECT_EQ(trial.liveness.judge(trial.now, trial.timeout), Verdict::kLastTry);
    EXPECT_TRUE(trial.outlasts(Liveness::last_try_takes(trial.timeout) - 1ns));
    EXPECT_FALSE(trial.outlasts(1ns));
  });
}

TEST(Liveness, DatagramsPutTheEndOffButNotForEver) {
  for_all_seeds([](std::mt19937& random) {
    Trial trial(random);
    const TimePoint began = trial.now;
    trial.liveness.begin_outage(began);
    while (trial.now < began + 10 * trial.timeout &&
           trial.outlasts(trial.up_to(trial.timeout / 2))) {
      trial.liveness.on_sign_of_life(trial.now, trial.timeout);
    }
    EXPECT_LE(trial.now - began, (1 + Liveness::kMostReprieves) * trial.timeout);
    EXPECT_GE(trial.now - began, (1 + Liveness::kMostReprieves) * trial.timeout - 1ms);
  });
}

TEST(Liveness, HandshakesOnAPathThatLosesDataProveNothing) {
  for_all_seeds([](std::mt19937& random) {
    Trial trial(random);
    const TimePoint began = trial.now;
    for (bool alive = true; alive && trial.now < began + 10 * trial.timeout;) {
      trial.liveness.on_sign_of_life(trial.now, trial.timeout);
      trial.liveness.on_connected(trial.now);
      trial.liveness.on_fault(true, trial.now);
      alive = trial.outlasts(trial.up_to(trial.timeout / 4));
    }
    EXPECT_EQ(trial.now - began, trial.timeout);
  });
}

}  // namespace
}  // namespace ibnem::connection
