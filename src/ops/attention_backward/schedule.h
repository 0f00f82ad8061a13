// Runs a checked call for attention's gradients on the chosen ISA's kernels and the call's threads.
#pragma once

#include "core/execution.h"
#include "ops/attention_backward/problem.h"

namespace softlane::detail {

int64_t attention_backward_arena_bytes(const AttentionBackwardProblem& problem,
                                       const Execution& execution);
// The problem has at least one element to write.
void run_attention_backward(const AttentionBackwardProblem& problem, const Execution& execution);

}  // namespace softlane::detail
