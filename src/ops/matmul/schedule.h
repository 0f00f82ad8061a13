// Cuts a matrix product into blocks for the workers, and packs a matrix for it.
#pragma once

#include "core/execution.h"
#include "ops/matmul/kernels.h"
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

// The size of the Arena that run_matmul takes. The problem has been checked.
int64_t matmul_arena_bytes(const MatmulProblem& problem, const Execution& execution);
void run_matmul(const MatmulProblem& problem, const Execution& execution, Arena arena);

}  // namespace softlane::detail
