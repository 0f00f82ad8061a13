#pragma once

#include "common/softmax_problem.h"

namespace softlane::detail::reference {

void softmax(const SoftmaxProblem& problem);

}  // namespace softlane::detail::reference
