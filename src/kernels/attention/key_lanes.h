// The panel for few rows (decode): keys across the lanes for Q K^T, then a head's elements across
// them for P V. Each block of K is transposed in its storage type, which keeps every score the same
// chain of multiply-adds as in prefill. Both products convert their vectors in registers.
#pragma once

#include "kernels/attention/key_columns.h"
#include "kernels/simd/tile.h"

SOFTLANE_BEGIN_ISA

// The product a b, where a's rows are kBlockKeys floats apart and b's lie anywhere.
struct RowsProduct {
  enum Mode { kReplace, kContinueChain, kAddRescaled };

  const float* a;
  const std::byte* const* b;
  int depth;
  int64_t b_step;  // elements from one vector of a row of b to the next
  int64_t begin;   // the columns of b and c, in vectors
  int64_t end;
  float* c;
  int64_t c_stride;
  Mode mode;
  const float* rescale;
};

inline constexpr int kMaxTileRows = 6;
inline constexpr int kStepsPerPrefetch = 8;
constexpr int tile_vectors(int rows) { return std::min(4, kRegisters * 3 / 4 / rows); }

template <class T, int rows, int vectors>
HWY_INLINE void multiply_columns(const RowsProduct& product, int64_t column,
                                 Prefetcher& prefetcher) {
  const auto c = [&](int row, int vector) {
    return product.c + row * product.c_stride + (column + vector) * kLanes;
  };
  Tile<rows, vectors> tile;
  tile.clear();
  if (product.mode == RowsProduct::kContinueChain) {
    tile.for_each([&](Vec& sum, int row, int vector)
                      SOFTLANE_LAMBDA { sum = load(c(row, vector)); });
  }
  const auto add_step = [&](int64_t i) SOFTLANE_LAMBDA {
    tile.add_outer_product(product.a + i, kBlockKeys,
                           reinterpret_cast<const T*>(product.b[i]) + column * product.b_step,
                           product.b_step);
  };
  int64_t i = 0;
  for (; i + kStepsPerPrefetch <= product.depth; i += kStepsPerPrefetch) {
    prefetcher.step();
#pragma GCC unroll 4
    for (int step = 0; step < kStepsPerPrefetch; ++step) add_step(i + step);
  }
#pragma GCC unroll 1
  for (; i < product.depth; ++i) add_step(i);
  if (product.mode == RowsProduct::kAddRescaled) {
    tile.for_each([&](Vec& sum, int row, int vector) SOFTLANE_LAMBDA {
      sum = hn::MulAdd(load(c(row, vector)), splat(product.rescale[row]), sum);
    });
  }
  tile.for_each([&](Vec sum, int row, int vector) SOFTLANE_LAMBDA { store(sum, c(row, vector)); });
}

template <class T, int rows>
HWY_NOINLINE void multiply_rows(const RowsProduct product, Prefetcher& prefetcher) {
  constexpr int kVectors = tile_vectors(rows);
  int64_t column = product.begin;
  // Two tiles of 2 vectors beat 3 and 1.
  for (; column + kVectors <= product.end && (kVectors != 3 || column + 4 != product.end);
       column += kVectors) {
    multiply_columns<T, rows, kVectors>(product, column, prefetcher);
  }
  for (; kVectors > 2 && column + 2 <= product.end; column += 2) {
    multiply_columns<T, rows, 2>(product, column, prefetcher);
  }
  if (column < product.end) multiply_columns<T, rows, 1>(product, column, prefetcher);
}

// Takes the rows in groups of nearly equal size.
inline void multiply(RowsProduct product, int rows, DType dtype, Prefetcher& prefetcher) {
  using Function = void (*)(RowsProduct, Prefetcher&);
  const Function* by_rows = with_storage_type(dtype, []<class T>(T) -> const Function* {
    static constexpr Function kTable[kMaxTileRows] = {multiply_rows<T, 1>, multiply_rows<T, 2>,
                                                      multiply_rows<T, 3>, multiply_rows<T, 4>,
                                                      multiply_rows<T, 5>, multiply_rows<T, 6>};
    return kTable;
  });
  for (int64_t groups = ceil_div(rows, kMaxTileRows); groups > 0; --groups) {
    const int taken = rows / static_cast<int>(groups);
    by_rows[taken - 1](product, prefetcher);
    product.a += taken * kBlockKeys;
    product.c += taken * product.c_stride;
    product.rescale += taken;
    rows -= taken;
  }
}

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
    const int64_t score_steps = ceil_div(kBlockKeys / kLanes, vectors) * problem.dim;
    const int64_t value_steps = ceil_div(ceil_div(problem.value_dim, kLanes), vectors) * kBlockKeys;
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
    range = range.aligned(kLanes);
    with_storage_type(k.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      using Bits = hwy::UnsignedFromSize<sizeof(T)>;
      using Columns = KeyColumns<Bits>;
      auto* const transposed = reinterpret_cast<Bits*>(scratch.key_columns);
      if (columns_dtype_ != k.dtype) {
        columns_dtype_ = k.dtype;
        for (int i = 0; i < kDepthStep; ++i) {
          columns_[i] = reinterpret_cast<std::byte*>(transposed + Columns::column_offset(i));
        }
      }
      for (int64_t first = 0; first == 0 || first < keys.width(); first += kDepthStep) {
        const auto depth = static_cast<int>(std::min<int64_t>(kDepthStep, keys.width() - first));
        Columns::fill(k.rows, range, first, depth, transposed, prefetcher);
        multiply({queries + first * rows.count(), columns_, depth, Columns::kGroupSize,
                  range.begin / kLanes, range.end / kLanes, scores, kBlockKeys,
                  first == 0 ? RowsProduct::kReplace : RowsProduct::kContinueChain, rescale},
                 rows.count(), k.dtype, prefetcher);
      }
    });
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
    multiply({score_at(0, range.begin), v.rows + range.begin, range.count(), kLanes, 0,
              ceil_div(values.width(), kLanes), outputs, scratch.value_width,
              RowsProduct::kAddRescaled, rescale},
             rows.count(), v.dtype, prefetcher);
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
  const std::byte* columns_[kDepthStep];
  DType columns_dtype_ = SOFTLANE_NONE;
};

SOFTLANE_END_ISA
