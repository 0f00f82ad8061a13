// The steps of softlane_matmul, for the calls that build on it.
#pragma once

#include "ops/matmul/packed_matrix.h"
#include "ops/matmul/schedule.h"

namespace softlane::detail {

// Runs a problem whose shapes and addresses are right. It takes matmul_arena_bytes of a workspace.
void multiply_matrices(const MatmulProblem& problem, const Execution& execution);

}  // namespace softlane::detail
