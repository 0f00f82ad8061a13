// Ending a call early, when the context's `interrupted` says so.
#pragma once

#include <atomic>

#include "softlane/base.h"

namespace softlane::detail {

[[noreturn]] void fail_interrupted();

// For code outside a task, such as a reference's loop over rows.
inline void throw_if_interrupted(const softlane_context& context) {
  if (context.interrupted != nullptr && context.interrupted(context.interrupted_data) != 0) {
    fail_interrupted();
  }
}

// For tasks, which must not throw. All the tasks of one run_tasks share one.
class Interruption {
 public:
  explicit Interruption(const softlane_context& context)
      : ask_(context.interrupted), data_(context.interrupted_data) {}

  [[nodiscard]] bool possible() const { return ask_ != nullptr; }

  // Asks the caller, at the cost of some nanoseconds. Once true it stays true, and the call fails,
  // so a task may then return with its work half done.
  [[nodiscard]] bool requested() const {
    if (ask_ == nullptr) return false;
    if (seen_.load(std::memory_order_relaxed)) return true;
    if (ask_(data_) == 0) return false;
    seen_.store(true, std::memory_order_relaxed);
    return true;
  }

  void throw_if_seen() const {
    if (seen_.load(std::memory_order_relaxed)) fail_interrupted();
  }

 private:
  softlane_interrupted ask_;
  void* data_;
  mutable std::atomic<bool> seen_{false};
};

}  // namespace softlane::detail
