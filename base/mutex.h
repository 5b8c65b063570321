#pragma once

#include <mutex>

// Clang's thread-safety annotations on std::mutex. Abseil's Mutex would do, but the prebuilt one
// does not link under ThreadSanitizer, and the runtime client cannot use Abseil at all.
#ifdef __clang__
#define KERF_THREAD_ANNOTATION(x) __attribute__((x))
#else
#define KERF_THREAD_ANNOTATION(x)
#endif

#define KERF_GUARDED_BY(mutex) KERF_THREAD_ANNOTATION(guarded_by(mutex))
#define KERF_REQUIRES(mutex) KERF_THREAD_ANNOTATION(requires_capability(mutex))
#define KERF_EXCLUDES(...) KERF_THREAD_ANNOTATION(locks_excluded(__VA_ARGS__))

namespace kerf {

// Works with std::condition_variable_any.
class KERF_THREAD_ANNOTATION(capability("mutex")) Mutex {
 public:
  void lock() KERF_THREAD_ANNOTATION(acquire_capability()) { mutex_.lock(); }
  void unlock() KERF_THREAD_ANNOTATION(release_capability()) { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

class KERF_THREAD_ANNOTATION(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) KERF_THREAD_ANNOTATION(acquire_capability(mutex))
      : mutex_(mutex) {
    mutex_.lock();
  }
  ~MutexLock() KERF_THREAD_ANNOTATION(release_capability()) { mutex_.unlock(); }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;

 private:
  Mutex& mutex_;
};

}  // namespace kerf
