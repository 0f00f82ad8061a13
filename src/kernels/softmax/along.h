// The three passes, for rows that run along the vectors. Rows are at least a vector wide, so a
// row's last vector can overlap the one before it instead of being partial.
#pragma once

#include <algorithm>

#include "kernels/softmax/softmax.h"
#include "kernels/softmax/terms.h"

SOFTLANE_BEGIN_ISA
namespace softmax {

class Along {
 public:
  Along(int64_t rows, int64_t width) : rows_(rows), width_(width) {}

  // maxima[row] = the largest of score_at(row, i).
  template <class ScoreAt>
  HWY_INLINE void find_maxima(const ScoreAt& score_at, float* maxima) const {
    const int64_t width = width_;
    Partials partials;
    in_groups([&]<int rows>(int64_t row) SOFTLANE_LAMBDA {
      constexpr int kRun = kBatch / rows * kLanes;
      Vec best[kBatch];
      for_batch([&](int k) SOFTLANE_LAMBDA { best[k] = splat(-kInfinity); });
      const auto visit = [&](int k, int64_t i) SOFTLANE_LAMBDA {
        best[k] = larger(score_at(row + k % rows, i), best[k]);
      };
      int64_t i = 0;
      for (; i + kRun <= width; i += kRun) {
        for_batch([&](int k) SOFTLANE_LAMBDA { visit(k, i + k / rows * kLanes); });
      }
      if (i < width) {
        for_batch([&](int k) SOFTLANE_LAMBDA {
          visit(k, std::min(i + k / rows * kLanes, width - kLanes));
        });
      }
      if constexpr (rows == 1) best[0] = larger(larger(best[0], best[1]), larger(best[2], best[3]));
      for (int k = 0; k < rows; ++k) store(best[k], partials[row + k]);
    });
    reduce<kLanes>(partials, maxima, [](Vec a, Vec b) SOFTLANE_LAMBDA { return larger(a, b); });
  }

  // Sums each row's terms, and writes what the last pass needs to `kept`, which may be x.
  template <Score score, bool log>
  HWY_NOINLINE void sum_terms(const Inputs& inputs, const float* maxima, FloatLines kept,
                              float* sums) const {
    const Inputs in = inputs;
    Partials partials;
    Partials lost;
    Partials tails;
    if (width_ % kLanes != 0) make_tails<score, log>(in, maxima, kept, tails);
    if (width_ >= kSoftmaxStep) sum_steps<score, log>(in, maxima, kept, partials, lost);
    if (width_ % kSoftmaxStep != 0) sum_rest<score, log>(in, maxima, kept, tails, partials, lost);
    reduce<kSoftmaxSumLanes>(partials, sums,
                             [](Vec a, Vec b) SOFTLANE_LAMBDA { return hn::Add(a, b); });
  }

  // `out` may be `kept`.
  template <bool log>
  HWY_NOINLINE void normalize(FloatLines kept, const float* sums, FloatLines out) const {
    const int64_t last = width_ - kLanes;
    HWY_ALIGN float factors[kSoftmaxMaxTileRows];
    HWY_ALIGN float leasts[kSoftmaxMaxTileRows];
    for (int64_t row = 0; row < rows_; row += kLanes) {
      const auto normalizer = Normalizer<log>::of(load(sums + row));
      store(normalizer.factor, factors + row);
      store(normalizer.least, leasts + row);
    }
    for (int64_t row = 0, rows = rows_; row < rows; ++row) {
      const Normalizer<log> normalizer{splat(factors[row]), splat(leasts[row])};
      const float* from = kept[row];
      float* to = out[row];
      const Vec tail = normalizer(load(from + last));
      int64_t i = 0;
      for (; i + (kBatch - 1) * kLanes < last; i += kBatch * kLanes) {
        for_batch([&](int k) SOFTLANE_LAMBDA {
          store(normalizer(load(from + i + k * kLanes)), to + i + k * kLanes);
        });
      }
      for (; i < last; i += kLanes) store(normalizer(load(from + i)), to + i);
      store(tail, to + last);
    }
  }

 private:
  static constexpr int kParts = kSoftmaxSumLanes / kLanes;

  struct Partials {
    HWY_ALIGN float lanes[kSoftmaxMaxTileRows][kSoftmaxSumLanes];
    float* operator[](int64_t row) { return lanes[row]; }
  };

  // Calls visit<kBatch>(row) for whole batches of rows, then visit<1>(row) for the others.
  template <class Visit>
  HWY_INLINE void in_groups(const Visit& visit) const {
    const int64_t rows = rows_;
    int64_t row = 0;
    for (; row + kBatch <= rows; row += kBatch) visit.template operator()<kBatch>(row);
    for (; row < rows; ++row) visit.template operator()<1>(row);
  }

  // Calls visit(rows) for batches of rows. The last batch is filled by repeating a row.
  template <class Visit>
  HWY_INLINE void in_batches(const Visit& visit) const {
    for (int64_t row = 0, last = rows_ - 1; row <= last; row += kBatch) {
      const int64_t rows[kBatch] = {row, std::min(row + 1, last), std::min(row + 2, last),
                                    std::min(row + 3, last)};
      visit(rows);
    }
  }

