#include "core/execution.h"

#include <algorithm>
#include <thread>

#include "core/error.h"
#include "platform/float_environment.h"
#include "platform/thread_pool.h"
#include "platform/topology.h"
#include "platform/waiting.h"
#include "tuning/tuning.h"

namespace softlane::detail {
namespace {

struct Queue {
  const SharedTasks& tasks;
  const Interruption& interruption;
  std::thread::id caller = std::this_thread::get_id();
  alignas(kCacheLine) std::atomic<int64_t> next{0};
  std::atomic<int> busy_workers{0};

  void drain(int worker) {
    const DefaultFloatEnvironment environment;
    for (int64_t task = next++; task < tasks.count && !interruption.requested(); task = next++) {
      tasks.run(tasks.data, task, worker);
    }
  }

  // Python and others see signals only on the calling thread. So that thread keeps asking while
  // the last tasks run elsewhere, instead of going to sleep in the pool.
  void drain_and_watch(int worker) {
    ++busy_workers;
    drain(worker);
    if (--busy_workers == 0 || std::this_thread::get_id() != caller) return;
    const Backoff backoff;
    while (busy_workers != 0 && !interruption.requested()) backoff.pause();
  }
};

}  // namespace

int workers_for(const Execution& execution, double cycles, int64_t tasks) {
  // A bad SOFTLANE_NUM_THREADS fails at the first call, not at the first large one.
  if (execution.threads == 0) threads_from_environment();
  const double least = kTuning.of(execution.isa).threads.min_cycles_per_worker;
  const double useful = std::min(cycles / least, static_cast<double>(tasks));
  if (useful < 2) return 1;
  const int threads = execution.threads > 0 ? execution.threads : default_threads();
  return static_cast<int>(std::min<double>(useful, threads));
}

void share_tasks(const Execution& execution, int workers, const SharedTasks& tasks,
                 const Interruption& interruption) {
  Queue queue{tasks, interruption};
  const softlane_task work = [](void* data, size_t index) {
    Queue& shared = *static_cast<Queue*>(data);
    const auto worker = static_cast<int>(index);
    shared.interruption.possible() ? shared.drain_and_watch(worker) : shared.drain(worker);
  };
  const auto count = static_cast<size_t>(std::min<int64_t>(workers, tasks.count));
  if (execution.parallel_for != nullptr) {
    execution.parallel_for(execution.pool, work, &queue, count);
  } else {
    run_on_default_pool(work, &queue, count);
  }
}

Workspace::Workspace(const Execution& execution, int64_t bytes) {
  size_t size = workspace_size_for(bytes);
  if (size == 0) return;
  void* memory = execution.workspace;
  if (memory == nullptr) {
    owned_.reset(::operator new(size));
    memory = owned_.get();
  } else if (execution.workspace_size < size) {
    fail("workspace_size", "this call needs ", size, " bytes, but got ", execution.workspace_size);
  }
  base_ = static_cast<std::byte*>(std::align(kCacheLine, bytes, memory, size));
}

}  // namespace softlane::detail
