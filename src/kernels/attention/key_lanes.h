// The panel for few rows (decode): keys across the lanes for Q K^T, then a head's elements across
// them for P V. K is transposed, which keeps every score the same chain of multiply-adds as
// in prefill. Both products convert their vectors in registers.
#pragma once

#include "kernels/attention/fused_scores.h"
#include "kernels/attention/key_columns.h"
#include "kernels/attention/rows_product.h"

SOFTLANE_BEGIN_ISA

class KeyLanes : public PanelState {
 public:
  static constexpr int kKeyStep = kLanes;
  static constexpr int kPerTask = 1;

  // Transposing K costs about as much as a few more rows would, and so does a lone vector of rows.
  static bool suits(int rows) {
    const int64_t as_lanes = round_up(rows, kLanes) + (rows <= kLanes ? kLanes / 4 : 0);
    return rows <= kMaxPanelRows && (rows < kLanes || rows + rows / 8 + 2 < as_lanes);
  }
  static int rows_to_take(int left) { return left; }
  static int64_t prefetch_steps(const AttentionProblem& problem, int rows) {
    const int64_t groups = ceil_div(rows, kMaxTileRows);
    const int vectors = tile_vectors(rows / static_cast<int>(groups));
    const int64_t value_steps = ceil_div(ceil_div(problem.value_dim, kLanes), vectors) * kBlockKeys;
    if (rows <= kMaxFusedRows && problem.k.dtype == SOFTLANE_F32) {
      return (kBlockKeys / kFusedKeys * problem.dim + value_steps) / kStepsPerPrefetch;
    }
    const int64_t score_steps = ceil_div(kBlockKeys / kLanes, vectors) * problem.dim;
    return kBlockKeys / kLanes * ceil_div(problem.dim, kDepthStep) +
           groups * (score_steps + value_steps) / kStepsPerPrefetch;
  }

  // Queries are stored as [step][row][kDepthStep].
  void load_queries(const AttentionProblem& problem, const Scratch& scratch, int /*panel*/) {
    queries = scratch.queries;
    outputs = scratch.outputs;
    rows_per_kv_head_ =
        rows.heads() > problem.group() ? static_cast<int>(problem.group()) : rows.count();
    const Tensor& q = problem.q;
    const std::byte* starts[kMaxPanelRows];
    rows.locate(q, starts);
    const Vec scale = splat(static_cast<float>(problem.scale));
    float* to = queries;
    for (int64_t first = 0; first < problem.dim; first += kDepthStep) {
      const int64_t count = std::min<int64_t>(kDepthStep, problem.dim - first);
      const int64_t skipped = first * q.strides[3] * element_size(q.dtype);
      for (int row = 0; row < rows.count(); ++row, to += kDepthStep) {
        read_floats(starts[row] + skipped, q.dtype, q.strides[3], to, count);
        for (int i = 0; i < count; i += kLanes) store(hn::Mul(load(to + i), scale), to + i);
      }
    }
  }

  void reset(const Scratch& scratch) { PanelState::reset(rows.count() * scratch.value_width); }

  [[nodiscard]] float* score_at(int row, int key) const { return scores + row * kBlockKeys + key; }
  [[nodiscard]] float& output_at(int row, int64_t i, const Scratch& scratch) const {
    return outputs[row * scratch.value_width + i];
  }

  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_rows(D d, const T* values, int row) {
    return hn::Set(d, values[row]);
  }
  template <class D, class T>
  static HWY_INLINE hn::Vec<D> of_keys(D d, const T* values, int key) {
    return hn::LoadU(d, values + key);
  }

  template <class Change>
  HWY_INLINE void transform(KeyRange range, const Change& change) const {
    const int count = rows.count();
    float* const first = scores;
    for (int row = 0; row < count; ++row) {
      for (int key = range.begin; key < range.end; key += kLanes) {
        float* at = first + row * kBlockKeys + key;
        store(change(load(at), row, key), at);
      }
    }
  }

  void add_bias(KeyRange range, const float* const* bias) const {
    transform(range, [&](Vec score, int row, int key)
                         SOFTLANE_LAMBDA { return hn::Add(score, load(bias[row] + key)); });
  }

