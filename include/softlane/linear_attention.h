/* Linear attention. It is a different function from softmax attention, not a faster way to it. */
#ifndef SOFTLANE_LINEAR_ATTENTION_H
#define SOFTLANE_LINEAR_ATTENTION_H

#include "softlane/attention.h"

typedef int32_t softlane_feature_map;
enum {
  SOFTLANE_FEATURE_MAP_ELU = 0,     /* f(x) = elu(x) + 1 */
  SOFTLANE_FEATURE_MAP_IDENTITY = 1 /* q and k already hold the caller's features */
};

/* All that causal linear attention remembers of earlier tokens. Its size never changes. */
typedef struct softlane_linear_state softlane_linear_state;

typedef struct softlane_linear_state_args {
  size_t struct_size;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t value_dim; /* default: head_dim */
  int64_t batch;     /* default: 1 */
} softlane_linear_state_args;

SOFTLANE_API softlane_status softlane_linear_state_create(const softlane_linear_state_args* args,
                                                          softlane_linear_state** state);
SOFTLANE_API softlane_status softlane_linear_state_fork(const softlane_linear_state* state,
                                                        softlane_linear_state** fork);
SOFTLANE_API void softlane_linear_state_destroy(softlane_linear_state* state);

/* The number of tokens seen; 0 for NULL. */
SOFTLANE_API int64_t softlane_linear_state_length(const softlane_linear_state* state);

/* out_i = sum_j w_ij v_j / sum_j w_ij, with w_ij = decay^(i - j) f(q_i) . f(k_j).
 * Shapes and grouped heads are as in softlane_attention_args. If a sum of finite inputs leaves the
 * range of f32, the call fails with `out` partly written and `state` as it was. */
typedef struct softlane_linear_attention_args {
  size_t struct_size;
  softlane_tensor q;
  softlane_tensor k;
  softlane_tensor v;
  softlane_tensor out;
  softlane_causal causal; /* SOFTLANE_CAUSAL: sums run over j <= i. Top-left is refused */
  softlane_feature_map feature_map;
  int32_t unnormalized;  /* leave out the division */
  int32_t reserved;      /* must be 0 */
  softlane_tensor decay; /* optional, causal only: float or F64 in (0, 1]; one, or [kv_heads] */
  softlane_linear_state* state; /* optional, causal only: earlier tokens; takes in the new ones */
} softlane_linear_attention_args;

SOFTLANE_API softlane_status softlane_linear_attention(const softlane_linear_attention_args* args,
                                                       const softlane_context* context);
SOFTLANE_API softlane_status softlane_linear_attention_workspace_size(
    const softlane_linear_attention_args* args, const softlane_context* context, size_t* bytes);

#endif
