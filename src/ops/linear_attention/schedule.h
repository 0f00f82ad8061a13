// Gives each KV head of linear attention to a worker, or parts of its queries to several.
#pragma once

#include "core/execution.h"
#include "ops/linear_attention/problem.h"

namespace softlane::detail {

// The tokens before a call: a LinearHeadState for each sequence and KV head, one after another.
struct LinearHistory {
  std::byte* heads = nullptr;  // null for a call without a state
  int64_t tokens = 0;
};

// The size of each in a caller's state.
int64_t linear_head_bytes(int64_t dim, int64_t value_dim);

int64_t linear_attention_arena_bytes(const LinearProblem& problem, const Execution& execution);

// If this throws, the history stands for the same tokens as before.
void run_linear_attention(const LinearProblem& problem, LinearHistory history,
                          const Execution& execution, Arena arena);

}  // namespace softlane::detail
