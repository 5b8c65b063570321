#include "client/transport/python_lock.h"

#include <dlfcn.h>
#include <unistd.h>

namespace kerf::transport {
namespace {

template <typename Function>
void Find(Function*& function, const char* name, const char* older_name = nullptr) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr && older_name != nullptr) address = dlsym(RTLD_DEFAULT, older_name);
  function = reinterpret_cast<Function*>(address);
}

// The host's own CPython, if it has one. Version 3.13 renamed two of these.
struct Python {
  Python() {
    Find(running_thread, "PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet");
    Find(this_thread, "PyGILState_GetThisThreadState");
    Find(is_finalizing, "Py_IsFinalizing", "_Py_IsFinalizing");
    Find(release, "PyEval_SaveThread");
    Find(acquire, "PyEval_RestoreThread");
  }

  bool IsLockedByThisThread() const {
    if (running_thread == nullptr || this_thread == nullptr || is_finalizing == nullptr ||
        release == nullptr || acquire == nullptr)
      return false;
    return running_thread() != nullptr && running_thread() == this_thread() && is_finalizing() == 0;
  }

  void* (*running_thread)() = nullptr;
  void* (*this_thread)() = nullptr;
  int (*is_finalizing)() = nullptr;
  void* (*release)() = nullptr;
  void (*acquire)(void*) = nullptr;
};

}  // namespace

PythonUnlocked::PythonUnlocked() {
  if (const Python python; python.IsLockedByThisThread()) thread_state_ = python.release();
}

PythonUnlocked::~PythonUnlocked() {
  if (thread_state_ == nullptr) return;
  const Python python;
  // Python would end a daemon thread here by unwinding, which the host's frames do not survive.
  while (python.is_finalizing() != 0) pause();
  python.acquire(thread_state_);
}

}  // namespace kerf::transport
