// Gives each KV head of linear attention to a worker, or parts of its queries to several.
#pragma once

#include "core/execution.h"
#include "ops/linear_attention/kernels.h"

namespace softlane::detail {

// The tokens before a call: a LinearHeadState for each sequence and KV head, one after another.
struct LinearHistory {
  float* heads = nullptr;  // null for a call without a state
  int64_t tokens = 0;
};

int64_t linear_attention_arena_bytes(const LinearProblem& problem, const Execution& execution);
void run_linear_attention(const LinearProblem& problem, LinearHistory history,
                          const Execution& execution, Arena arena);

}  // namespace softlane::detail
