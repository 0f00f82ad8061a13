// The panel for few rows (decode): keys across the lanes for Q K^T, then a head's elements across
// them for P V. K is transposed, which keeps every score the same chain of multiply-adds as
// in prefill. Both products convert their vectors in registers.
#pragma once

#include "ops/attention/kernel/fused_scores.h"
#include "ops/attention/kernel/key_columns.h"
#include "ops/attention/kernel/rows_product.h"

SOFTLANE_BEGIN_ISA

class KeyLanes : public PanelState {
 public:
  static constexpr int kKeyStep = kLanes;
  static constexpr int kPerTask = 1;
  static constexpr bool kJoinsHeads = true;

  static int rows_to_take(int left) { return left; }
  static int64_t prefetch_steps(const AttentionProblem& problem, int rows) {
    const int64_t groups = ceil_div(rows, kMaxTileRows);
    const int vectors = tile_vectors(rows / static_cast<int>(groups));
    const int64_t value_steps = ceil_div(ceil_div(problem.value_dim, kLanes), vectors) * kBlockKeys;
    if (rows <= kMaxFusedRows && problem.k.dtype == SOFTLANE_F32) {
      return (kBlockKeys / (2 * kLanes) * problem.dim + value_steps) / kStepsPerPrefetch;
    }
    const int64_t score_steps = ceil_div(kBlockKeys / kLanes, vectors) * problem.dim;
    return kBlockKeys / kLanes * ceil_div(problem.dim, kDepthStep) +
           groups * (score_steps + value_steps) / kStepsPerPrefetch;
  }

  // Queries are stored as [step][row][kDepthStep].
  void load_queries(const AttentionProblem& problem, const Scratch& scratch, int /*panel*/) {
    queries = scratch.queries;
    outputs = scratch.outputs;
    const Tensor& q = problem.q;
    const std::byte* starts[kMaxPanelRows];
    rows.locate(q, starts);
    const Vec scale = splat(static_cast<float>(problem.scale));
    float* to = queries;
    for (int64_t first = 0; first < problem.dim; first += kDepthStep) {
      const int64_t count = std::min<int64_t>(kDepthStep, problem.dim - first);
      const int64_t skipped = first * q.strides[3] * element_size(q.dtype);
      for (int row = 0; row < rows.count(); ++row, to += kDepthStep) {
        const auto* from = reinterpret_cast<const float*>(starts[row] + skipped);
        if (q.dtype != SOFTLANE_F32 || q.strides[3] != 1 || count % kLanes != 0) {
          read_floats(from, q.dtype, q.strides[3], to, count);
          from = to;
        }
        for (int i = 0; i < count; i += kLanes) store(hn::Mul(load(from + i), scale), to + i);
      }
    }
  }

  void reset(const Scratch& scratch) {
    reset_softmax();
    std::fill_n(outputs, rows.count() * scratch.value_width, 0.0F);
  }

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

  // For the rows of the KV head that `keys` is turned to.
  void score(StoredBlock& keys, KeyRange range, int /*panels*/, const Scratch& scratch,
             Prefetcher& prefetcher) {
    const StoredBlock::Scattered k = keys.scattered(1);
    const int count = rows.per_kv_head();
    const int row = keys.head() * count;
    const bool fused = count <= kMaxFusedRows && keys.in_f32_fours();
    range = range.aligned(kLanes);
    for (int64_t first = 0; first == 0 || first < keys.width(); first += kDepthStep) {
      const float* q = queries + first * rows.count() + row * kDepthStep;
      const auto depth = static_cast<int>(std::min<int64_t>(kDepthStep, keys.width() - first));
      if (fused) {
        score_fused({q, k.rows, keys.key_stride(), k.first + first, depth, range, score_at(row, 0),
                     first > 0},
                    count, prefetcher);
        continue;
      }
      transpose(k, range, k.first + first, depth, scratch, prefetcher);
      multiply({q, columns_, 0, depth, kColumnGroupSize, range.begin / kLanes, range.end / kLanes,
                score_at(row, 0), kBlockKeys,
                first == 0 ? RowsProduct::kReplace : RowsProduct::kAdd, rescale},
               count, k.dtype, prefetcher);
    }
  }

  // Turns scores into exp(score - max).
  HWY_NOINLINE void softmax(KeyRange range) {
    for (int first = 0; first < rows.count(); first += kLanes) {
      raise_max(first, for_vector_of_rows(first, [&](int row) SOFTLANE_LAMBDA {
                  return largest(score_at(row, 0), range);
                }));
    }
    for (int first = 0; first < rows.count(); first += kLanes) {
      add_to_sum(first, for_vector_of_rows(first, [&](int row) SOFTLANE_LAMBDA {
                   return weigh(score_at(row, 0), range, splat(max[row]));
                 }));
    }
  }

