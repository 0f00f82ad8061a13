#pragma once

#include "core/tensor.h"

namespace softlane::detail {

struct SoftmaxOptions {
  float scale;
  bool log;
  bool mask_true_hides;
};

// A checked call. The mask, if there is one, has been broadcast to the others' shape.
struct SoftmaxProblem {
  Tensor x;
  Tensor mask;
  Tensor out;
  int axis;
  SoftmaxOptions options;

  [[nodiscard]] int64_t width() const { return out.shape[axis]; }
};

struct SoftmaxBackwardProblem {
  SoftmaxProblem forward;  // without x
  Tensor grad_out;
  Tensor grad_x;
};

struct JacobianProblem {
  Tensor y;    // [..., width]
  Tensor out;  // [..., width, width]

  [[nodiscard]] int64_t width() const { return y.shape[y.rank - 1]; }
};

}  // namespace softlane::detail
