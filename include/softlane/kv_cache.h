/* A growing store of one sequence's keys and values, for callers without their own cache.
 * Threads may attend to and fork one cache at once; the other calls need it to themselves. */
#ifndef SOFTLANE_KV_CACHE_H
#define SOFTLANE_KV_CACHE_H

#include "softlane/attention.h"

typedef struct softlane_kv_cache softlane_kv_cache;

typedef struct softlane_kv_cache_args {
  size_t struct_size;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t value_dim;    /* default: head_dim */
  softlane_dtype dtype; /* float, I8 or a stored type; default: F32 */
  int32_t reserved;     /* must be 0 */
} softlane_kv_cache_args;

SOFTLANE_API softlane_status softlane_kv_cache_create(const softlane_kv_cache_args* args,
                                                      softlane_kv_cache** cache);
SOFTLANE_API void softlane_kv_cache_destroy(softlane_kv_cache* cache);

/* A new cache with the same tokens, sharing their memory. The two then change independently. */
SOFTLANE_API softlane_status softlane_kv_cache_fork(const softlane_kv_cache* cache,
                                                    softlane_kv_cache** fork);

/* The number of tokens held; 0 for NULL. */
SOFTLANE_API int64_t softlane_kv_cache_length(const softlane_kv_cache* cache);

/* Makes room for `length` tokens in all, so that appends up to there allocate nothing. */
SOFTLANE_API softlane_status softlane_kv_cache_reserve(softlane_kv_cache* cache, int64_t length);

/* Adds tokens: k is float [kv_heads, tokens, head_dim], and v [kv_heads, tokens, value_dim].
 * They may also have a stored type. A finite element too large for the cache's type is refused.
 * What the cache holds never moves, and a failure leaves it as it was. */
SOFTLANE_API softlane_status softlane_kv_cache_append(softlane_kv_cache* cache,
                                                      const softlane_tensor* k,
                                                      const softlane_tensor* v,
                                                      const softlane_context* context);

/* Keeps the first `length` tokens. */
SOFTLANE_API softlane_status softlane_kv_cache_truncate(softlane_kv_cache* cache, int64_t length);

/* softlane_attention over the cache's tokens. `args` leaves k, v and what describes their storage
 * (scales, lengths, pages, starts) unset. Set `causal` when q holds several new tokens. */
SOFTLANE_API softlane_status softlane_kv_cache_attend(const softlane_kv_cache* cache,
                                                      const softlane_attention_args* args,
                                                      const softlane_context* context);
SOFTLANE_API softlane_status softlane_kv_cache_attend_workspace_size(
    const softlane_kv_cache* cache, const softlane_attention_args* args,
    const softlane_context* context, size_t* bytes);

#endif
