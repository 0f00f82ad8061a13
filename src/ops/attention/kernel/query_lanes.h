// The panel for many rows (prefill): one query in each lane, so the products are K Q^T and V^T P^T.
// K and V are read by broadcast, which takes any head size without a tail, and the softmax runs
// down the keys with no step across lanes.
#pragma once

#include "ops/attention/kernel/panel_product.h"
#include "ops/attention/kernel/scratch.h"
#include "simd/transpose.h"

SOFTLANE_BEGIN_ISA

class QueryLanes : public PanelState {
 public:
  static constexpr int kKeyStep = 4;
  static constexpr int kPerTask = kMaxPanels;
  static constexpr bool kJoinsHeads = false;

  // How many of the rows left the next panel takes. Two panels of 2 vectors beat 3 and 1.
  static int rows_to_take(int left) {
    return ceil_div(left, kLanes) == kPanelVectors + 1 ? 2 * kLanes : std::min(left, kPanelRows);
  }
  static int64_t prefetch_steps(const AttentionProblem& problem, int /*rows*/) {
    return (kBlockKeys * ceil_div(problem.dim, kDepthStep) + problem.value_dim) /
           tile_rows(kPanelVectors);
  }

  void load_queries(const AttentionProblem& problem, const Scratch& scratch, int panel) {
    const int64_t width = round_up(problem.dim, 4);
    queries = scratch.queries + panel * kPanelRows * width;
    outputs = scratch.outputs + panel * kPanelRows * scratch.value_width;
    const Tensor& q = problem.q;
    const float* starts[kPanelRows];
    starts[0] = nullptr;  // for compilers that cannot see that a panel has a row
    rows.locate(q, starts);
    if (q.dtype != SOFTLANE_F32 || q.strides[3] != 1 || problem.dim < 4) {
      for (int row = 0; row < rows.count(); ++row) {
        float* copy = scratch.key_copy + row * width;
        read_floats(starts[row], q.dtype, q.strides[3], copy, problem.dim);
        starts[row] = copy;
      }
    }
    std::fill(starts + rows.count(), starts + kPanelRows, starts[0]);
    const Vec scale = splat(static_cast<float>(problem.scale));
    float* const packed = queries;
    for_each_quad(starts, problem.dim, [=](const auto& lanes, int row, int64_t i) SOFTLANE_LAMBDA {
      Vec columns[4];
      load_columns(lanes, columns);
      for (int c = 0; c < 4; ++c)
        store(hn::Mul(columns[c], scale), packed + (i + c) * kPanelRows + row);
    });
  }

  void reset(const Scratch& /*scratch*/) {
    reset_softmax();
    summed_width_ = 0;
  }

  [[nodiscard]] float* score_at(int row, int key) const { return scores + key * kPanelRows + row; }
  [[nodiscard]] float& output_at(int row, int64_t i, const Scratch& /*scratch*/) const {
    return outputs[i * kPanelRows + row];
  }

  // The vector that lines up with the scores at (row, key), from an array with an element for each
  // row, or for each key.
  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_rows(D d, const T* values, int row) {
    return hn::LoadU(d, values + row);
  }
  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_keys(D d, const T* values, int key) {
    return hn::Set(d, values[key]);
  }

  // Replaces each vector of scores by change(scores, row, key).
  template <class Change>
  HWY_INLINE void transform(KeyRange range, const Change& change) const {
    const int count = rows.count();
    float* const first = scores;
    for (int row = 0; row < count; row += kLanes) {
      for (int key = range.begin; key < range.end; ++key) {
        float* at = first + key * kPanelRows + row;
        store(change(load(at), row, key), at);
      }
    }
  }

  // `bias` has the block's floats for each row.
  void add_bias(KeyRange range, const float* const* bias) const {
    const float* starts[kPanelRows] = {};
    for (int row = 0; row < round_up(rows.count(), kLanes); ++row)
      starts[row] = bias[row] + range.begin;
    float* const first = score_at(0, range.begin);
    for_each_quad(starts, range.count(),
                  [=](const auto& lanes, int row, int64_t i) SOFTLANE_LAMBDA {
                    Vec columns[4];
                    load_columns(lanes, columns);
                    for (int c = 0; c < 4; ++c) {
                      float* at = first + (i + c) * kPanelRows + row;
                      store(hn::Add(load(at), columns[c]), at);
                    }
                  });
  }

  void score(StoredBlock& keys, KeyRange range, int panels, const Scratch& /*scratch*/,
             Prefetcher& prefetcher) const {
    // A tile reads along its keys, so four of them fit in the cache however far apart they are.
    const StoredBlock::Matrix k =
        keys.matrix(range.begin, tile_rows(kPanelVectors) > 4 ? panels : 1);
    if (keys.width() == 0) std::fill(score_at(0, range.begin), score_at(0, range.end), 0.0F);
    for (int64_t first = 0; first < keys.width(); first += kDepthStep) {
      multiply<false>({k.data + first, k.stride, range.count(),
                       std::min<int64_t>(kDepthStep, keys.width() - first),
                       queries + first * kPanelRows, score_at(0, range.begin), nullptr, first > 0},
                      prefetcher);
    }
  }

