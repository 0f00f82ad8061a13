// The three passes, for rows that run along the vectors. Rows are at least a vector wide, so a
// row's last vector can overlap the one before it instead of being partial.
#pragma once

#include <algorithm>

#include "ops/softmax/kernel/ahead.h"
#include "ops/softmax/kernel/normalizer.h"
#include "ops/softmax/kernel/terms.h"
#include "ops/softmax/kernels.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

class Along {
 public:
  Along(int64_t rows, int64_t width) : rows_(rows), width_(width) {}

  // maxima[row] = the largest of score_at(row, i).
  template <class ScoreAt>
  HWY_INLINE void find_maxima(ScoreAt& score_at, float* maxima) const {
    const int64_t last = width_ - kLanes;
    Partials partials;
    for_rows([&]<int vectors>(int64_t row) SOFTLANE_LAMBDA {
      Vec best = splat(-kInfinity);
      int64_t i = 0;
      if constexpr (vectors == kAnyCount) {
        Vec bests[kBatch] = {best, best, best, best};
        for (; i + (kBatch - 1) * kLanes <= last; i += kBatch * kLanes) {
          for_batch([&](int k) SOFTLANE_LAMBDA {
            bests[k] = larger(score_at(row, i + k * kLanes), bests[k]);
          });
        }
        best = larger(larger(bests[0], bests[1]), larger(bests[2], bests[3]));
        for (; i < last + kLanes; i += kLanes)
          best = larger(score_at(row, std::min(i, last)), best);
      } else {
        SOFTLANE_UNROLLED
        for (int k = 0; k < vectors; ++k) {
          best = larger(score_at(row, k + 1 < vectors ? k * kLanes : last), best);
        }
      }
      store(best, partials[row]);
    });
    reduce<kLanes>(partials, maxima, [](Vec a, Vec b) SOFTLANE_LAMBDA { return larger(a, b); });
  }

  // Sums each row's terms, and writes what the last pass needs to `kept`, which may be x.
  template <Score score, bool log>
  HWY_INLINE void sum_terms(const Inputs& in, Ahead& ahead, const float* maxima, FloatLines kept,
                            float* sums) const {
    if (width_ <= kSoftmaxBlock) return sum_block<score, log>(in, ahead, maxima, kept, sums);
    // A longer row is alone. Its last block comes first, as its tail may overlap the block before.
    HWY_ALIGN float block_sums[kSoftmaxMaxWholeWidth / kSoftmaxBlock][kLanes];
    const int64_t blocks = ceil_div(width_, kSoftmaxBlock);
    for (int64_t turn = 0; turn < blocks; ++turn) {
      const int64_t block = turn == 0 ? blocks - 1 : turn - 1;
      const int64_t first = block * kSoftmaxBlock;
      Along(1, std::min(kSoftmaxBlock, width_ - first))
          .sum_block<score, log>(in.from(first), ahead, maxima, {kept.data + first},
                                 block_sums[block]);
    }
    store(splat(join_block_sums(blocks, [&](int64_t block) { return block_sums[block][0]; })),
          sums);
  }

  // `out` may be `kept`.
  template <bool log>
  HWY_NOINLINE void normalize(FloatLines kept, const float* sums, FloatLines out) const {
    const int64_t last = width_ - kLanes;
    const Normalizers<log> normalizers(sums, rows_);
    for_rows([&]<int vectors>(int64_t row) SOFTLANE_LAMBDA {
      const Normalizer<log> normalized = normalizers[row];
      const float* from = kept[row];
      float* to = out[row];
      const auto write = [&](int64_t i)
                             SOFTLANE_LAMBDA { store(normalized(load(from + i)), to + i); };
      const Vec tail = normalized(load(from + last));
      if constexpr (vectors == kAnyCount) {
        int64_t i = 0;
        for (; i + (kBatch - 1) * kLanes <= last; i += kBatch * kLanes) {
          for_batch([&](int k) SOFTLANE_LAMBDA { write(i + k * kLanes); });
        }
        for (; i < last; i += kLanes) write(i);
      } else {
        SOFTLANE_UNROLLED
        for (int k = 0; k + 1 < vectors; ++k) write(k * kLanes);
      }
      store(tail, to + last);
    });
  }

