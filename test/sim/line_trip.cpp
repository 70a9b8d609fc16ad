// usage: line_trip CPU CPU
// Prints the microseconds that a cache line takes from one CPU to the other and back: the floor
// under any message latency between them.
#include <sched.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr int kTrips = 500000;

// A line for each direction, as a ping-pong of messages has.
alignas(128) std::atomic<int> ping;
alignas(128) std::atomic<int> pong;

void run_on(const char* cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(std::atoi(cpu), &set);
  if (sched_setaffinity(0, sizeof set, &set) == 0) return;
  std::fprintf(stderr, "line_trip: cannot run on CPU %s\n", cpu);
  std::_Exit(1);
}

void await(const std::atomic<int>& line, int value) {
  while (line.load(std::memory_order_acquire) != value) {
  }
}

void trip(int number) {
  ping.store(number, std::memory_order_release);
  await(pong, number);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: line_trip CPU CPU\n", stderr);
    return 2;
  }
  std::thread echo([&] {
    run_on(argv[2]);
    for (int number = 1; number <= kTrips + 1; ++number) {
      await(ping, number);
      pong.store(number, std::memory_order_release);
    }
  });
  run_on(argv[1]);
  trip(1);
  const auto start = std::chrono::steady_clock::now();
  for (int number = 2; number <= kTrips + 1; ++number) trip(number);
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  echo.join();
  std::printf("%.3f\n", took.count() / kTrips);
}
