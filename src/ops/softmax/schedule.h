#pragma once

#include "core/execution.h"
#include "ops/softmax/problem.h"

namespace softlane::detail {

int64_t softmax_arena_bytes(const SoftmaxProblem& problem, const Execution& execution);
void run_softmax(const SoftmaxProblem& problem, const Execution& execution);

}  // namespace softlane::detail
