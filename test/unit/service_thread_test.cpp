#include "transport/service_thread.h"

#include <gtest/gtest.h>

namespace ibnem::transport {
namespace {

TEST(ServiceThread, StopsThoughItsLastTurnHasClearedTheSignal) {
  auto wakeup = EventFd::create();
  ASSERT_TRUE(wakeup);
  const Log log({.host = "host"});
  std::atomic<int> turns = 0;
  TimePoint deadline{};
  const auto serve = [&](const Wait&) {
    ++turns;
    turns.notify_one();
    wakeup->wait(60s);
    wakeup->clear();
    deadline = Clock::now() + 60s;
    return Wait{{}, deadline};
  };
  auto thread = ServiceThread::start(*wakeup, log, {}, {serve, [](TimePoint) { return kNever; }});
  ASSERT_TRUE(thread);
  turns.wait(0);
  thread->reset();
  EXPECT_LT(Clock::now(), deadline);
}

}  // namespace
}  // namespace ibnem::transport
