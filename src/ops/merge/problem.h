#pragma once

#include <algorithm>
#include <span>

#include "core/tensor.h"

namespace softlane::detail {

// A checked call.
struct MergeProblem {
  std::span<const Tensor> outputs;  // each [..., value_dim]
  std::span<const Tensor> lses;     // each [...]
  Tensor out;
  Tensor lse;  // optional

  [[nodiscard]] int leading_axes() const { return out.rank - 1; }
  [[nodiscard]] int64_t value_dim() const { return out.shape[out.rank - 1]; }
  [[nodiscard]] int64_t rows() const {
    int64_t rows = 1;
    for (int axis = 0; axis < leading_axes(); ++axis) rows *= out.shape[axis];
    return rows;
  }
  [[nodiscard]] bool has_f64_lse() const {
    const auto is_f64 = [](const Tensor& tensor) { return tensor.dtype == SOFTLANE_F64; };
    return is_f64(lse) || std::ranges::any_of(lses, is_f64);
  }
  [[nodiscard]] bool writes_nothing() const {
    return rows() == 0 || (value_dim() == 0 && !present(lse));
  }
};

}  // namespace softlane::detail
