// The three passes, for rows that each have a lane: very short rows, and rows on a middle axis.
// A line is one column of the tile, and is a batch of vectors long.
#pragma once

#include <algorithm>

#include "kernels/softmax/softmax.h"
#include "kernels/softmax/terms.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

class Across {
 public:
  static constexpr int kRows = kBatch * kLanes;

  explicit Across(int64_t width) : width_(width) {}

  template <class ScoreAt>
  HWY_INLINE void find_maxima(const ScoreAt& score_at, float* maxima) const {
    Vec best[kBatch];
    for_batch([&](int k) SOFTLANE_LAMBDA { best[k] = splat(-kInfinity); });
    for (int64_t line = 0, width = width_; line < width; ++line) {
      for_batch([&](int k)
                    SOFTLANE_LAMBDA { best[k] = larger(score_at(line, k * kLanes), best[k]); });
    }
    for_batch([&](int k) SOFTLANE_LAMBDA { store(best[k], maxima + k * kLanes); });
  }

  template <Score score, bool log>
  HWY_NOINLINE void sum_terms(const Inputs& inputs, const float* maxima, FloatLines kept,
                              float* sums) const {
    const Inputs in = inputs;
    const int64_t width = width_;
    const int used = static_cast<int>(std::min<int64_t>(width, kSoftmaxSumLanes));
    CompensatedSum partials[kSoftmaxSumLanes][kBatch];
    for (int64_t step = 0; step < width; step += kSoftmaxStep) {
      const int64_t end = std::min(step + kSoftmaxStep, width);
      for (int lane = 0; lane < used; ++lane) {
        Vec chain[kBatch] = {zero(), zero(), zero(), zero()};
        for (int64_t line = step + lane; line < end; line += kSoftmaxSumLanes) {
          Vec terms[kBatch];
          make_terms<score, log>(
              [&](int k) SOFTLANE_LAMBDA {
                return exponent<score>(in, line, k * kLanes, load(maxima + k * kLanes));
              },
              [&](int k, Vec value) SOFTLANE_LAMBDA { store(value, kept[line] + k * kLanes); },
              terms);
          for_batch([&](int k) SOFTLANE_LAMBDA { chain[k] = hn::Add(chain[k], terms[k]); });
        }
        if (step == 0) {
          for_batch([&](int k) SOFTLANE_LAMBDA { partials[lane][k] = {chain[k], zero()}; });
        } else {
          for_batch([&](int k) SOFTLANE_LAMBDA { partials[lane][k].add(chain[k]); });
        }
      }
    }
    for (int lane = 0; lane < used && width > kSoftmaxStep; ++lane) {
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
    Normalizer<log> normalizers[kBatch];
    for_batch([&](int k) SOFTLANE_LAMBDA {
      normalizers[k] = Normalizer<log>::of(load(sums + k * kLanes));
    });
    for (int64_t line = 0, width = width_; line < width; ++line) {
      for_batch([&](int k) SOFTLANE_LAMBDA {
        store(normalizers[k](load(kept[line] + k * kLanes)), out[line] + k * kLanes);
      });
    }
  }

 private:
  int64_t width_;
};

}  // namespace softmax
SOFTLANE_END_ISA
