#include "crew.h"

#include <thread>

namespace softlane::ggml {
namespace {

// Waits are short, as at ggml's own barriers, unless the awaited thread has no core to run on.
template <class Condition>
void wait_until(const Condition& holds) {
  constexpr int kSpinsBeforeYielding = 2000;
  for (int spins = 0; spins < kSpinsBeforeYielding; ++spins) {
    if (holds()) return;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  while (!holds()) std::this_thread::yield();
}

}  // namespace

softlane_context Crew::lead(int threads) {
  threads_ = threads;
  const softlane_parallel_for parallel_for = [](void* pool, softlane_task task, void* data,
                                                size_t count) {
    Crew& crew = *static_cast<Crew*>(pool);
    crew.start_round(task, data, count);
    if (count > 0) task(data, 0);
    crew.finish_round();
  };
  return {.struct_size = sizeof(softlane_context),
          .threads = threads,
          .parallel_for = parallel_for,
          .pool = this};
}

void Crew::dismiss() {
  start_round(nullptr, nullptr, 0);
  finish_round();
  round_.store(0, std::memory_order_relaxed);
}

void Crew::serve(int thread) {
  for (uint32_t round = 1;; ++round) {
    wait_until([&] { return round_.load(std::memory_order_acquire) == round; });
    const bool is_dismissed = task_ == nullptr;
    if (!is_dismissed && static_cast<size_t>(thread) < count_) task_(data_, thread);
    unfinished_.fetch_sub(1, std::memory_order_release);
    if (is_dismissed) return;
  }
}

void Crew::start_round(softlane_task task, void* data, size_t count) {
  task_ = task;
  data_ = data;
  count_ = count;
  unfinished_.store(threads_ - 1, std::memory_order_relaxed);
  round_.fetch_add(1, std::memory_order_release);
}

void Crew::finish_round() const {
  wait_until([&] { return unfinished_.load(std::memory_order_acquire) == 0; });
}

}  // namespace softlane::ggml
