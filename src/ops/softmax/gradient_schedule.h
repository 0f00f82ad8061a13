#pragma once

#include "core/execution.h"
#include "ops/softmax/problem.h"

namespace softlane::detail {

int64_t softmax_backward_arena_bytes(const SoftmaxBackwardProblem& problem,
                                     const Execution& execution);
void run_softmax_backward(const SoftmaxBackwardProblem& problem, const Execution& execution);

int64_t jacobian_arena_bytes(const JacobianProblem& problem, const Execution& execution);
void run_jacobian(const JacobianProblem& problem, const Execution& execution);

}  // namespace softlane::detail
