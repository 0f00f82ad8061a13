// The kernel that joins partial attention results. Parts are added in their order.
//
// With P parts and e = 2^-23, `out` is within e (4 + 2 P) max|o|. The weights' exponentials err by
// at most e (1.4 + ln P) on weighted average, once above and once below the division, and each of
// the two sums by e P/2.
#pragma once

#include <array>

#include "core/row_view.h"
#include "ops/merge/problem.h"

namespace softlane::detail {

inline constexpr int64_t kMergeMaxRows = 32;
inline constexpr int64_t kMergePadding = 16;

// A run of rows along one of the leading axes.
struct MergeTile {
  std::array<int64_t, SOFTLANE_MAX_RANK> first{};  // the first row's index
  int leading_axes = 0;
  int axis = 0;
  int64_t rows = 1;

  // The tile's rows of an output, or as rows of one column, of a log-sum-exp.
  [[nodiscard]] RowView of(const Tensor& tensor) const {
    int64_t offset = 0;
    for (int i = 0; i < leading_axes; ++i) offset += first[i] * tensor.strides[i];
    return {address(tensor, offset), tensor.dtype, leading_axes > 0 ? tensor.strides[axis] : 0,
            tensor.rank > leading_axes ? tensor.strides[leading_axes] : 1};
  }
};

struct MergeKernels {
  // `spare` holds the tile twice, with value_dim rounded up to kMergePadding.
  void (*merge)(const MergeProblem&, const MergeTile&, float* spare);
};

}  // namespace softlane::detail
