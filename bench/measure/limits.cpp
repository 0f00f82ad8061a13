#include "measure/limits.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "core/isa.h"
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

template <class Work>
void on_threads(int threads, const Work& work) {
  std::vector<std::thread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
  work(0);
  for (std::thread& other : others) other.join();
}

// Several threads go over a small buffer many times, or starting them would be what is timed.
int64_t passes_over(int64_t bytes_per_thread, int threads) {
  return threads == 1 ? 1 : std::max<int64_t>(1, (int64_t{128} << 20) / bytes_per_thread);
}

int64_t floats_per_thread(size_t bytes, int threads) {
  return std::max<int64_t>(1, bytes / sizeof(float) / threads / kReadStep) * kReadStep;
}

Limit best_read(const std::function<const void*()>& next, int64_t count, int threads,
                int64_t passes) {
  const LimitLoops loops = loops_for(available_isas().front());
  std::vector<Call> candidates;
  for (const int streams : {1, 2, 4, 8}) {
    for (const int64_t ahead : {int64_t{0}, kPrefetchFloats}) {
      candidates.emplace_back([=] {
        const auto* data = static_cast<const float*>(next());
        on_threads(threads, [&](int thread) {
          for (int64_t pass = 0; pass < passes; ++pass) {
            keep(loops.read(data + thread * count, count, streams, ahead));
          }
        });
      });
    }
  }
  const std::vector<double> seconds = best_seconds(candidates, 2e-3);
  return {candidates[std::ranges::min_element(seconds) - seconds.begin()],
          1.0 * sizeof(float) * count * threads * passes};
}

}  // namespace

Limit fma_limit(Isa isa, int threads) {
  const LimitLoops loops = loops_for(isa);
  const int64_t steps = threads == 1 ? 500'000 : 5'000'000;
  return {[=] { on_threads(threads, [&](int) { keep(loops.multiply_add(steps, 0.5F)); }); },
          1.0 * loops.flops_per_step * steps * threads};
}

Limit read_limit(size_t bytes, int threads) {
  const int64_t count = floats_per_thread(bytes, threads);
  const Buffer buffer = Buffer::normal({count * threads + kPrefetchFloats}, 1);
  return best_read([buffer] { return buffer.data(); }, count, threads,
                   passes_over(count * sizeof(float), threads));
}

Limit read_limit(const std::function<const void*()>& next, size_t bytes, int threads) {
  return best_read(next, floats_per_thread(bytes, threads), threads, 1);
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
  return {[=] { on_threads(threads, copy); }, 1.0 * sizeof(float) * count * threads * passes};
}

RateFigures time_rate(const Rate& rate, Isa isa, double seconds) {
  const auto bytes = static_cast<size_t>(rate.amount);
  const Limit limit = rate.limit                   ? *rate.limit
                      : rate.bound == Bound::kFma  ? fma_limit(isa, rate.threads)
                      : rate.bound == Bound::kRead ? read_limit(bytes, rate.threads)
                                                   : copy_limit(bytes, rate.threads);
  const std::vector<double> best = best_seconds({rate.run, limit.run}, seconds);
  return {best[0], rate.amount / best[0], limit.amount / best[1]};
}

}  // namespace softlane::measure