  void score(StoredBlock& keys, KeyRange range, int /*panels*/, const Scratch& scratch,
             Prefetcher& prefetcher) {
    const StoredBlock::Scattered k = keys.scattered(1);
    const bool fused = rows_per_kv_head_ <= kMaxFusedRows && keys.in_f32_fours();
    range = range.aligned(kLanes);
    for (int row = 0, head = 0; row < rows.count(); row += rows_per_kv_head_, ++head) {
      for (int64_t first = 0; first == 0 || first < keys.width(); first += kDepthStep) {
        const float* q = queries + first * rows.count() + row * kDepthStep;
        const int64_t element = head * keys.width() + first;
        const auto depth = static_cast<int>(std::min<int64_t>(kDepthStep, keys.width() - first));
        if (fused) {
          score_fused(
              {q, k.rows, keys.key_stride(), element, depth, range, score_at(row, 0), first > 0},
              rows_per_kv_head_, prefetcher);
          continue;
        }
        transpose(k, range, element, depth, scratch, prefetcher);
        multiply({q, columns_, 0, depth, kColumnGroupSize, range.begin / kLanes, range.end / kLanes,
                  score_at(row, 0), kBlockKeys,
                  first == 0 ? RowsProduct::kReplace : RowsProduct::kAdd, rescale},
                 rows_per_kv_head_, k.dtype, prefetcher);
      }
    }
  }

  // Turns scores into exp(score - max). Key j goes to sum j % 4, as in every layout.
  HWY_NOINLINE void softmax(KeyRange range) {
    const int count = rows.count();
    alignas(kCacheLine) float of_row[kMaxPanelRows] = {};
    for (int row = 0; row < count; ++row) {
      Vec top = splat(kLowest);
      for (int key = range.begin; key < range.end; key += kLanes) {
        top = hn::Max(top, load(score_at(row, key)));
      }
      of_row[row] = hn::GetLane(hn::MaxOfLanes(kFloats, top));
    }
    for (int row = 0; row < count; row += kLanes) raise_max(row, load(of_row + row));
    transform(range, [&](Vec score, int row, int)
                         SOFTLANE_LAMBDA { return exp(hn::Sub(score, splat(max[row]))); });
    const hn::FixedTag<float, 4> quad;
    for (int row = 0; row < count; ++row) {
      auto sums = hn::Zero(quad);
      for (int key = range.begin; key < range.end; key += 4) {
        sums = hn::Add(sums, hn::LoadU(quad, score_at(row, key)));
      }
      sums = hn::Add(sums, hn::Shuffle2301(sums));
      of_row[row] = hn::GetLane(hn::Add(sums, hn::Shuffle1032(sums)));
    }
    for (int row = 0; row < count; row += kLanes) add_to_sum(row, load(of_row + row));
  }

  void add_values(StoredBlock& values, KeyRange range, int /*panels*/, const Scratch& scratch,
                  Prefetcher& prefetcher) const {
    const StoredBlock::Scattered v = values.scattered(kLanes);
    for (int row = 0, head = 0; row < rows.count(); row += rows_per_kv_head_, ++head) {
      multiply(
          {score_at(row, range.begin), v.rows + range.begin, head * values.width(), range.count(),
           kLanes, 0, ceil_div(values.width(), kLanes), &output_at(row, 0, scratch),
           scratch.value_width, RowsProduct::kAddRescaled, rescale + row},
          rows_per_kv_head_, v.dtype, prefetcher);
    }
  }

  void export_rows(const float* factors, float** starts, int64_t width,
                   const Scratch& scratch) const {
    for (int row = 0; row < rows.count(); ++row) {
      for (int64_t next = 0; next < width; next += kLanes) {
        const int64_t i = std::min(next, width - kLanes);
        store(scale_output(load(&output_at(row, i, scratch)), splat(factors[row])),
              starts[row] + i);
      }
    }
  }

 private:
  void transpose(const StoredBlock::Scattered& k, KeyRange range, int64_t first, int depth,
                 const Scratch& scratch, Prefetcher& prefetcher) {
    with_storage_type(k.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      using Bits = hwy::UnsignedFromSize<sizeof(T)>;
      auto* const transposed = reinterpret_cast<Bits*>(scratch.key_columns);
      // The first part of a head is its deepest.
      if (std::exchange(columns_dtype_, k.dtype) != k.dtype) {
        for (int i = 0; i < depth; ++i) {
          columns_[i] =
              reinterpret_cast<std::byte*>(transposed + KeyColumns<Bits>::column_offset(i));
        }
      }
      KeyColumns<Bits>::fill(k.rows, range, first, depth, transposed, prefetcher);
    });
  }

  const std::byte* columns_[kDepthStep];
  DType columns_dtype_ = SOFTLANE_NONE;
  int rows_per_kv_head_;
};

SOFTLANE_END_ISA