 private:
  static constexpr int kParts = kSoftmaxSumLanes / kLanes;

  struct Partials {
    HWY_ALIGN float lanes[kSoftmaxMaxAlongRows][kSoftmaxSumLanes];
    float* operator[](int64_t row) { return lanes[row]; }
    FloatLines from(int64_t lane) { return {&lanes[0][lane], kSoftmaxSumLanes}; }
  };

  static constexpr int kAnyCount = 0;

  // Calls visit<vectors>(row) for each row. A loop over very few vectors would cost more than they.
  template <class Visit>
  HWY_INLINE void for_rows(const Visit& visit) const {
    const auto each = [&]<int vectors>() SOFTLANE_LAMBDA {
      for (int64_t row = 0, rows = rows_; row < rows; ++row)
        visit.template operator()<vectors>(row);
    };
    if (width_ <= kLanes) return each.template operator()<1>();
    if (width_ <= 2 * kLanes) return each.template operator()<2>();
    if (width_ <= 3 * kLanes) return each.template operator()<3>();
    each.template operator()<kAnyCount>();
  }

  // Joins each row's first `count` partials, a vector of rows at a time.
  template <int count, class Join>
  HWY_INLINE void reduce(Partials& partials, float* results, const Join& join) const {
    for (int64_t row = rows_, end = round_up(rows_, kLanes); row < end; ++row) {
      for (int i = 0; i < count; i += kLanes) store(zero(), partials[row] + i);
    }
    for (int64_t row = 0; row < rows_; row += kLanes) {
      Vec quads[4];
      for_batch([&](int k) SOFTLANE_LAMBDA {
        const auto quad = [&](int number) SOFTLANE_LAMBDA {
          return load_quads(
              kFloats, [&](int lane) { return partials[row + lane] + 4 * number; }, k);
        };
        if constexpr (count == 4) quads[k] = quad(0);
        if constexpr (count == 8) quads[k] = join(quad(0), quad(1));
        if constexpr (count == 16) quads[k] = join(join(quad(0), quad(2)), join(quad(1), quad(3)));
      });
      transpose_quads(quads);
      store(join(join(quads[0], quads[2]), join(quads[1], quads[3])), results + row);
    }
  }

  template <Score score, bool log>
  HWY_NOINLINE void sum_block(const Inputs& in, Ahead& ahead, const float* maxima, FloatLines kept,
                              float* sums) const {
    const int64_t steps_end = width_ - width_ % kSoftmaxStep;
    const int64_t vectors_end = width_ - width_ % kLanes;
    Partials partials;
    Partials tails;
    // The last, partial step is all there is of a short row, so it goes down the rows instead of
    // along them. Its tail comes first, while the elements that the tail overlaps still hold x.
    if (vectors_end < width_) {
      sum_column<score, log, true>(in, ahead, maxima, kept, width_ - kLanes, tails.from(0), false);
    }
    const int64_t end = steps_end < width_ ? std::max(width_, steps_end + kSoftmaxSumLanes) : 0;
    for (int64_t i = steps_end; i < end; i += kLanes) {
      const FloatLines lanes = partials.from(i % kSoftmaxSumLanes);
      const bool add = i >= steps_end + kSoftmaxSumLanes;
      if (i < vectors_end) {
        sum_column<score, log, false>(in, ahead, maxima, kept, i, lanes, add);
        continue;
      }
      for (int64_t row = 0, rows = rows_; row < rows; ++row) {
        const Vec terms = i < width_ ? load(tails[row]) : zero();
        store(add ? hn::Add(load(lanes[row]), terms) : terms, lanes[row]);
      }
    }
    if (steps_end > 0) sum_steps<score, log>(in, ahead, maxima, kept, partials);
    reduce<kSoftmaxSumLanes>(partials, sums,
                             [](Vec a, Vec b) SOFTLANE_LAMBDA { return hn::Add(a, b); });
    if constexpr (log) sum_peaks(kept, sums);
  }

