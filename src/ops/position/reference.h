#pragma once

#include "ops/position/problem.h"

namespace softlane::detail::reference {

void rope(const RopeProblem& problem);
void sinusoid(const SinusoidProblem& problem);

}  // namespace softlane::detail::reference
