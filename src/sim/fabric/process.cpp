#include "sim/fabric/process.h"

#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>

#include "sim/fabric/fabric.h"

namespace ibnem::sim {
namespace {

// The timer thread stands for hardware, so it is left out of glibc's count of the program's
// threads.
void adjust_thread_count(int change) {
  auto* const count = static_cast<std::atomic<int>*>(dlsym(RTLD_DEFAULT, "__nptl_nthreads"));
  if (count != nullptr) *count += change;
}

}  // namespace

void Process::schedule(Time when) {
  Time due = next_due.load();
  do {
    if (due <= when) return;
  } while (!next_due.compare_exchange_weak(due, when));
  ++bell;
  if (when < sleeping_until.load()) futex_wake(bell);
}

TimerThread::TimerThread(Task task) : task_(task) {
  // The thread inherits this mask, and so never takes a signal meant for the program.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const int error = pthread_create(
      &thread_, nullptr,
      [](void* self) -> void* {
        static_cast<TimerThread*>(self)->run();
        return nullptr;
      },
      this);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  running_ = error == 0;
  if (running_) adjust_thread_count(-1);
  if (!running_) warn("cannot start a thread: %s. Check \"ulimit -u\".", std::strerror(error));
  while (running_ && started_ == 0) futex_wait(started_, 0, kNever);
}

TimerThread::~TimerThread() {
  if (running_) adjust_thread_count(1);
  stopping_ = true;
  if (process_ != nullptr) {
    ++process_->bell;
    futex_wake(process_->bell);
  }
  if (running_) pthread_join(thread_, nullptr);
}

Process* TimerThread::claim_place() {
  robust_head_.list.next = &robust_entry_;
  robust_entry_.next = &robust_head_.list;
  if (syscall(SYS_set_robust_list, &robust_head_, sizeof robust_head_) != 0) {
    warn("the adapter needs robust futexes, which this kernel refuses: %s.", std::strerror(errno));
    return nullptr;
  }
  const auto thread_id = static_cast<std::uint32_t>(syscall(SYS_gettid));
  for (std::uint32_t index = 0; index < kMaxProcesses; ++index) {
    Process& place = fabric->processes[index];
    robust_head_.futex_offset =
        reinterpret_cast<char*>(&place.life) - reinterpret_cast<char*>(&robust_entry_);
    std::uint32_t vacant = 0;
    if (!place.life.compare_exchange_strong(vacant, thread_id)) continue;
    // A new token, so that a lock left by the last tenant is still seen as abandoned.
    const std::uint32_t tenancy = place.token / kMaxProcesses % 0xffff + 1;
    place.token = own_token = tenancy * kMaxProcesses + index;
    place.pid = getpid();
    place.next_due = kNever;
    return &place;
  }
  warn("a fabric holds at most %u processes at once. Start fewer.", kMaxProcesses);
  return nullptr;
}

void TimerThread::run() {
  prctl(PR_SET_NAME, "ibnem-sim");
  prctl(PR_SET_TIMERSLACK, kMicrosecond);
  process_ = claim_place();
  started_ = 1;
  futex_wake(started_);
  while (process_ != nullptr) {
    const std::uint32_t bell = process_->bell;
    if (stopping_) break;
    const Time due = process_->next_due;
    if (due <= now()) {
      process_->sleeping_until = 0;
      task_(*process_);
    } else {
      process_->sleeping_until = due;
      futex_wait(process_->bell, bell, due);
    }
  }
  robust_head_.list.next = &robust_head_.list;
  if (process_ != nullptr) process_->life = 0;
}

}  // namespace ibnem::sim
