// A copy of a right-hand matrix, in the layout that problem.h describes.
#pragma once

#include "core/execution.h"
#include "platform/buffer.h"

namespace softlane::detail {

// Keeps b's element type, so that a 16-bit matrix costs half the memory traffic.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  PackedMatrix(const Tensor& b, const Execution& execution);

  // For MatmulProblem::b. Absent if nothing was packed.
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  Buffer memory_;
  Tensor tensor_{};
};

}  // namespace softlane::detail
