/* A C99 program written against release 0.1. It must keep compiling and passing as it stands, and
 * also when built with the 0.1 headers and run with a later library. Add to it; change nothing. */
#include <math.h>
#include <softlane/softlane.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(int condition, int line) {
  if (condition) return;
  fprintf(stderr, "line %d failed; last error: %s\n", line, softlane_last_error());
  exit(1);
}
#define REQUIRE(condition) require(condition, __LINE__)
#define CALL(call) REQUIRE((call) == SOFTLANE_OK)
#define NEAR(value, expected) REQUIRE(fabs((double)(value) - (expected)) < 1e-5)
#define F32(data, ...)                                                                   \
  softlane_dense(data, SOFTLANE_F32, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                 (int64_t[]){__VA_ARGS__})

/* With kIdentity as the queries and keys, a token gives itself this weight. */
static const double kOwn = 0.6697615493;
static const float kIdentity[] = {1, 0, 0, 1};
static const float kValues[] = {1, 2, 3, 4};

static void check_softmax(void) {
  const float x[] = {10000, 10001};
  const float grad_out[] = {1, 0};
  float y[2];
  float grad_x[2];
  float jacobian[4];
  const softlane_softmax_args forward = {sizeof forward, .x = F32(x, 2), .out = F32(y, 2)};
  const softlane_softmax_backward_args backward = {sizeof backward, &forward, F32(grad_out, 2),
                                                   F32(grad_x, 2)};
  const softlane_softmax_jacobian_args square = {sizeof square, F32(y, 2), F32(jacobian, 2, 2)};
  CALL(softlane_softmax(&forward, NULL));
  CALL(softlane_softmax_backward(&backward, NULL));
  CALL(softlane_softmax_jacobian(&square, NULL));
  NEAR(y[1], 1 / (1 + exp(-1)));
  NEAR(grad_x[0], y[0] * y[1]);
  NEAR(jacobian[1], -y[0] * y[1]);
}

static void check_attention(void) {
  static char workspace[1 << 20];
  const softlane_context context = {sizeof context, .threads = 1, .workspace = workspace,
                                    .workspace_size = sizeof workspace};
  float out[4];
  float lse[2];
  float grads[3][4];
  float merged[4];
  size_t bytes = 0;
  softlane_attention_args args = {.struct_size = sizeof args};
  args.q = args.k = F32(kIdentity, 2, 2);
  args.v = F32(kValues, 2, 2);
  args.out = F32(out, 2, 2);
  args.lse = F32(lse, 2);
  args.causal = SOFTLANE_CAUSAL;
  CALL(softlane_attention_workspace_size(&args, &context, &bytes));
  CALL(softlane_attention(&args, &context));
  NEAR(out[0], 1);
  NEAR(out[2], 1 + 2 * kOwn);

  const softlane_attention_backward_args backward = {
      sizeof backward,    &args, args.q, F32(grads[0], 2, 2), F32(grads[1], 2, 2),
      F32(grads[2], 2, 2)};
  CALL(softlane_attention_backward(&backward, NULL));
  NEAR(grads[2][3], kOwn);

  const softlane_tensor outputs[] = {args.out, args.v};
  const softlane_tensor lses[] = {args.lse, args.lse};
  const softlane_merge_args merge = {sizeof merge, 2, outputs, lses, .out = F32(merged, 2, 2)};
  CALL(softlane_merge(&merge, NULL));
  NEAR(merged[2], 2 + kOwn);

  args.v = F32(kValues, 1, 4);
  REQUIRE(softlane_attention(&args, NULL) == SOFTLANE_INVALID_ARGUMENT);
  REQUIRE(strncmp(softlane_last_error(), "v: ", 3) == 0);
}

static void check_cache_and_layer(void) {
  const softlane_tensor identity = F32(kIdentity, 2, 2);
  const softlane_tensor keys = F32(kIdentity, 1, 2, 2);
  const softlane_tensor values = F32(kValues, 1, 2, 2);
  float out[4];
  const softlane_kv_cache_args shape = {sizeof shape, .kv_heads = 1, .head_dim = 2};
  const softlane_attention_args attend = {sizeof attend, .q = keys, .out = F32(out, 1, 2, 2)};
  softlane_kv_cache* cache = NULL;
  CALL(softlane_kv_cache_create(&shape, &cache));
  CALL(softlane_kv_cache_append(cache, &keys, &values, NULL));
  CALL(softlane_kv_cache_attend(cache, &attend, NULL));
  REQUIRE(softlane_kv_cache_length(cache) == 2);
  NEAR(out[0], 3 - 2 * kOwn);
  softlane_kv_cache_destroy(cache);

  const softlane_mha_args weights = {sizeof weights, identity, identity, F32(kValues, 2, 2),
                                     .heads = 1};
  const softlane_mha_forward_args forward = {sizeof forward, identity, .out = F32(out, 2, 2)};
  softlane_mha* layer = NULL;
  CALL(softlane_mha_create(&weights, NULL, &layer));
  CALL(softlane_mha_forward(layer, &forward, NULL));
  NEAR(out[3], 2 + 2 * kOwn);
  softlane_mha_destroy(layer);
}

static void check_the_rest(void) {
  const softlane_tensor identity = F32(kIdentity, 2, 2);
  const softlane_tensor values = F32(kValues, 2, 2);
  float out[4];
  const softlane_tensor result = F32(out, 2, 2);

  const softlane_matmul_args product = {sizeof product, values, values, .out = result};
  CALL(softlane_matmul(&product, NULL));
  NEAR(out[3], 22);

  const softlane_rope_args rope = {sizeof rope, identity, result};
  CALL(softlane_rope(&rope, NULL));
  NEAR(out[2], -sin(1));

  const softlane_sinusoidal_positions_args table = {sizeof table, result};
  CALL(softlane_sinusoidal_positions(&table, NULL));
  NEAR(out[3], cos(1));

  const softlane_linear_attention_args linear = {sizeof linear, identity, identity, values, result};
  CALL(softlane_linear_attention(&linear, NULL));
  NEAR(out[0], (5 * 1 + 4 * 3) / 9.0);
}

static void check_state_and_packed_matrix(void) {
  const softlane_tensor identity = F32(kIdentity, 2, 2);
  const softlane_tensor values = F32(kValues, 2, 2);
  float out[4];

  const softlane_linear_state_args shape = {sizeof shape, 1, 2, 2, 1};
  softlane_linear_attention_args linear = {sizeof linear,
                                           identity,
                                           identity,
                                           values,
                                           F32(out, 2, 2),
                                           SOFTLANE_CAUSAL,
                                           SOFTLANE_FEATURE_MAP_IDENTITY,
                                           .unnormalized = 1};
  CALL(softlane_linear_state_create(&shape, &linear.state));
  CALL(softlane_linear_attention(&linear, NULL));
  CALL(softlane_linear_attention(&linear, NULL));
  REQUIRE(softlane_linear_state_length(linear.state) == 4);
  NEAR(out[3], 8);
  softlane_linear_state_destroy(linear.state);

  softlane_packed_matrix* packed = NULL;
  CALL(softlane_packed_matrix_create(&values, NULL, &packed));
  const softlane_matmul_args product = {sizeof product, values, .packed_b = packed,
                                        .out = linear.out};
  CALL(softlane_matmul(&product, NULL));
  NEAR(out[3], 22);
  softlane_packed_matrix_destroy(packed);
}

int main(void) {
  check_softmax();
  check_attention();
  check_cache_and_layer();
  check_the_rest();
  check_state_and_packed_matrix();
  return 0;
}
