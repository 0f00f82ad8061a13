// The matrix product's kernels, and the layout of a packed matrix.
//
// An element starts as its bias. Each block of kDepthBlock products is summed from zero in one
// chain of multiply-adds, and then added to it. Every path keeps that order, so all give the same
// bits.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/tensor.h"

namespace softlane::detail {

inline constexpr int64_t kDepthBlock = 256;
inline constexpr int64_t kPanelColumns = 16;

// A packed matrix is [depth block][panel][row of the block][column of the panel], with zeros past
// its last column. It is the same for every ISA, and a product reads it from start to end.
constexpr int64_t packed_offset(int64_t inner, int64_t columns, int64_t row, int64_t column) {
  const int64_t block = row - row % kDepthBlock;
  const int64_t panel = column - column % kPanelColumns;
  return block * round_up(columns, kPanelColumns) + panel * std::min(kDepthBlock, inner - block) +
         (row - block) * kPanelColumns + (column - panel);
}

// How many columns of b are brought into panels at a time, when it is not packed as f32 already.
inline constexpr int64_t kStripColumns = 64;
// The distance between rows of the copy of a. The padding spreads them over the sets of L1.
inline constexpr int64_t kCopyRowStride = kDepthBlock + 16;

struct MatmulProblem {
  Tensor a;     // [..., inner]
  Tensor b;     // [inner, columns]; when packed, its strides mean nothing
  Tensor bias;  // optional
  Tensor out;   // [..., columns]
  bool b_is_packed;

  [[nodiscard]] int64_t inner() const { return b.shape[0]; }
  [[nodiscard]] int64_t columns() const { return b.shape[1]; }
  // Whether sums can gather in `out` itself.
  [[nodiscard]] bool sums_in_out() const {
    return out.dtype == SOFTLANE_F32 && out.rank == 2 && out.strides[1] == 1;
  }
};

// A rectangle of the output. It starts at a panel's first column.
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
  float* strip;  // multiply: [kDepthBlock * kStripColumns], unless b is packed as f32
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
