// The kernels of softmax's derivatives.
//
// The backward pass needs one sum for each row. Term i goes to lane i % 16. After each 256 terms
// the lanes are added as in the forward pass, and that is added to the row's sum in f64. That is
// at most 22 roundings: 17 in a lane, 4 across the lanes and 1 from f64. The rest of the manual's
// bounds is the exponential and the last three operations.
#pragma once

#include "core/row_view.h"
#include "ops/softmax/problem.h"

namespace softlane::detail {

inline constexpr int64_t kBackwardMaxRows = 64;
inline constexpr int64_t kBackwardBlock = 1024;
inline constexpr int kBackwardSumLanes = 16;

// The length of a line of `spare`.
constexpr int64_t backward_line(int64_t width) {
  return round_up(width < kBackwardBlock ? width : kBackwardBlock, kBackwardSumLanes);
}

struct SoftmaxBackwardTile {
  RowView y;
  RowView mask;  // optional
  RowView grad_out;
  RowView grad_x;
  int64_t rows;
  int64_t width;
  SoftmaxOptions options;
};

struct SoftmaxGradientKernels {
  // `spare` holds three lines for each row.
  void (*backward)(const SoftmaxBackwardTile&, float* spare);
  // Rows `begin` up to `end` of one y's Jacobian. `spare` holds y twice, in multiples of 16.
  void (*jacobian)(const RowView& y, int64_t width, int64_t begin, int64_t end, const RowView& out,
                   float* spare);
};

}  // namespace softlane::detail
