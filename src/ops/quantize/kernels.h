// The kernels that bring rows from one element type to another. The KV cache stores with them too.
#pragma once

#include "core/row_view.h"

namespace softlane::detail {

// In both, a view has a float or stored type, and `width` is a whole number of its blocks.
struct QuantizeKernels {
  // Whether every finite element's magnitude is below `limit`.
  bool (*fits)(const RowView& from, int64_t rows, int64_t width, double limit);
  // The elements fit the type of `to`, which does not overlap `from`.
  void (*convert)(const RowView& from, const RowView& to, int64_t rows, int64_t width);
};

// The part of `view` that starts at [row, column], where `column` begins a block.
inline RowView blocks_from(const RowView& view, int64_t row, int64_t column) {
  return view.from(row, dense_row_stride(view.dtype, column));
}

}  // namespace softlane::detail
