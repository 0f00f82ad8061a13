#pragma once

#include "core/execution.h"

namespace softlane::detail {

// Scratch memory that is one array of floats for each worker, on cache lines of its own.
class WorkerFloats {
 public:
  WorkerFloats(int workers, int64_t floats_each)
      : workers_(workers), stride_(round_up(floats_each, kCacheLine / sizeof(float))) {}

  [[nodiscard]] int workers() const { return workers_; }
  [[nodiscard]] int64_t bytes() const { return workers_ * stride_ * int64_t{sizeof(float)}; }

  // Calls run(task, floats) for each task.
  template <class Run>
  void run(const Execution& execution, Arena arena, int64_t tasks, const Run& run) const {
    auto* floats = arena.take<float>(workers_ * stride_);
    run_tasks(execution, workers_, tasks,
              [&](int64_t task, int worker) { run(task, floats + worker * stride_); });
  }

 private:
  int workers_;
  int64_t stride_;
};

}  // namespace softlane::detail
