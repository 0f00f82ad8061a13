// The steps of the KV cache's calls, for the layer to build on.
#pragma once

#include <initializer_list>

#include "core/check_memory.h"
#include "ops/attention/api.h"
#include "ops/kv_cache/pages.h"
#include "ops/kv_cache/schedule.h"
#include "softlane/kv_cache.h"

struct softlane_kv_cache {
  softlane::detail::KvPages pages;
};

namespace softlane::detail {

// Fails on the first of these tensors that is there: `supplier` provides them itself.
void check_unset(std::initializer_list<NamedTensor> tensors, const char* supplier);

// Attention over the cache's first `keys` tokens. With more than it holds, the problem has no
// addresses, and serves only to check shapes and size the workspace. Run it with attend_cached.
AttentionProblem describe_cached_attention(const KvPages& pages, int64_t keys,
                                           softlane_attention_args args,
                                           const Execution& execution);

// k and v are checked, and [kv_heads, tokens, dim]. A failure leaves the tokens as they were.
void append_tokens(KvPages& pages, const Tensor& k, const Tensor& v, const Execution& execution);

}  // namespace softlane::detail
