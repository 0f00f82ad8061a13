#include "schedule/thread_pool.h"

#include <thread>
#include <vector>

namespace softlane::detail {

void run_on_default_pool(softlane_task task, void* task_data, size_t count) {
  std::vector<std::jthread> threads;
  for (size_t index = 1; index < count; ++index) threads.emplace_back(task, task_data, index);
  task(task_data, 0);
}

}  // namespace softlane::detail