  HWY_NOINLINE void sum_peaks(FloatLines exponents, float* sums) const {
    const int64_t last = width_ - kLanes;
    const Mask overlapped = hn::FirstN(kFloats, round_up(width_, kLanes) - width_);
    Partials partials;
    for_rows([&]<int vectors>(int64_t row) SOFTLANE_LAMBDA {
      const float* from = exponents[row];
      const int64_t end = vectors == kAnyCount ? last : (vectors - 1) * kLanes;
      IntVec peaks =
          count_peaks(hn::Zero(kInts), hn::IfThenElse(overlapped, splat(1), load(from + last)));
#pragma GCC unroll 4
      for (int64_t i = 0; i < end; i += kLanes) peaks = count_peaks(peaks, load(from + i));
      store(hn::ConvertTo(kFloats, peaks), partials[row]);
    });
    HWY_ALIGN float peaks[kSoftmaxMaxAlongRows];
    reduce<kLanes>(partials, peaks, [](Vec a, Vec b) SOFTLANE_LAMBDA { return hn::Add(a, b); });
    for (int64_t row = 0; row < rows_; row += kLanes) {
      store(with_peaks(load(sums + row), load(peaks + row)), sums + row);
    }
  }

  // The vector at column i of each row. Its terms are put in, or added to, `sums`.
  // A tail overlaps the vector before it: there it leaves x, and its own terms move down to lane 0.
  template <Score score, bool log, bool tail>
  HWY_NOINLINE void sum_column(const Inputs& inputs, Ahead& shared_ahead, const float* maxima,
                               FloatLines kept, int64_t i, FloatLines sums, bool add) const {
    const Inputs in = inputs;
    Ahead ahead = shared_ahead;
    const int count = static_cast<int>(width_ % kLanes);
    const Mask overlapped = hn::FirstN(kFloats, kLanes - count);
    const Mask used = hn::FirstN(kFloats, count);
    const auto down = hn::IndicesFromVec(
        kFloats, hn::And(hn::Iota(kInts, kLanes - count), hn::Set(kInts, kLanes - 1)));
    // With a step of 0, one row fills the batch.
    const auto sum_batches = [&](int64_t row, int64_t end, int64_t step) SOFTLANE_LAMBDA {
      for (; row < end; row += step == 0 ? 1 : kBatch) {
        if constexpr (!tail) ahead.fetch();
        const Inputs batch = in.lines(row, step);
        const FloatLines to{kept[row] + i, kept.stride * step};
        const FloatLines partial{sums[row], kSoftmaxSumLanes * step};
        Vec terms[kBatch];
        make_terms<score, log>(
            [&](int k) SOFTLANE_LAMBDA {
              return exponent<score>(batch, k, i, splat(maxima[row + k * step]));
            },
            [&](int k, Vec value) SOFTLANE_LAMBDA {
              store(tail ? hn::IfThenElse(overlapped, load(batch.x[k] + i), value) : value, to[k]);
            },
            terms);
        if constexpr (tail) {
          for_batch([&](int k) SOFTLANE_LAMBDA {
            terms[k] = hn::IfThenElseZero(used, hn::TableLookupLanes(terms[k], down));
          });
        } else if (add) {
          for_batch([&](int k) SOFTLANE_LAMBDA { terms[k] = hn::Add(load(partial[k]), terms[k]); });
        }
        for_batch([&](int k) SOFTLANE_LAMBDA { store(terms[k], partial[k]); });
      }
    };
    const int64_t batched = rows_ - rows_ % kBatch;
    sum_batches(0, batched, 1);
    sum_batches(batched, rows_, 0);
    shared_ahead = ahead;
  }