  // Joins each row's first `count` partials, a vector of rows at a time. Lanes past the last row
  // repeat it.
  template <int count, class Join>
  HWY_INLINE void reduce(Partials& partials, float* results, const Join& join) const {
    for (int64_t row = rows_; row % kLanes != 0; ++row) {
      for (int i = 0; i < count; i += kLanes)
        store(load(partials[rows_ - 1] + i), partials[row] + i);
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

  // The terms past each row's last whole vector, moved down to the lanes that sum them. This comes
  // first, while the elements that it overlaps still hold x, and it leaves x in them.
  template <Score score, bool log>
  HWY_INLINE void make_tails(const Inputs& in, const float* maxima, FloatLines kept,
                             Partials& tails) const {
    const int64_t last = width_ - kLanes;
    const int count = static_cast<int>(width_ % kLanes);
    const Mask overlapped = hn::FirstN(kFloats, kLanes - count);
    const Mask used = hn::FirstN(kFloats, count);
    const auto down = hn::IndicesFromVec(
        kFloats, hn::And(hn::Iota(kInts, kLanes - count), hn::Set(kInts, kLanes - 1)));
    in_batches([&](const int64_t(&rows)[kBatch]) SOFTLANE_LAMBDA {
      Vec terms[kBatch];
      make_terms<score, log>(
          [&](int k) SOFTLANE_LAMBDA {
            return exponent<score>(in, rows[k], last, splat(maxima[rows[k]]));
          },
          [&](int k, Vec value) SOFTLANE_LAMBDA {
            store(hn::IfThenElse(overlapped, load(in.x[rows[k]] + last), value),
                  kept[rows[k]] + last);
          },
          terms);
      for_batch([&](int k) SOFTLANE_LAMBDA {
        store(hn::IfThenElseZero(used, hn::TableLookupLanes(terms[k], down)), tails[rows[k]]);
      });
    });
  }

  // The whole steps, a row at a time.
  template <Score score, bool log>
  HWY_INLINE void sum_steps(const Inputs& in, const float* maxima, FloatLines kept,
                            Partials& partials, Partials& lost) const {
    const int64_t end = width_ - width_ % kSoftmaxStep;
    const bool is_all = end == width_;
    for (int64_t row = 0, rows = rows_; row < rows; ++row) {
      const Vec maximum = splat(maxima[row]);
      float* to = kept[row];
      CompensatedSum sums[kParts];
      for (CompensatedSum& sum : sums) sum = {zero(), zero()};
      for (int64_t step = 0; step < end; step += kSoftmaxStep) {
        SOFTLANE_UNROLLED
        for (int part = 0; part < kParts; ++part) {
          const int64_t i = step + part * kLanes;
          Vec terms[kBatch];
          make_terms<score, log>(
              [&](int k) SOFTLANE_LAMBDA {
                return exponent<score>(in, row, i + k * kSoftmaxSumLanes, maximum);
              },
              [&](int k, Vec value)
                  SOFTLANE_LAMBDA { store(value, to + i + k * kSoftmaxSumLanes); },
              terms);
          sums[part].add(hn::Add(hn::Add(hn::Add(terms[0], terms[1]), terms[2]), terms[3]));
        }
      }
      SOFTLANE_UNROLLED
      for (int part = 0; part < kParts; ++part) {
        store(is_all ? sums[part].total() : sums[part].sum, partials[row] + part * kLanes);
        store(sums[part].lost, lost[row] + part * kLanes);
      }
    }
  }

  // The last, partial step, which is all there is of a short row: a batch of rows at a time.
  template <Score score, bool log>
  HWY_INLINE void sum_rest(const Inputs& in, const float* maxima, FloatLines kept, Partials& tails,
                           Partials& partials, Partials& lost) const {
    const int64_t width = width_;
    const int64_t begin = width - width % kSoftmaxStep;
    in_batches([&](const int64_t(&rows)[kBatch]) SOFTLANE_LAMBDA {
      for (int lane = 0; lane < kSoftmaxSumLanes; lane += kLanes) {
        Vec sums[kBatch] = {zero(), zero(), zero(), zero()};
        int64_t i = begin + lane;
        for (; i + kLanes <= width; i += kSoftmaxSumLanes) {
          Vec terms[kBatch];
          make_terms<score, log>(
              [&](int k) SOFTLANE_LAMBDA {
                return exponent<score>(in, rows[k], i, splat(maxima[rows[k]]));
              },
              [&](int k, Vec value) SOFTLANE_LAMBDA { store(value, kept[rows[k]] + i); }, terms);
          for_batch([&](int k) SOFTLANE_LAMBDA { sums[k] = hn::Add(sums[k], terms[k]); });
        }
        if (i < width) {
          for_batch([&](int k)
                        SOFTLANE_LAMBDA { sums[k] = hn::Add(sums[k], load(tails[rows[k]])); });
        }
        if (begin > 0) {
          for_batch([&](int k) SOFTLANE_LAMBDA {
            CompensatedSum sum{load(partials[rows[k]] + lane), load(lost[rows[k]] + lane)};
            sum.add(sums[k]);
            sums[k] = sum.total();
          });
        }
        for_batch([&](int k) SOFTLANE_LAMBDA { store(sums[k], partials[rows[k]] + lane); });
      }
    });
  }

  int64_t rows_;
  int64_t width_;
};

}  // namespace softmax
SOFTLANE_END_ISA
