// An endpoint's two locks, and the annotations by which clang's -Wthread-safety checks their use.
// docs/architecture.md says what each guards.
#pragma once

#include <mutex>

#include "support/debug.h"
#include "support/light_lock.h"

#ifdef __clang__
#define IBNEM_THREAD_SAFETY(annotation) __attribute__((annotation))
#else
#define IBNEM_THREAD_SAFETY(annotation)
#endif
#define GUARDED_BY(lock) IBNEM_THREAD_SAFETY(guarded_by(lock))
#define REQUIRES(...) IBNEM_THREAD_SAFETY(requires_capability(__VA_ARGS__))
#define EXCLUDES(...) IBNEM_THREAD_SAFETY(locks_excluded(__VA_ARGS__))
#define ACQUIRES(...) IBNEM_THREAD_SAFETY(acquire_capability(__VA_ARGS__))
#define RELEASES(...) IBNEM_THREAD_SAFETY(release_capability(__VA_ARGS__))
#define IBNEM_UNCHECKED IBNEM_THREAD_SAFETY(no_thread_safety_analysis)
#define ASSUMES(...) IBNEM_THREAD_SAFETY(assert_capability(__VA_ARGS__))

namespace ibnem {

// Annotations name these roles instead of an endpoint's mutexes, so that a part needs no pointer to
// its lock. No thread works for two endpoints at once.
struct IBNEM_THREAD_SAFETY(capability("role")) Role {};
inline Role data_lock;
inline Role control_lock;
// The application's thread that is inside the C interface. Such calls never overlap.
inline Role calling_thread;

// Debug builds also check at run time what the analysis cannot follow, such as a virtual call.
struct HeldLocks {
  bool data = false;
  bool control = false;
};
inline thread_local HeldLocks held_locks;

class DataMutex {
 public:
  void lock() ACQUIRES(data_lock) IBNEM_UNCHECKED {
    IBNEM_ASSERT(!held_locks.data);
    mutex_.lock();
    if constexpr (kDebug) held_locks.data = true;
  }
  void unlock() RELEASES(data_lock) IBNEM_UNCHECKED {
    if constexpr (kDebug) held_locks.data = false;
    mutex_.unlock();
  }
  [[nodiscard]] bool looks_held() const { return mutex_.looks_held(); }

 private:
  LightLock mutex_;
};

class IBNEM_THREAD_SAFETY(scoped_lockable) DataGuard {
 public:
  explicit DataGuard(DataMutex& mutex) ACQUIRES(data_lock) : mutex_(mutex) { mutex_.lock(); }
  DataGuard(const DataGuard&) = delete;
  ~DataGuard() RELEASES() { mutex_.unlock(); }

 private:
  DataMutex& mutex_;
};

// Lets go of the data lock for an upcall or a slow verb. Whatever it guards may change meanwhile.
class IBNEM_THREAD_SAFETY(scoped_lockable) DataUnlock {
 public:
  explicit DataUnlock(DataMutex& mutex) RELEASES(data_lock) : mutex_(mutex) { mutex_.unlock(); }
  DataUnlock(const DataUnlock&) = delete;
  ~DataUnlock() RELEASES() { mutex_.lock(); }

 private:
  DataMutex& mutex_;
};

// The control lock is always taken before the data lock.
class IBNEM_THREAD_SAFETY(scoped_lockable) ControlGuard {
 public:
  explicit ControlGuard(std::mutex& mutex) ACQUIRES(control_lock) EXCLUDES(data_lock)
      : guard_(mutex) {
    IBNEM_ASSERT(!held_locks.data);
    if constexpr (kDebug) held_locks.control = true;
  }
  ControlGuard(const ControlGuard&) = delete;
  ~ControlGuard() RELEASES() {
    if constexpr (kDebug) held_locks.control = false;
  }

 private:
  std::lock_guard<std::mutex> guard_;
};

// For code that is reached through a guarded object, where the analysis loses the trail.
inline void assert_control_lock() ASSUMES(control_lock) {
  IBNEM_ASSERT(held_locks.control);
}

}  // namespace ibnem
