// What every operation's schedule builds on: how many workers, their memory, and running tasks.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "core/arena.h"
#include "softlane/base.h"

namespace softlane::detail {

// The caller's context once checked, with `isa` resolved.
using Execution = softlane_context;

// How many workers pay off for about `cycles` of one core's work, cut into at most `tasks` pieces.
int workers_for(const Execution& execution, double cycles, int64_t tasks);

// Calls worker(data, i) for each i below `workers`, in the default floating-point environment.
void run_workers(const Execution& execution, int workers, softlane_task worker, void* data);

// Calls run(task, worker) for each task, handing tasks out in order to whichever worker is free.
// `worker` is below `workers`, and picks that worker's scratch memory. `run` must not throw.
template <class Run>
void run_tasks(const Execution& execution, int workers, int64_t tasks, const Run& run) {
  if (workers <= 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) run(task, 0);
    return;
  }
  struct Queue {
    const Run& run;
    int64_t tasks;
    alignas(kCacheLine) std::atomic<int64_t> next{0};
  } queue{run, tasks};
  const softlane_task drain = [](void* data, size_t worker) {
    Queue& shared = *static_cast<Queue*>(data);
    for (int64_t task = shared.next++; task < shared.tasks; task = shared.next++) {
      shared.run(task, static_cast<int>(worker));
    }
  };
  run_workers(execution, tasks < workers ? static_cast<int>(tasks) : workers, drain, &queue);
}

// What to ask of a caller for an Arena of `bytes`, given that theirs may have any alignment.
constexpr size_t workspace_size_for(int64_t bytes) {
  return bytes == 0 ? 0 : static_cast<size_t>(bytes + kCacheLine - 1);
}

// The caller's workspace, or else memory of our own. Throws if the caller's is too short.
class Workspace {
 public:
  Workspace(const Execution& execution, int64_t bytes);
  [[nodiscard]] Arena arena() const { return Arena(base_); }

 private:
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory); }
  };
  std::unique_ptr<void, Free> owned_;
  std::byte* base_ = nullptr;
};

}  // namespace softlane::detail
