// Running without the GIL, and the locks that then keep an object to one writer.
#pragma once

#include <unistd.h>

#include <mutex>
#include <shared_mutex>

#include "binding.h"

namespace softlane::python {

// Python before 3.14 ends a daemon thread that asks for the GIL during shutdown, by unwinding it.
// That would abort the process, so the thread sleeps for good instead, as it does from 3.14 on.
inline void take_gil(PyThreadState* state) {
  struct SleepIfUnwound {
    bool unwound = true;
    ~SleepIfUnwound() {
      if (!unwound) return;
      for (;;) pause();
    }
  } guard;
  PyEval_RestoreThread(state);
  guard.unwound = false;
}

// `work` must not throw.
template <typename Work>
auto without_gil(const Work& work) {
  PyThreadState* state = PyEval_SaveThread();
  auto result = work();
  take_gil(state);
  return result;
}

using ReadLock = std::shared_lock<std::shared_mutex>;
using WriteLock = std::unique_lock<std::shared_mutex>;

// Never waits with the GIL held, since the lock's holder needs the GIL to finish.
template <typename Lock>
Lock acquire(std::shared_mutex& mutex) {
  Lock lock(mutex, std::try_to_lock);
  if (lock.owns_lock()) return lock;
  return without_gil([&] { return Lock(mutex); });
}

}  // namespace softlane::python
