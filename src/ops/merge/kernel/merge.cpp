#include "ops/merge/kernels.h"

#include <algorithm>

#include "simd/lines.h"
#include "simd/math.h"

SOFTLANE_BEGIN_ISA
namespace {

// A float for each row of a tile.
struct PerRow {
  explicit PerRow(float value) { std::fill_n(rows, kMergeMaxRows, value); }
  PerRow(const Tensor& lse, const MergeTile& tile) : PerRow(0) {
    const RowView view = tile.of(lse);
    read_floats(view.data, view.dtype, view.row_stride, rows, tile.rows);
  }

  // Replaces each vector v, which starts at row i, by change(v, i).
  template <class Change>
  HWY_INLINE void update(int64_t count, const Change& change) {
    for (int64_t i = 0; i < count; i += kLanes) store(change(load(rows + i), i), rows + i);
  }
  [[nodiscard]] HWY_INLINE Vec at(int64_t i) const { return load(rows + i); }

  HWY_ALIGN float rows[kMergeMaxRows];
};

// The parts' weights are the softmax of their log-sum-exps.
void merge(const MergeProblem& problem, const MergeTile& tile, float* spare) {
  const int64_t rows = tile.rows;
  PerRow maxima(kLowest);
  for (const Tensor& part : problem.lses) {
    const PerRow lses(part, tile);
    maxima.update(rows, [&](Vec best, int64_t i) SOFTLANE_LAMBDA {
      return hn::IfThenElse(hn::Gt(lses.at(i), best), lses.at(i), best);
    });
  }
  PerRow sums(0);
  for (const Tensor& part : problem.lses) {
    const PerRow lses(part, tile);
    sums.update(rows, [&](Vec sum, int64_t i) SOFTLANE_LAMBDA {
      return hn::Add(sum, exp(hn::Sub(lses.at(i), maxima.at(i))));
    });
  }

  const int64_t dim = problem.value_dim();
  const FloatLines totals{spare, round_up(dim, kLanes)};
  const FloatLines copy{totals[rows], totals.stride};
  std::fill_n(totals.data, rows * totals.stride, 0.0F);
  for (size_t part = 0; part < problem.outputs.size() && dim > 0; ++part) {
    const PerRow lses(problem.lses[part], tile);
    PerRow weights = lses;
    weights.update(rows, [&](Vec lse, int64_t i) SOFTLANE_LAMBDA {
      return hn::Div(exp(hn::Sub(lse, maxima.at(i))), sums.at(i));
    });
    const FloatLines values = whole_vector_lines(tile.of(problem.outputs[part]), rows, dim, copy);
    for (int64_t row = 0; row < rows; ++row) {
      if (lses.rows[row] == -kInfinity) continue;
      const Vec weight = splat(weights.rows[row]);
      for (int64_t i = 0; i < dim; i += kLanes) {
        store(hn::MulAdd(load(values[row] + i), weight, load(totals[row] + i)), totals[row] + i);
      }
    }
  }
  if (dim > 0) write_lines(totals, rows, dim, tile.of(problem.out));

  if (!present(problem.lse)) return;
  sums.update(rows,
              [&](Vec sum, int64_t i) SOFTLANE_LAMBDA { return hn::Add(maxima.at(i), log(sum)); });
  const RowView lse = tile.of(problem.lse);
  write_floats(sums.rows, lse.data, lse.dtype, lse.row_stride, rows);
}

constexpr MergeKernels kMergeKernels{merge};

}  // namespace
SOFTLANE_END_ISA

SOFTLANE_EXPORT_KERNELS(MergeKernels, kMergeKernels)
