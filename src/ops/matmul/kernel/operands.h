// How every path of the matrix product reads a and the bias, and writes the output.
#pragma once

#include <cassert>

#include "ops/matmul/kernels.h"
#include "simd/read_block.h"
#include "tuning/tuning.h"

SOFTLANE_BEGIN_ISA

inline constexpr MatmulTuning kMatmulTuning = kTuning.of(SOFTLANE_THIS_ISA).matmul;

// What every kernel may assume of its block.
inline bool is_valid(const MatmulProblem& problem, const MatmulBlock& block) {
  return problem.a.rank >= 2 && problem.out.rank >= 2 && block.rows > 0 && block.columns > 0 &&
         block.first_column % kPanelColumns == 0 &&
         block.first_column + block.columns <= problem.columns() &&
         (block.first_row + block.rows) * problem.columns() <= element_count(problem.out);
}

// Rows of a matrix of f32 sums, from the block's first row.
struct Sums {
  float* data;
  int64_t row_stride;
};

// The rows of b, and columns of a, in one depth block.
struct Depth {
  int64_t first;
  int64_t count;
};

inline void copy_a(const Tensor& a, const MatmulBlock& block, Depth depth, float* to) {
  assert(depth.count > 0 && depth.count <= kDepthBlock);
  const int last = a.rank - 1;
  const int64_t run = a.shape[last - 1];  // so many rows in turn are evenly spaced
  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = block.first_row + done;
    const int64_t rows = std::min(block.rows - done, run - row % run);
    const void* from = address(a, offset_of_flat(a, last, row) + depth.first * a.strides[last]);
    read_block({from, a.dtype, rows, depth.count, a.strides[last - 1], a.strides[last]},
               to + done * kCopyRowStride, kCopyRowStride);
    done += rows;
  }
}

inline void copy_bias(const Tensor& bias, const MatmulBlock& block, float* to) {
  std::fill_n(to, round_up(block.columns, kPanelColumns), 0.0F);
  if (!present(bias)) return;
  read_floats(address(bias, offset_of(bias, block.first_column)), bias.dtype, bias.strides[0], to,
              block.columns);
}

// Writes the block's columns from `column` on, which `sums` starts with.
inline void write_out(const Tensor& out, const MatmulBlock& block, int64_t column, Sums sums) {
  const int last = out.rank - 1;
  const int64_t first = (block.first_column + column) * out.strides[last];
  for (int64_t row = 0; row < block.rows; ++row) {
    write_floats(sums.data + row * sums.row_stride,
                 address(out, offset_of_flat(out, last, block.first_row + row) + first), out.dtype,
                 out.strides[last], block.columns - column);
  }
}

SOFTLANE_END_ISA