  // For the rows of the KV head that `values` is turned to. Takes `strip` of the block's `range`.
  void add_values(StoredBlock& values, KeyRange range, KeyRange strip, const Scratch& scratch,
                  Prefetcher& prefetcher) const {
    const StoredBlock::Scattered v = values.scattered(kLanes);
    const int count = rows.per_kv_head();
    const int row = values.head() * count;
    float* const so_far = scratch.block_outputs + row * scratch.value_width;
    const bool ends = strip.end == range.end;
    const auto add = [&](int64_t column, int64_t vectors, float* sums,
                         int64_t stride) SOFTLANE_LAMBDA {
      multiply({score_at(row, strip.begin), v.rows + strip.begin, v.first + column, strip.count(),
                kLanes, 0, vectors, sums, stride,
                ends ? RowsProduct::kAddRescaled : RowsProduct::kReplace, rescale + row,
                strip.begin == range.begin ? nullptr : so_far},
               count, v.dtype, prefetcher);
    };
    const int64_t width = round_up(values.width(), values.width() < kLanes ? kLanes : 1);
    if (width % kLanes == 0) {
      return add(0, width / kLanes, ends ? &output_at(row, 0, scratch) : so_far,
                 scratch.value_width);
    }
    // The last vector overlaps the one before it, so its sums are kept aside meanwhile.
    float last[kMaxPanelRows * kLanes];
    const auto end_of = [&](int r) { return &output_at(row + r, width - kLanes, scratch); };
    for (int r = 0; r < count; ++r) store(load(end_of(r)), last + r * kLanes);
    add(0, width / kLanes, &output_at(row, 0, scratch), scratch.value_width);
    add(width - kLanes, 1, last, kLanes);
    for (int r = 0; r < count; ++r) store(load(last + r * kLanes), end_of(r));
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
  // Lane i is that of of_row(first + i).
  template <class OfRow>
  HWY_INLINE Vec for_vector_of_rows(int first, const OfRow& of_row) const {
    const int count = std::min(kLanes, rows.count() - first);
    Vec lanes = zero();
    for (int lane = 0; lane < count; ++lane) {
      const auto own = hn::Eq(hn::Iota(kInts, 0), hn::Set(kInts, lane));
      lanes = hn::IfThenElse(hn::RebindMask(kFloats, own), of_row(first + lane), lanes);
    }
    return lanes;
  }

  // In every lane.
  static HWY_INLINE Vec largest(const float* row, KeyRange range) {
    Vec top = splat(kLowest);
    int key = range.begin;
    for (; key + 4 * kLanes <= range.end; key += 4 * kLanes) {
      const auto at = [&](int i) SOFTLANE_LAMBDA { return load(row + key + i * kLanes); };
      top = hn::Max(top, hn::Max(hn::Max(at(0), at(1)), hn::Max(at(2), at(3))));
    }
    for (; key < range.end; key += kLanes) top = hn::Max(top, load(row + key));
    return hn::MaxOfLanes(kFloats, top);
  }

  // Turns a row's scores into weights, and returns their sum in every lane. As in every layout,
  // key j goes to sum j % 4.
  static HWY_INLINE Vec weigh(float* row, KeyRange range, Vec top) {
    const hn::FixedTag<float, 4> quad;
    auto sums = hn::Zero(quad);
    float* at = row + range.begin;
    const auto weigh_next = [&]<int vectors>() SOFTLANE_LAMBDA {
      Vec weights[vectors];
      for (int i = 0; i < vectors; ++i) weights[i] = hn::Sub(top, load(at + i * kLanes));
      exp_of_minus(weights);
      for (int i = 0; i < vectors; ++i) store(weights[i], at + i * kLanes);
      SOFTLANE_UNROLLED
      for (int i = 0; i < vectors * kLanes; i += 4) sums = hn::Add(sums, hn::LoadU(quad, at + i));
      at += vectors * kLanes;
    };
    while (row + range.end - at >= 4 * kLanes) weigh_next.template operator()<4>();
    while (at < row + range.end) weigh_next.template operator()<1>();
    sums = hn::Add(sums, hn::Shuffle2301(sums));
    return splat(hn::GetLane(hn::Add(sums, hn::Shuffle1032(sums))));
  }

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
};

SOFTLANE_END_ISA