  // The whole steps, a row at a time. `partials` comes with the sums of the partial step, if any.
  template <Score score, bool log>
  HWY_NOINLINE void sum_steps(const Inputs& inputs, Ahead& shared_ahead, const float* maxima,
                              FloatLines kept, Partials& partials) const {
    const Inputs in = inputs;
    Ahead ahead = shared_ahead;
    const int64_t end = width_ - width_ % kSoftmaxStep;
    // The steps' sums are joined afterwards: here that would take registers that the terms need.
    HWY_ALIGN float step_sums[kSoftmaxBlock / kSoftmaxStep * kSoftmaxSumLanes];
    const int64_t rows_at_once = kSoftmaxBlock / end;
    for (int64_t first = 0; first < rows_; first += rows_at_once) {
      const int64_t end_row = std::min(first + rows_at_once, rows_);
      float* sum = step_sums;
      for (int64_t row = first; row < end_row; ++row) {
        const Vec maximum = splat(maxima[row]);
        float* to = kept[row];
        for (int64_t step = 0; step < end; step += kSoftmaxStep) {
          SOFTLANE_UNROLLED
          for (int part = 0; part < kParts; ++part, sum += kLanes) {
            const int64_t i = step + part * kLanes;
            ahead.fetch();
            Vec terms[kBatch];
            make_terms<score, log>(
                [&](int k) SOFTLANE_LAMBDA {
                  return exponent<score>(in, row, i + k * kSoftmaxSumLanes, maximum);
                },
                [&](int k, Vec value)
                    SOFTLANE_LAMBDA { store(value, to + i + k * kSoftmaxSumLanes); },
                terms);
            store(hn::Add(hn::Add(hn::Add(terms[0], terms[1]), terms[2]), terms[3]), sum);
          }
        }
      }
      join_steps({step_sums, kSoftmaxSumLanes}, {partials[first], kSoftmaxSumLanes},
                 end_row - first);
    }
    shared_ahead = ahead;
  }

  // A loop over the last run's few steps would cost more than they.
  HWY_NOINLINE void join_steps(FloatLines steps, FloatLines partials, int64_t rows) const {
    const int64_t loose = width_ % kSoftmaxRun / kSoftmaxStep;
    if (loose == 0) join_runs<0>(steps, partials, rows);
    if (loose == 1) join_runs<1>(steps, partials, rows);
    if (loose == 2) join_runs<2>(steps, partials, rows);
    if (loose == 3) join_runs<3>(steps, partials, rows);
  }

  template <int loose>
  HWY_INLINE void join_runs(FloatLines steps, FloatLines partials, int64_t rows) const {
    constexpr int kSteps = kSoftmaxRun / kSoftmaxStep;
    static_assert(kSteps == 4);
    const int64_t in_runs = width_ / kSoftmaxRun * kSteps;
    const bool has_rest = width_ % kSoftmaxStep != 0;
    for (int64_t row = 0; row < rows; ++row, steps.data = steps[in_runs + loose]) {
      SOFTLANE_UNROLLED
      for (int lane = 0; lane < kSoftmaxSumLanes; lane += kLanes) {
        const auto run = [&](int64_t first, int count) SOFTLANE_LAMBDA {
          Vec sum = count > 0 ? load(steps[first] + lane) : zero();
          for (int i = 1; i < count; ++i) sum = hn::Add(sum, load(steps[first + i] + lane));
          return sum;
        };
        Vec total = run(in_runs, loose);
        if (has_rest) total = hn::Add(total, load(partials[row] + lane));
        if (in_runs > 0) {
          CompensatedSum sum{run(0, kSteps), zero()};
          for (int64_t i = kSteps; i < in_runs; i += kSteps) sum.add(run(i, kSteps));
          if (loose > 0 || has_rest) sum.add(total);
          total = sum.total();
        }
        store(total, partials[row] + lane);
      }
    }
  }

  int64_t rows_;
  int64_t width_;
};

}  // namespace softmax
SOFTLANE_END_ISA
