// The matrix product's kernels.
//
// An element starts as its bias. Each block of kDepthBlock products is summed from zero in one
// chain of multiply-adds, and then added to it. Every path keeps that order, so all give the same
// bits.
//
// That order gives the manual's error bound. A product passes through at most min(inner, 256)
// roundings in its chain, ceil(inner / 256) as the blocks are added, and one of its own on an ISA
// without FMA. Each errs by at most 2^-24 of its result.
#pragma once

#include <cstdint>

#include "ops/matmul/problem.h"

namespace softlane::detail {

// The distance between rows of the copy of a. The padding spreads them over the sets of L1.
inline constexpr int64_t kCopyRowStride = kDepthBlock + 16;

// Whether sums can gather in `out` itself.
inline bool sums_in_out(const MatmulProblem& problem) {
  const Tensor& out = problem.out;
  return out.dtype == SOFTLANE_F32 && out.rank == 2 && out.strides[1] == 1;
}

// A rectangle of the output. It is not empty, and starts at a panel's first column.
struct MatmulBlock {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;
};

// `width` is the block's columns, rounded up to whole panels.
struct MatmulScratch {
  float* a;      // [rows, kCopyRowStride]; for sweep_columns, one such for each depth block
  float* bias;   // [width]
  float* strip;  // multiply: [kDepthBlock * strip_columns], unless b is packed as f32
  float* chain;  // sweep_rows: [rows, width]
  float* sums;   // [rows, width]; for multiply with sums_in_out, [rows, kPanelColumns]
};

struct MatmulKernels {
  using Kernel = void (*)(const MatmulProblem&, const MatmulBlock&, const MatmulScratch&);
  // Register tiles over panels of b.
  Kernel multiply;
  // For few rows, these read an unpacked b in place: along its rows, or down its columns. b has a
  // stride of 1 in that direction.
  Kernel sweep_rows;
  Kernel sweep_columns;
};

}  // namespace softlane::detail
