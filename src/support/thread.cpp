#include "support/thread.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <span>

#include "support/text.h"

namespace ibnem {
namespace {

constexpr std::size_t kStackBytes = 512 << 10;

// The low half counts our threads that are in their bodies, and the high half the changes of that.
constexpr std::uint64_t kChange = std::uint64_t{1} << 32;
std::atomic<std::uint64_t> own_threads = 0;
thread_local bool is_own_thread = false;
// glibc's count of all threads, which it exports for debuggers from 2.34 on.
const auto* const all_threads =
    static_cast<const std::atomic<std::uint32_t>*>(dlsym(RTLD_DEFAULT, "__nptl_nthreads"));

// glibc takes a thread's own variables out of its stack, and a threadprivate array can be huge.
std::size_t thread_local_bytes() {
  std::size_t sum = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* total) {
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          if (segment.p_type != PT_TLS) continue;
          *static_cast<std::size_t*>(total) += segment.p_memsz + segment.p_align;
        }
        return 0;
      },
      &sum);
  return sum;
}

// Since Linux 6.12 this lets a thread that wakes up take the core from a rank that computes, which
// would otherwise finish its slice of some milliseconds. It needs no privilege, and older kernels
// ignore it.
void ask_for_short_time_slices() {
  struct {
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::uint32_t nice, priority;
    std::uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.runtime = 100'000;
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// Returns an error number.
int create_thread(pthread_t& id, std::function<void()>& body) {
  // The loader's lock must not be taken for every later thread: a dlopen may hold it for long.
  static const std::size_t stack_bytes = kStackBytes + thread_local_bytes();
  const auto run = [](void* function) -> void* {
    ask_for_short_time_slices();
    is_own_thread = true;
    own_threads += kChange + 1;
    (*static_cast<std::function<void()>*>(function))();
    own_threads += kChange - 1;
    return nullptr;
  };
  pthread_attr_t attributes;
  if (const int code = pthread_attr_init(&attributes); code != 0) return code;
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int code = pthread_attr_setstacksize(&attributes, stack_bytes);
  if (code == 0) code = pthread_create(&id, &attributes, run, &body);
  // A sanitizer, or a tunable of glibc, can make the thread's variables larger than they look.
  if (code == EINVAL) code = pthread_create(&id, nullptr, run, &body);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  return code;
}

}  // namespace

bool Thread::caller_is_alone() {
  const std::uint64_t own = own_threads;
  return all_threads != nullptr && *all_threads == own % kChange + 1 && own == own_threads &&
         !is_own_thread;
}

Result<Thread> Thread::start(const char* name, std::function<void()> body) {
  auto running = std::make_unique<Running>(Running{std::move(body), {}});
  if (const int code = create_thread(running->id, running->body); code != 0) {
    return Error{concat("cannot start a thread: ", describe_errno(code),
                        ". Raise the limit on processes with \"ulimit -u\", or on address space "
                        "with \"ulimit -v\".")};
  }
  pthread_setname_np(running->id, name);
  Thread thread;
  thread.running_.reset(running.release());
  return thread;
}

void Thread::Joiner::operator()(Running* running) const {
  const std::unique_ptr<Running> owned(running);
  pthread_join(owned->id, nullptr);
}

}  // namespace ibnem
