#pragma once

#include "core/execution.h"
#include "ops/merge/problem.h"

namespace softlane::detail {

int64_t merge_arena_bytes(const MergeProblem& problem, const Execution& execution);
void run_merge(const MergeProblem& problem, const Execution& execution);

}  // namespace softlane::detail
