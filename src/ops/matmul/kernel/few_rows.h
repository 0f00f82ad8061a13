// Few rows by an unpacked b. Bringing b into panels would cost more than the product itself, so
// these read it once, in place, in the order in which it lies in memory.
#pragma once

#include <array>
#include <utility>

#include "ops/matmul/kernel/operands.h"
#include "simd/tile.h"

SOFTLANE_BEGIN_ISA

// ---- b is row-major: the chains live in memory, and advance a few rows of b at a time ----

// `loaded` is a piece of b. Returns the end of its chains, which are [row of a][vector][lane].
template <int steps, int vectors>
HWY_INLINE float* advance_chains(const float* a, int64_t rows, const Vec (&loaded)[steps][vectors],
                                 float* chain) {
  for (int64_t row = 0; row < rows; ++row, a += kCopyRowStride, chain += vectors * kLanes) {
    Tile<1, vectors> tile;
    tile.for_each([&](Vec& sum, int, int v) SOFTLANE_LAMBDA { sum = load(chain + v * kLanes); });
    SOFTLANE_UNROLLED
    for (int i = 0; i < steps; ++i) tile.add_outer_product(a + i, 0, loaded[i]);
    tile.for_each([&](Vec& sum, int, int v) SOFTLANE_LAMBDA { store(sum, chain + v * kLanes); });
  }
  return chain;
}

inline constexpr int kSweepVectors = kLanes == 16 ? 1 : 2;
inline constexpr int kSweepColumns = kSweepVectors * kLanes;
inline constexpr int kSweepSteps = kRegisters == 32 ? 8 : 4;
static_assert(kPanelColumns % kSweepColumns == 0);

template <int steps, class T>
HWY_INLINE void sweep_along(const float* a, int64_t rows, const T* b, int64_t b_row,
                            int64_t columns, float* chain) {
  Vec loaded[steps][kSweepVectors];
  for (; columns >= kSweepColumns; columns -= kSweepColumns, b += kSweepColumns) {
    SOFTLANE_UNROLLED
    for (int i = 0; i < steps; ++i) {
      __builtin_prefetch(b + (i + steps) * b_row);
      SOFTLANE_UNROLLED
      for (int v = 0; v < kSweepVectors; ++v) loaded[i][v] = load(b + i * b_row + v * kLanes);
    }
    chain = advance_chains(a, rows, loaded, chain);
  }
  for (int i = 0; columns > 0 && i < steps; ++i) {
    T padded[kSweepColumns] = {};
    std::copy_n(b + i * b_row, columns, padded);
    Vec last[1][kSweepVectors];
    for (int v = 0; v < kSweepVectors; ++v) last[0][v] = load(padded + v * kLanes);
    advance_chains(a + i, rows, last, chain);
  }
}

inline void sweep_rows(const MatmulProblem& problem, const MatmulBlock& block,
                       const MatmulScratch& scratch) {
  const Tensor& b = problem.b;
  assert(is_valid(problem, block) && !problem.b_is_packed && b.strides[1] == 1);
  const int64_t width = round_up(block.columns, kSweepColumns);
  copy_bias(problem.bias, block, scratch.bias);
  Sums sums{scratch.bias, 0};
  for (int64_t first = 0; first < problem.inner(); first += kDepthBlock) {
    const Depth depth{first, std::min(kDepthBlock, problem.inner() - first)};
    copy_a(problem.a, block, depth, scratch.a);
    std::fill_n(scratch.chain, block.rows * width, 0.0F);
    with_float_type(b.dtype, [&]<class T>(T) SOFTLANE_LAMBDA {
      const int64_t stride = b.strides[0];
      const T* from = static_cast<const T*>(b.data) + first * stride + block.first_column;
      int64_t i = 0;
      for (; i + kSweepSteps <= depth.count; i += kSweepSteps) {
        sweep_along<kSweepSteps>(scratch.a + i, block.rows, from + i * stride, stride,
                                 block.columns, scratch.chain);
      }
      for (; i < depth.count; ++i) {
        sweep_along<1>(scratch.a + i, block.rows, from + i * stride, stride, block.columns,
                       scratch.chain);
      }
    });
    for (int64_t row = 0; row < block.rows; ++row) {
      for (int64_t c = 0; c < width; c += kLanes) {
        const int64_t within = c % kSweepColumns;
        const Vec chain =
            load(scratch.chain + (c - within) * block.rows + row * kSweepColumns + within);
        store(hn::Add(chain, load(sums.data + row * sums.row_stride + c)),
              scratch.sums + row * width + c);
      }
    }
    sums = {scratch.sums, width};
  }
  write_out(problem.out, block, 0, sums);
}

