#pragma once

#include "ops/softmax/problem.h"

namespace softlane::detail::reference {

void softmax(const SoftmaxProblem& problem, const softlane_context& context);
void softmax_backward(const SoftmaxBackwardProblem& problem, const softlane_context& context);
void softmax_jacobian(const JacobianProblem& problem, const softlane_context& context);

}  // namespace softlane::detail::reference
