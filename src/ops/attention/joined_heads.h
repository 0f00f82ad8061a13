// When several KV heads go into one attention task. They then share each block's overhead, and read
// a token-major or paged cache in long runs.
#pragma once

#include "ops/attention/kernels.h"

namespace softlane::detail {

struct JoinedHeads {
  int kv_heads = 1;
  int64_t queries = 0;  // only sequences with just this many are joined
  bool in_strips = false;

  [[nodiscard]] bool applies_to(int64_t sequence_queries) const {
    return kv_heads > 1 && sequence_queries == queries;
  }
};

// As many as fit a panel and the cache, and leave each worker as much as the next, or else at least
// `tasks_to_balance` tasks.
JoinedHeads join_heads(const AttentionProblem& problem, int lanes, int workers,
                       int64_t tasks_to_balance);

}  // namespace softlane::detail