  // Turns scores into exp(score - max). Key j goes to sum j % 4, as in every layout.
  HWY_NOINLINE void softmax(KeyRange range) {
    with_vectors([&]<int vectors>() SOFTLANE_LAMBDA { raise_maxima<vectors>(range); });
    for (int row = 0; row < rows.count(); row += kLanes) {
      const Vec top = load(max + row);
      Vec sums[4] = {zero(), zero(), zero(), zero()};
      for (float *at = score_at(row, range.begin), *end = score_at(row, range.end); at != end;
           at += 4 * kPanelRows) {
        Vec weights[4];
        for (int i = 0; i < 4; ++i) weights[i] = hn::Sub(top, load(at + i * kPanelRows));
        exp_of_minus(weights);
        for (int i = 0; i < 4; ++i) {
          store(weights[i], at + i * kPanelRows);
          sums[i] = hn::Add(sums[i], weights[i]);
        }
      }
      add_to_sum(row, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
    }
  }

  void add_values(StoredBlock& values, KeyRange range, int panels, const Scratch& /*scratch*/,
                  Prefetcher& prefetcher) {
    const StoredBlock::Matrix v = values.matrix(range.begin, panels);
    multiply<true>({v.data, v.stride, values.width(), range.count(), score_at(0, range.begin),
                    outputs, rescale, summed_width_ > 0},
                   prefetcher);
    summed_width_ = values.width();
  }

  // Writes `width` outputs of each row, kLanes or more, times its factor. `starts` has room for a
  // whole panel.
  void export_rows(const float* factors, float** starts, int64_t width,
                   const Scratch& scratch) const {
    std::fill(starts + rows.count(), starts + kPanelRows, scratch.row);
    if (summed_width_ < width) {
      std::fill(outputs + summed_width_ * kPanelRows, outputs + width * kPanelRows, 0.0F);
    }
    const float* const sums = outputs;
    for_each_quad(starts, width, [=](const auto& lanes, int row, int64_t i) SOFTLANE_LAMBDA {
      const Vec factor = load(factors + row);
      Vec columns[4];
      for (int c = 0; c < 4; ++c)
        columns[c] = scale_output(load(sums + (i + c) * kPanelRows + row), factor);
      store_columns(columns, lanes);
    });
  }

 private:
  // Calls visit(lanes, row, i) for each vector of rows and each four of `width` columns, where
  // lanes(r) points to column i of row `row` + r. The last four overlap those before.
  template <class T, class Visit>
  HWY_INLINE void for_each_quad(T* const* starts, int64_t width, const Visit& visit) const {
    for (int row = 0, count = rows.count(); row < count; row += kLanes) {
      T* held[kLanes];  // a copy that no store can alias, and that so stays in registers
      for (int lane = 0; lane < kLanes; ++lane) held[lane] = starts[row + lane];
      const auto visit_at = [&](int64_t i) SOFTLANE_LAMBDA {
        visit([&](int lane) { return held[lane] + i; }, row, i);
      };
      for (int64_t i = 0; i + 4 <= width; i += 4) visit_at(i);
      if (width % 4 != 0) visit_at(std::max<int64_t>(width - 4, 0));
    }
  }

  // Calls visit<vectors>() with the number of vectors that the rows take.
  template <class Visit>
  HWY_INLINE void with_vectors(const Visit& visit) const {
    static_assert(kPanelVectors == 3);
    if (rows.count() > 2 * kLanes) return visit.template operator()<3>();
    if (rows.count() > kLanes) return visit.template operator()<2>();
    visit.template operator()<1>();
  }

  template <bool values>
  void multiply(const PanelProduct& product, Prefetcher& prefetcher) const {
    with_vectors([&]<int vectors>()
                     SOFTLANE_LAMBDA { multiply_panel<values, vectors>(product, prefetcher); });
  }

  template <int vectors>
  HWY_INLINE void raise_maxima(KeyRange range) {
    Vec tops[vectors];
    for (Vec& top : tops) top = splat(kLowest);
    for (int key = range.begin; key < range.end; key += 4) {
      SOFTLANE_UNROLLED
      for (int v = 0; v < vectors; ++v) {
        const auto at = [&](int i) SOFTLANE_LAMBDA { return load(score_at(v * kLanes, key + i)); };
        tops[v] = hn::Max(tops[v], hn::Max(hn::Max(hn::Max(at(0), at(1)), at(2)), at(3)));
      }
    }
    SOFTLANE_UNROLLED
    for (int v = 0; v < vectors; ++v) raise_max(v * kLanes, tops[v]);
  }

  // The outputs that hold sums. There are none before the first block, which saves clearing them.
  int64_t summed_width_;
};

SOFTLANE_END_ISA
