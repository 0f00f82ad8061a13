// Runs the cache's kernels on the call's ISA and threads.
#pragma once

#include "core/execution.h"
#include "ops/attention/problem.h"
#include "ops/kv_cache/pages.h"

namespace softlane::detail {

// Writes k and v, each [kv_heads, tokens, dim], to the slots after the last token. There is room,
// and their elements fit the cache's type.
void store_tokens(KvPages& pages, const Tensor& k, const Tensor& v, const Execution& execution);

// attend_arena_bytes and attend, for a problem from describe_cached_attention.
int64_t cached_attend_arena_bytes(const AttentionProblem& problem, const Execution& execution);
void attend_cached(const KvPages& pages, const AttentionProblem& problem,
                   const Execution& execution);

}  // namespace softlane::detail
