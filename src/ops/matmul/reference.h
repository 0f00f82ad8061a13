#pragma once

#include "core/execution.h"
#include "ops/matmul/problem.h"

namespace softlane::detail::reference {

void matmul(const MatmulProblem& problem, const Execution& execution);

}  // namespace softlane::detail::reference
