// The three passes, for rows that each have a lane: very short rows, and rows on a middle axis.
// A line is one column of the tile.
#pragma once

#include <algorithm>

#include "ops/softmax/kernel/ahead.h"
#include "ops/softmax/kernel/normalizer.h"
#include "ops/softmax/kernel/terms.h"
#include "ops/softmax/kernels.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

class Across {
 public:
  static constexpr int kRows = kBatch * kLanes;

  // `rows` is a multiple of kLanes.
  Across(int64_t rows, int64_t width) : rows_(rows), width_(width) {}

  template <class ScoreAt>
  HWY_INLINE void find_maxima(ScoreAt& score_at, float* maxima) const {
    for_groups([&]<int vectors>(int64_t row) SOFTLANE_LAMBDA {
      Vec best[vectors];
      for_batch<vectors>([&](int k) SOFTLANE_LAMBDA { best[k] = splat(-kInfinity); });
      for (int64_t line = 0, width = width_; line < width; ++line) {
        for_batch<vectors>([&](int k) SOFTLANE_LAMBDA {
          best[k] = larger(score_at(line, row + k * kLanes), best[k]);
        });
      }
      for_batch<vectors>([&](int k) SOFTLANE_LAMBDA { store(best[k], maxima + row + k * kLanes); });
    });
  }

  template <Score score, bool log>
  HWY_NOINLINE void sum_terms(const Inputs& inputs, const Ahead& given_ahead, const float* maxima,
                              FloatLines kept, float* sums) const {
    const Inputs in = inputs;
    Ahead ahead = given_ahead;
    const int64_t width = width_;
    for_groups([&]<int vectors>(int64_t row) SOFTLANE_LAMBDA {
      // A group of one vector fills the batch with adjacent lines, or past the end with the last.
      const auto terms_from = [&](int64_t first, Batch& terms) SOFTLANE_LAMBDA {
        const auto line = [&](int k) {
          return k < vectors ? first : std::min(first + k, width - 1);
        };
        const auto at = [&](int k) { return row + int64_t{k % vectors} * kLanes; };
        ahead.fetch();
        make_terms<score, log>(
            [&](int k) SOFTLANE_LAMBDA {
              return exponent<score>(in, line(k), at(k), load(maxima + at(k)));
            },
            [&](int k, Vec value) SOFTLANE_LAMBDA { store(value, kept[line(k)] + at(k)); }, terms);
        for_batch([&](int k) SOFTLANE_LAMBDA {
          if (k >= vectors && first + k >= width) terms[k] = zero();
        });
      };
      Vec lanes[kSoftmaxSumLanes * vectors];
      sum_lanes<vectors>(terms_from, lanes);
      const int used = static_cast<int>(std::min<int64_t>(width, kSoftmaxSumLanes));
      for (int half = kSoftmaxSumLanes / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < std::min(half, used - half); ++lane) {
          add<vectors>(&lanes[(lane + half) * vectors], &lanes[lane * vectors]);
        }
      }
      for_batch<vectors>([&](int k) SOFTLANE_LAMBDA { store(lanes[k], sums + row + k * kLanes); });
    });
    if constexpr (log) sum_peaks(kept, sums);
  }

  template <bool log>
  HWY_NOINLINE void normalize(FloatLines kept, const float* sums, FloatLines out) const {
    for_groups([&]<int vectors>(int64_t row) SOFTLANE_LAMBDA {
      Normalizer<log> normalized[vectors];
      for_batch<vectors>([&](int k) SOFTLANE_LAMBDA {
        normalized[k] = Normalizer<log>::of(load(sums + row + k * kLanes));
      });
      for (int64_t line = 0, width = width_; line < width; ++line) {
        for_batch<vectors>([&](int k) SOFTLANE_LAMBDA {
          store(normalized[k](load(kept[line] + row + k * kLanes)), out[line] + row + k * kLanes);
        });
      }
    });
  }

 private:
  using Batch = Vec[kBatch];

  // Calls visit<vectors>(first_row) for each batch of vectors, then for each vector that is left.
  template <class Visit>
  HWY_INLINE void for_groups(const Visit& visit) const {
    const int64_t rows = rows_;
    int64_t row = 0;
    for (; row + kRows <= rows; row += kRows) visit.template operator()<kBatch>(row);
    for (; row < rows; row += kLanes) visit.template operator()<1>(row);
  }

  template <int count = kBatch>
  static HWY_INLINE void add(const Vec* terms, Vec* sums) {
    for_batch<count>([&](int k) SOFTLANE_LAMBDA { sums[k] = hn::Add(sums[k], terms[k]); });
  }

  // Each lane of the rows' sums takes `vectors` vectors of `lanes`.
  template <int vectors, class TermsFrom>
  HWY_INLINE void sum_lanes(const TermsFrom& terms_from, Vec* lanes) const {
    constexpr int kLinesAtOnce = kBatch / vectors;
    const int64_t width = width_;
    Batch terms;
    if (vectors == kBatch && width <= kSoftmaxSumLanes) {
      for (int64_t line = 0; line < width; ++line) {
        terms_from(line, terms);
        for_batch([&](int k) SOFTLANE_LAMBDA { lanes[line * vectors + k] = terms[k]; });
      }
      return;
    }
    CompensatedSum runs[kSoftmaxSumLanes * vectors];
    for (int64_t run = 0; run < width; run += kSoftmaxRun) {
      const int64_t run_end = std::min(run + kSoftmaxRun, width);
      for (int lane = 0; lane < kSoftmaxSumLanes; lane += kLinesAtOnce) {
        Batch run_sums = {zero(), zero(), zero(), zero()};
        for (int64_t first = run + lane; first < run_end; first += kSoftmaxStep) {
          Batch step_sums = {zero(), zero(), zero(), zero()};
          const int64_t end = std::min(first + kSoftmaxStep, width);
          for (int64_t line = first; line < end; line += kSoftmaxSumLanes) {
            terms_from(line, terms);
            add(terms, step_sums);
          }
          add(step_sums, run_sums);
        }
        if (width <= kSoftmaxRun) {
          for_batch([&](int k) SOFTLANE_LAMBDA { lanes[lane * vectors + k] = run_sums[k]; });
          continue;
        }
        for_batch([&](int k) SOFTLANE_LAMBDA {
          CompensatedSum& sum = runs[lane * vectors + k];
          if (run == 0) {
            sum = {run_sums[k], zero()};
          } else {
            sum.add(run_sums[k]);
          }
          lanes[lane * vectors + k] = sum.total();
        });
      }
    }
  }

  HWY_NOINLINE void sum_peaks(FloatLines exponents, float* sums) const {
    for (int64_t row = 0; row < rows_; row += kLanes) {
      IntVec peaks = hn::Zero(kInts);
#pragma GCC unroll 4
      for (int64_t line = 0; line < width_; ++line) {
        peaks = count_peaks(peaks, load(exponents[line] + row));
      }
      store(with_peaks(load(sums + row), hn::ConvertTo(kFloats, peaks)), sums + row);
    }
  }

  int64_t rows_;
  int64_t width_;
};

}  // namespace softmax
SOFTLANE_END_ISA
