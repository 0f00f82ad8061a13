/* softlane's attention as a node of a ggml graph. Copy this file and softlane_ggml.c. */
#ifndef SOFTLANE_GGML_H
#define SOFTLANE_GGML_H

#include <ggml.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ggml_flash_attn_ext without max_bias, for the CPU backend, on the graph's own threads.
 *
 *   q       [dim, queries, heads, sequences]
 *   k       [dim, keys, kv_heads, sequences or a divisor]      any views of the cache
 *   v       [value_dim, keys, kv_heads, as k]
 *   mask    [keys, queries or more, 1 or heads, sequences or a divisor], added; may be NULL
 *   result  [value_dim, heads, queries, sequences], F32
 *
 * Inputs are F32, F16 or BF16. For anything else, such as a quantised cache, it returns NULL and
 * adds nothing to `context`, so that the caller can use ggml_flash_attn_ext. */
struct ggml_tensor* softlane_ggml_attention(struct ggml_context* context, struct ggml_tensor* q,
                                            struct ggml_tensor* k, struct ggml_tensor* v,
                                            struct ggml_tensor* mask, float scale, float softcap);

#ifdef __cplusplus
}
#endif

#endif
