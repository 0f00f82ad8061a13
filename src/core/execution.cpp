#include "core/execution.h"

#include <algorithm>

#include "core/error.h"
#include "platform/float_environment.h"
#include "platform/thread_pool.h"
#include "platform/topology.h"

namespace softlane::detail {
namespace {

// Handing work to another thread takes some microseconds, so each needs several times that to do.
constexpr double kMinCyclesPerWorker = 60'000;

}  // namespace

int workers_for(const Execution& execution, double cycles, int64_t tasks) {
  // A bad SOFTLANE_NUM_THREADS fails at the first call, not at the first large one.
  if (execution.threads == 0) threads_from_environment();
  const double useful = std::min(cycles / kMinCyclesPerWorker, static_cast<double>(tasks));
  if (useful < 2) return 1;
  const int threads = execution.threads > 0 ? execution.threads : default_threads();
  return static_cast<int>(std::min<double>(useful, threads));
}

void run_workers(const Execution& execution, int workers, softlane_task worker, void* data) {
  struct Job {
    softlane_task worker;
    void* data;
  } job{worker, data};
  const softlane_task task = [](void* job_data, size_t index) {
    const DefaultFloatEnvironment environment;
    const Job& shared = *static_cast<Job*>(job_data);
    shared.worker(shared.data, index);
  };
  if (execution.parallel_for != nullptr) {
    execution.parallel_for(execution.pool, task, &job, workers);
  } else {
    run_on_default_pool(task, &job, workers);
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