// ---- b is column-major: one column per lane, transposed in registers ----

inline constexpr int kColumnTileRows = kRegisters == 32 ? 12 : kLanes == 8 ? 8 : 6;

// to = from + a b, for one depth block of kLanes columns that are `b_column` apart.
template <int rows>
void multiply_down(const float* a, const float* b, int64_t b_column, int64_t depth, Sums from,
                   Sums to) {
  Tile<rows, 1> tile;
  tile.clear();
  int64_t i = 0;
  for (; i + 4 <= depth; i += 4) {
    // In four turns, a line's worth, every column is prefetched once.
    SOFTLANE_UNROLLED
    for (int lane = 0; lane < kLanes; lane += 4) {
      __builtin_prefetch(b + (lane + i / 4 % 4) * b_column + i + kMatmulTuning.column_lead);
    }
    Vec steps[4];
    load_columns([&](int lane) { return b + lane * b_column + i; }, steps);
    SOFTLANE_UNROLLED
    for (int step = 0; step < 4; ++step) {
      const Vec loaded[] = {steps[step]};
      tile.add_outer_product(a + i + step, kCopyRowStride, loaded);
    }
  }
  for (; i < depth; ++i) {
    const Vec loaded[] = {load_some(b + i, kLanes, b_column)};
    tile.add_outer_product(a + i, kCopyRowStride, loaded);
  }
  tile.for_each([&](Vec& sum, int row, int) SOFTLANE_LAMBDA {
    store(hn::Add(sum, load(from.data + row * from.row_stride)), to.data + row * to.row_stride);
  });
}

template <int... index>
constexpr auto column_tiles(std::integer_sequence<int, index...> /*rows less one*/) {
  return std::array{multiply_down<index + 1>...};
}

inline void sweep_columns(const MatmulProblem& problem, const MatmulBlock& block,
                          const MatmulScratch& scratch) {
  static constexpr auto kTiles = column_tiles(std::make_integer_sequence<int, kColumnTileRows>());
  const Tensor& b = problem.b;
  assert(is_valid(problem, block) && !problem.b_is_packed && b.strides[0] == 1);
  const int64_t inner = problem.inner();
  const auto copy_of_a = [&](int64_t first) {
    return scratch.a + first / kDepthBlock * block.rows * kCopyRowStride;
  };
  copy_bias(problem.bias, block, scratch.bias);
  if (inner == 0) return write_out(problem.out, block, 0, {scratch.bias, 0});
  for (int64_t first = 0; first < inner; first += kDepthBlock) {
    copy_a(problem.a, block, {first, std::min(kDepthBlock, inner - first)}, copy_of_a(first));
  }

  const int64_t width = round_up(block.columns, kLanes);
  const int64_t height = ceil_div(block.rows, ceil_div(block.rows, kColumnTileRows));
  HWY_ALIGN float widened[kLanes * kCopyRowStride];
  for (int64_t c = 0; c < block.columns; c += kLanes) {
    const int64_t columns = std::min<int64_t>(kLanes, block.columns - c);
    if (columns < kLanes) std::fill_n(widened, kLanes * kCopyRowStride, 0.0F);
    for (int64_t first = 0; first < inner; first += kDepthBlock) {
      const int64_t depth = std::min(kDepthBlock, inner - first);
      const void* piece = address(b, offset_of(b, first, block.first_column + c));
      int64_t b_column = b.strides[1];
      if (b.dtype != SOFTLANE_F32 || columns < kLanes) {
        read_block({piece, b.dtype, columns, depth, b_column, 1}, widened, kCopyRowStride);
        piece = widened;
        b_column = kCopyRowStride;
      }
      for (int64_t row = 0; row < block.rows; row += height) {
        const Sums to{scratch.sums + row * width + c, width};
        kTiles[std::min(height, block.rows - row) - 1](
            copy_of_a(first) + row * kCopyRowStride, static_cast<const float*>(piece), b_column,
            depth, first == 0 ? Sums{scratch.bias + c, 0} : to, to);
      }
    }
  }
  write_out(problem.out, block, 0, {scratch.sums, width});
}

SOFTLANE_END_ISA
