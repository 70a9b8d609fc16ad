// A process as a member of the fabric: whether it lives, and when it next has work to do.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/types.h>

#include "sim/fabric/arena.h"
#include "sim/fabric/sync.h"

namespace ibnem::sim {

inline constexpr std::uint32_t kMaxProcesses = 4096;

struct Process {
  // A robust futex, held by the process's timer thread. The kernel marks it when the process ends,
  // however it ends, so that a sender learns of a death by reading one word.
  alignas(kCacheLine) std::atomic<std::uint32_t> life;
  std::atomic<std::uint32_t> token;
  pid_t pid;

  alignas(kCacheLine) std::atomic<Time> next_due;
  std::atomic<Time> sleeping_until;
  std::atomic<std::uint32_t> bell;

  [[nodiscard]] bool alive() const {
    return (life.load(std::memory_order_relaxed) & FUTEX_TID_MASK) != 0;
  }
  // Has the timer thread run no later than `when`. Any process may ask.
  void schedule(Time when);
  void schedule_now() { schedule(1); }
};

// Holds a place in the fabric, and sleeps until Process::schedule says that there is work.
class TimerThread {
 public:
  // Runs what is due. It must set `next_due` to kNever first, and schedule what remains.
  using Task = void (*)(Process&);

  explicit TimerThread(Task task);
  ~TimerThread();
  TimerThread(const TimerThread&) = delete;
  TimerThread& operator=(const TimerThread&) = delete;

  // Null, after a message, if the process could not join.
  [[nodiscard]] Process* process() const { return process_; }

 private:
  void run();
  Process* claim_place();

  Task task_;
  Process* process_ = nullptr;
  pthread_t thread_{};
  bool running_ = false;
  std::atomic<std::uint32_t> started_{0};
  std::atomic<bool> stopping_{false};
  robust_list_head robust_head_{};
  robust_list robust_entry_{};
};

}  // namespace ibnem::sim
