// Runs a checked attention problem on the chosen ISA's kernels and the call's threads.
#pragma once

#include "core/execution.h"
#include "ops/attention/problem.h"

namespace softlane::detail {

// Both take a problem with at least one query row.
int64_t attention_workspace_bytes(const AttentionProblem& problem, const Execution& execution);
void run_attention(const AttentionProblem& problem, const Execution& execution);

}  // namespace softlane::detail
