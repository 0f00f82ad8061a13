#pragma once

#include "core/execution.h"
#include "ops/position/problem.h"

namespace softlane::detail::reference {

void rope(const RopeProblem& problem, const Execution& execution);
void sinusoid(const SinusoidProblem& problem, const Execution& execution);

}  // namespace softlane::detail::reference
