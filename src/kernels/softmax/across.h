// The three passes, for rows that each have a lane: very short rows, and rows on a middle axis.
// A line is one column of the tile, and is a batch of vectors long.
#pragma once

#include <algorithm>

#include "kernels/softmax/ahead.h"
#include "kernels/softmax/softmax.h"
#include "kernels/softmax/terms.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

class Across {
 public:
  static constexpr int kRows = kBatch * kLanes;

  explicit Across(int64_t width) : width_(width) {}

  template <class ScoreAt>
  HWY_INLINE void find_maxima(ScoreAt& score_at, float* maxima) const {
    Vec best[kBatch];
    for_batch([&](int k) SOFTLANE_LAMBDA { best[k] = splat(-kInfinity); });
    for (int64_t line = 0, width = width_; line < width; ++line) {
      for_batch([&](int k)
                    SOFTLANE_LAMBDA { best[k] = larger(score_at(line, k * kLanes), best[k]); });
    }
    for_batch([&](int k) SOFTLANE_LAMBDA { store(best[k], maxima + k * kLanes); });
  }

  template <Score score, bool log>
  HWY_NOINLINE void sum_terms(const Inputs& inputs, Ahead ahead, const float* maxima,
                              FloatLines kept, float* sums) const {
    const Inputs in = inputs;
    const int64_t width = width_;
    const int used = static_cast<int>(std::min<int64_t>(width, kSoftmaxSumLanes));
    CompensatedSum partials[kSoftmaxSumLanes][kBatch];
    for (int64_t run = 0; run < width; run += kSoftmaxRun) {
      const int64_t run_end = std::min(run + kSoftmaxRun, width);
      for (int lane = 0; lane < used; ++lane) {
        Vec run_sums[kBatch] = {zero(), zero(), zero(), zero()};
        for (int64_t first = run + lane; first < run_end; first += kSoftmaxStep) {
          Vec step_sums[kBatch] = {zero(), zero(), zero(), zero()};
          const int64_t end = std::min(first + kSoftmaxStep, width);
          for (int64_t line = first; line < end; line += kSoftmaxSumLanes) {
            ahead.fetch();
            Vec terms[kBatch];
            make_terms<score, log>(
                [&](int k) SOFTLANE_LAMBDA {
                  return exponent<score>(in, line, k * kLanes, load(maxima + k * kLanes));
                },
                [&](int k, Vec value) SOFTLANE_LAMBDA { store(value, kept[line] + k * kLanes); },
                terms);
            for_batch([&](int k)
                          SOFTLANE_LAMBDA { step_sums[k] = hn::Add(step_sums[k], terms[k]); });
          }
          for_batch([&](int k)
                        SOFTLANE_LAMBDA { run_sums[k] = hn::Add(run_sums[k], step_sums[k]); });
        }
        if (run == 0) {
          for_batch([&](int k) SOFTLANE_LAMBDA { partials[lane][k] = {run_sums[k], zero()}; });
        } else {
          for_batch([&](int k) SOFTLANE_LAMBDA { partials[lane][k].add(run_sums[k]); });
        }
      }
    }
    for (int lane = 0; lane < used && width > kSoftmaxRun; ++lane) {
      for (CompensatedSum& partial : partials[lane]) partial.sum = partial.total();
    }
    for (int half = kSoftmaxSumLanes / 2; half > 0; half /= 2) {
      for (int lane = 0; lane < std::min(half, used - half); ++lane) {
        for_batch([&](int k) SOFTLANE_LAMBDA {
          partials[lane][k].sum = hn::Add(partials[lane][k].sum, partials[lane + half][k].sum);
        });
      }
    }
    for_batch([&](int k) SOFTLANE_LAMBDA { store(partials[0][k].sum, sums + k * kLanes); });
  }

  template <bool log>
  HWY_NOINLINE void normalize(FloatLines kept, const float* sums, FloatLines out) const {
    Vec normalizers[kBatch];
    for_batch([&](int k)
                  SOFTLANE_LAMBDA { normalizers[k] = normalizer<log>(load(sums + k * kLanes)); });
    for (int64_t line = 0, width = width_; line < width; ++line) {
      for_batch([&](int k) SOFTLANE_LAMBDA {
        store(normalized<log>(load(kept[line] + k * kLanes), normalizers[k]),
              out[line] + k * kLanes);
      });
    }
  }

 private:
  int64_t width_;
};

}  // namespace softmax
SOFTLANE_END_ISA
