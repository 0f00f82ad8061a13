// How tasks end when the context interrupts them.
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "core/error.h"
#include "core/execution.h"

namespace softlane::detail {
namespace {

TEST(Interruption, OneYesEndsTheTasksAndFailsTheCall) {
  for (const int workers : {1, 3}) {
    std::atomic<int> questions{0};
    const Execution execution{.threads = workers,
                              .interrupted = [](void* count) -> int32_t {
                                return ++*static_cast<std::atomic<int>*>(count) == 5;
                              },
                              .interrupted_data = &questions};
    std::atomic<int> done{0};
    EXPECT_THROW(run_tasks(execution, workers, 1 << 30, [&](int64_t, int) { ++done; }), Failure);
    EXPECT_LT(done, 1 << 29);
  }
}

TEST(Interruption, TheCallerKeepsAskingWhileAnotherThreadHasTheLastTask) {
  struct Shared {
    std::thread::id caller = std::this_thread::get_id();
    std::atomic<bool> helper_has_task{false};
    std::atomic<int> questions_since{0};
  } shared;
  const Execution execution{.threads = 2,
                            .interrupted = [](void* data) -> int32_t {
                              Shared& seen = *static_cast<Shared*>(data);
                              return std::this_thread::get_id() == seen.caller &&
                                     seen.helper_has_task && ++seen.questions_since > 3;
                            },
                            .interrupted_data = &shared};
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
  const auto task = [&](int64_t, int, const Interruption& interruption) {
    const bool on_caller = std::this_thread::get_id() == shared.caller;
    if (!on_caller) shared.helper_has_task = true;
    while (!(on_caller ? shared.helper_has_task.load() : interruption.requested()) &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
  };
  EXPECT_THROW(run_tasks(execution, 2, 2, task), Failure);
}

}  // namespace
}  // namespace softlane::detail
