// Cuts a matrix product into blocks for the workers.
#pragma once

#include "core/execution.h"
#include "ops/matmul/problem.h"

namespace softlane::detail {

// What run_matmul takes of a workspace.
int64_t matmul_arena_bytes(const MatmulProblem& problem, const Execution& execution);
void run_matmul(const MatmulProblem& problem, const Execution& execution);

}  // namespace softlane::detail
