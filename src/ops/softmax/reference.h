#pragma once

#include "ops/softmax/problem.h"

namespace softlane::detail::reference {

void softmax(const SoftmaxProblem& problem);
void softmax_backward(const SoftmaxBackwardProblem& problem);
void softmax_jacobian(const JacobianProblem& problem);

}  // namespace softlane::detail::reference
