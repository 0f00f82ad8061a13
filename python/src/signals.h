// Ctrl-C during a call.
//
// Python notes a signal at once, but runs its handler only on the main thread and with the GIL. So
// that thread takes the GIL now and then in the middle of a long call. If a handler raises, the
// call stops, and otherwise it goes on.
#pragma once

#include <atomic>
#include <cstdint>

#include "binding.h"

namespace softlane::python {

class SignalWatch {
 public:
  // With the GIL. Sets the context's `interrupted` if this is the main thread.
  explicit SignalWatch(softlane_context& context);

  // With the GIL, after the call.
  void raise_if_interrupted() const;

 private:
  static int32_t interrupted(void* watch);
  void run_handlers_if_due();

  PyThreadState* state_ = nullptr;
  int64_t due_ = 0;  // in nanoseconds; 0 until the library first asks
  std::atomic<bool> raised_{false};
};

void find_main_thread();

}  // namespace softlane::python
