#include "measure/limits.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "dispatch/kernels.h"
#include "measure/buffer.h"
#include "measure/limit_loops.h"

namespace softlane::measure {
namespace {

constexpr int64_t kPrefetchFloats = 512;

template <class T>
void keep(T value) {
  asm volatile("" : : "g"(value) : "memory");
}

const LimitLoops& loops_for(Isa isa) {
  return detail::kernels_for<LimitLoops>(detail::resolve_isa(isa));
}

Call on_threads(int threads, const std::function<void(int)>& work) {
  return [=] {
    std::vector<std::thread> others;
    for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
    work(0);
    for (std::thread& other : others) other.join();
  };
}

// Several threads go over a small buffer many times, or starting them would be what is timed.
int64_t passes_over(int64_t bytes_per_thread, int threads) {
  return threads == 1 ? 1 : std::max<int64_t>(1, (int64_t{128} << 20) / bytes_per_thread);
}

}  // namespace

Limit fma_limit(Isa isa, int threads) {
  const LimitLoops loops = loops_for(isa);
  const int64_t steps = threads == 1 ? 500'000 : 5'000'000;
  return {on_threads(threads, [=](int) { keep(loops.multiply_add(steps, 0.5F)); }),
          1.0 * loops.flops_per_step * steps * threads};
}

Limit read_limit(size_t bytes, int threads) {
  const LimitLoops loops = loops_for(available_isas().front());
  const int64_t count =
      std::max<int64_t>(1, bytes / sizeof(float) / threads / kReadStep) * kReadStep;
  const int64_t passes = passes_over(count * sizeof(float), threads);
  const Buffer buffer = Buffer::normal({count * threads + kPrefetchFloats}, 1);
  std::vector<Call> candidates;
  for (const int streams : {1, 2, 4, 8}) {
    for (const int64_t ahead : {int64_t{0}, kPrefetchFloats}) {
      candidates.push_back(on_threads(threads, [=](int thread) {
        for (int64_t pass = 0; pass < passes; ++pass) {
          keep(loops.read(buffer.data() + thread * count, count, streams, ahead));
        }
      }));
    }
  }
  const std::vector<double> seconds = best_seconds(candidates, 2e-3);
  return {candidates[std::ranges::min_element(seconds) - seconds.begin()],
          1.0 * sizeof(float) * count * threads * passes};
}

Limit copy_limit(size_t bytes, int threads) {
  const int64_t count = std::max<int64_t>(1, bytes / sizeof(float) / threads);
  const int64_t passes = passes_over(count * sizeof(float), threads);
  const Buffer from = Buffer::normal({threads, count}, 1);
  const Buffer to({threads, count});
  const auto copy = [=](int thread) {
    for (int64_t pass = 0; pass < passes; ++pass) {
      keep(std::memcpy(to.data() + thread * count, from.data() + thread * count,
                       count * sizeof(float)));
    }
  };
  return {on_threads(threads, copy), 1.0 * sizeof(float) * count * threads * passes};
}

}  // namespace softlane::measure
