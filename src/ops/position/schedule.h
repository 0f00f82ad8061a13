#pragma once

#include "core/execution.h"
#include "ops/position/problem.h"

namespace softlane::detail {

int64_t rope_arena_bytes(const RopeProblem& problem, const Execution& execution);
void run_rope(const RopeProblem& problem, const Execution& execution);

int64_t sinusoid_arena_bytes(const SinusoidProblem& problem, const Execution& execution);
void run_sinusoid(const SinusoidProblem& problem, const Execution& execution);

}  // namespace softlane::detail
